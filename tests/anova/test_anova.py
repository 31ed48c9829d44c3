"""The exact side, against outside values, dense algebra on a grid, and itself by another route."""

import itertools

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

from exactbayes.models import Anova, TTest
from exactbayes.models.anova.exact.models import Models
from tests.data import assert_matches, example, reference_cases, reference_data


def repeated(subjects=6, seed=0, **within):
    """A mixed design: two groups, and by default the within factors a and b."""
    rng, within = np.random.default_rng(seed), within or {"a": "pq", "b": "rst"}
    data = pd.DataFrame(
        itertools.product(range(subjects), *within.values()), columns=["id", *within]
    )
    shifts = rng.normal(size=subjects)[data["id"]] + 0.8 * (data["a"] == "p")
    return data.assign(g=np.where(data["id"] % 2, "u", "v"), y=shifts + rng.normal(size=len(data)))


def on_a_grid(y, kernels, scales):
    """Return the log evidence, and the posterior mean of mu plus the first term in row 0."""
    n, axis = len(y), np.arange(-7, 16, 0.8)
    g = np.exp(list(itertools.product(axis, repeat=len(kernels))))
    V = np.eye(n) + np.tensordot(g, kernels, 1)
    inverse = np.linalg.inv(V)
    precision = inverse.sum(axis=(1, 2))
    mu = (inverse @ y).sum(axis=1) / precision
    solved = np.matvec(inverse, y - mu[:, None])
    logs = -(np.linalg.slogdet(V)[1] + np.log(precision) + (n - 1) * np.log(np.pi * solved @ y)) / 2
    logs += (stats.invgamma.logpdf(g, 0.5, scale=np.square(scales) / 2) + np.log(0.8 * g)).sum(
        axis=1
    )
    mean = special.softmax(logs) @ (mu + g[:, 0] * (solved @ kernels[0][0]))
    return special.logsumexp(logs) + special.gammaln((n - 1) / 2), mean


def same_level(column):
    return (column.to_numpy()[:, None] == column.to_numpy()).astype(float)


@reference_cases("anova")
def test_reference_values(case):
    spec = case["spec"]
    formula = f"{spec['response']} ~ {' + '.join(spec['fixed'] + spec['nuisance'])}"
    model = Anova.from_formula(formula, reference_data(case), random=spec["random"])
    table = model.exact().best_models(5)
    assert_matches(case, dict(zip(map(" + ".join, table["terms"]), table["log_bf10"], strict=True)))


def test_an_unbalanced_design_with_a_covariate_matches_dense_algebra():
    data = repeated(4, a="pqr").drop([1, 8])
    data["x"] = np.random.default_rng(1).normal(size=len(data)) + (data["a"] == "p")
    exact = Anova.from_formula("y ~ a + x", data, subject="id").exact()
    y, x = data["y"].to_numpy(), stats.zscore(data["x"])
    a, x, subject = same_level(data["a"]) - 1 / 3, np.outer(x, x), same_level(data["id"])
    found = {
        "(none)": on_a_grid(y, [0 * a, subject], [0.5, 1]),
        "a": on_a_grid(y, [a, subject], [0.5, 1]),
        "x": on_a_grid(y, [0 * a, x, subject], [0.5, 8**-0.5, 1]),
        "a + x": on_a_grid(y, [a, x, subject], [0.5, 8**-0.5, 1]),
    }
    evidences, means = np.transpose(list(found.values()))
    table = exact.models.loc[list(found)]
    assert table["log_bf10"].to_numpy() == pytest.approx(evidences - evidences[0], abs=2e-3)
    assert exact.log_evidence == pytest.approx(evidences[-1], abs=2e-3)
    averaged = special.softmax(evidences) @ means
    assert abs(averaged - means[-1]) > 0.02  # so the full model alone would fail
    assert exact.means("a").loc["p", "mean"] == pytest.approx(averaged, abs=3e-3)


@pytest.mark.parametrize("terms", ["id", "id + id:a", "id:b", "id + id:a + id:b"])
def test_the_two_routes_agree_on_a_balanced_mixed_design(terms):
    models = Models(Anova.from_formula(f"y ~ a * b * g + {terms}", repeated(), random="id").layout)
    assert models.strata is not None
    for model in (0, 2), models.full:
        sampled, error = models._integral(model).log_evidence(2e-3)
        sampled -= models._log_jacobian
        # A t with 15 df passes 6.5 once in 100,000.
        assert abs(sampled - models.log_evidence(model)[0]) < 6.5 * error < 0.013


def test_two_groups_give_the_classic_t_test_everywhere():
    sleep = example("sleep")
    first, second = (group["extra"].to_numpy() for _, group in sleep.groupby("group"))
    model = Anova.from_formula("extra ~ group", sleep)
    exact, expected = model.exact(), TTest(first, second, equal_variance=True).exact()
    found = exact.log_bf10, model.term_log_bf10("group"), exact.pairwise("group")["log_bf10"].item()
    assert found == pytest.approx([expected.log_bf10] * 3, abs=1e-5)
    greater = TTest(second, first, equal_variance=True, alternative="greater").exact()
    assert exact.order("group", [1, 2])["log_bf10"] == pytest.approx(greater.log_bf10, abs=2e-3)


def test_an_order_that_the_data_contradict_is_as_accurate():
    low, high = np.random.default_rng(0).normal([[0], [3]], size=(2, 60))
    exact = Anova.from_formula("y ~ a", {"y": np.r_[low, high], "a": np.repeat([1, 2], 60)}).exact()
    expected = TTest(low, high, equal_variance=True, alternative="greater").exact().log_bf10
    found = exact.order("a", [2, 1])
    assert found["probability"] < 1e-25
    assert found["log_bf10"] == pytest.approx(expected, abs=0.01)


def test_a_pair_is_tested_against_the_model_in_which_it_is_equal():
    data = repeated(5, a="pqr").drop([1, 8])
    exact, y = Anova.from_formula("y ~ a", data).exact(), data["y"].to_numpy()
    a, pair = same_level(data["a"]) - 1 / 3, 1.0 * (data["a"] == "p") - (data["a"] == "r")
    free, tied = (on_a_grid(y, [each], [0.5])[0] for each in (a, a - np.outer(pair, pair) / 2))
    assert exact.pairwise("a").loc[("p", "r"), "log_bf10"] == pytest.approx(free - tied, abs=2e-3)


def test_orders_have_the_probabilities_of_the_joint_draws():
    exact = Anova.from_formula("y ~ a", repeated(a="pqr"), subject="id").exact()
    effects = exact.joint_draws(200_000, np.random.default_rng(0))["effect"]
    for order in [2, 1, 0], [1, 0, 2], [1, 2, 0]:
        share = (np.diff(effects[:, order]) > 0).all(axis=1).mean()
        found = exact.order("a", ["pqr"[j] for j in order])
        error = np.hypot(found["error"], (200_000 * share) ** -0.5)
        assert abs(np.log(found["probability"] / share)) < 4.5 * error < 0.3
        assert found["log_bf_unconstrained"] == pytest.approx(np.log(6 * found["probability"]))


def test_inclusion_bayes_factors_compare_the_right_models():
    exact = Anova.from_formula("y ~ a * b", repeated(), subject="id").exact()
    none, a, b, both, full = exact.models["bf10"][["(none)", "a", "b", "a + b", "a + b + a:b"]]
    expected = {
        "a": [(a + both + full) / 3 / ((none + b) / 2), (a + both) / (none + b)],
        "a:b": [full / ((none + a + b + both) / 4), full / both],
    }
    for term, factors in expected.items():
        found = exact.effects.loc[term, ["log_bf10", "matched_log_bf10"]].to_numpy()
        assert found == pytest.approx(np.log(factors))
    assert exact.means().groupby("a")["mean"].mean().to_numpy() == pytest.approx(
        exact.means("a")["mean"].to_numpy()
    )


def test_subject_adds_every_slope_that_has_more_than_one_row_to_a_cell():
    def added(data, formula="y ~ a * b * g"):
        return [term.name for term in Anova.from_formula(formula, data, subject="id").layout.random]

    assert added(repeated()) == added(repeated().drop(3)) == ["id", "id:a", "id:b"]
    assert added(pd.concat([repeated(), repeated(seed=1)])) == ["id", "id:a", "id:b", "id:a:b"]
    assert added(repeated().groupby("id").head(1), "y ~ g") == []


def test_names_orders_and_units_change_nothing_in_an_unbalanced_design():
    data = repeated().drop([3, 20])
    other = data.rename(columns={"a": "z", "id": "who"}).sample(frac=1, random_state=0)
    other = other.assign(b=other["b"].map({"r": 9, "s": 2, "t": 5}), y=1e6 - 1e3 * other["y"])
    first = Anova.from_formula("y ~ a * b", data, subject="id").exact()
    second = Anova.from_formula("y ~ C(b) * z", other, subject="who").exact()
    expected = first.models["log_bf10"].to_numpy()
    assert second.models["log_bf10"].to_numpy() == pytest.approx(expected, abs=1e-6)


def test_wide_data_give_the_answer_of_long_data():
    data = repeated()
    wide = data.pivot(index=["id", "g"], columns=["a", "b"], values="y")
    cells = {f"y_{a}_{b}": (a, b) for a, b in wide.columns}
    wide = wide.set_axis(list(cells), axis=1).reset_index("g")
    expected = Anova.from_formula("y ~ a * b + g", data, subject="id").exact().models
    for columns in cells, list(cells)[::-1]:
        model = Anova.from_wide("y ~ a * b + g", wide, within=["a", "b"], columns=columns)
        pd.testing.assert_frame_equal(model.exact().models, expected)


DATA = repeated(8)
MOVED = DATA.assign(g=DATA["g"].mask(DATA.index == 0, "u"))
SUBJECT, RANDOM = {"subject": "id"}, {"random": "id"}


@pytest.mark.parametrize(
    ("formula", "data", "options", "message"),
    [
        ("y ~ a * g", MOVED, SUBJECT, r"id 0 is in more than one group of g \(u, v\)"),
        ("y ~ a * b", DATA.query("a != 'q' or b != 's'"), {}, "cell a=q, b=s is empty"),
        ("y ~ a + c", DATA.assign(c=DATA["a"] + "!"), {}, "identify c: it is confounded with a"),
        ("y ~ a + id + id:g", DATA, RANDOM, "g does not vary within id"),
        ("y ~ a + id:a:b", DATA, RANDOM, "id:a:b: each of its cells has a single row"),
        ("y ~ g", DATA.query("id < 2"), SUBJECT, "each level of g has a single id"),
        ("y ~ a * b", DATA.query("id == 0"), {}, "cannot tell a:b from the noise"),
        (
            "y ~ a * b * c * d * e",
            repeated(2, **dict.fromkeys("abcde", "pq")),
            {},
            "too many models",
        ),
        ("y ~ a + a:b", DATA, {}, "a:b needs b"),
        ("y ~ t", repeated(a="pq", t=[1, 2, 3]), SUBJECT, r"write C\(t\) for a within factor"),
        (
            "y ~ a",
            DATA.assign(y=DATA["id"] + (DATA["a"] == "p")),
            SUBJECT,
            "fit the response exactly",
        ),
        ("y ~ a", DATA.assign(id=DATA["id"].mask(DATA.index == 7)), SUBJECT, "'id'.* row 7"),
        ("y ~ a", DATA, RANDOM, "which is in no term"),
        ("y ~ a", DATA, {"subject": "ID"}, "did you mean 'id'"),
        ("y ~ a + (1 | id)", DATA, {}, "subject= or random="),
    ],
)
def test_a_design_that_cannot_be_analysed_is_refused_with_the_cause(
    formula, data, options, message
):
    with pytest.raises(ValueError, match=message):
        Anova.from_formula(formula, data, **options).exact()


def test_the_peak_of_a_null_effect_is_found_at_the_foot_of_its_slope():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(itertools.product(range(900), "abcdef", "uvwxyz"), columns=["id", "a", "b"])
    data["y"] = rng.normal(size=len(data)) + rng.normal(size=900)[data.id] + 0.1 * (data.a == "a")
    models = Models(Anova.from_formula("y ~ b + id + id:a + id:b", data, random="id").layout)
    value, error = models._integral(models.full).log_evidence(2e-3)
    exact = models.log_evidence(models.full)[0]
    assert abs(value - models._log_jacobian - exact) < 6.5 * error < 0.013

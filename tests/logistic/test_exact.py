import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

from exactbayes.models import LogisticRegression
from exactbayes.models.glm.exact.evidence import MAX_COEFFICIENTS
from exactbayes.models.glm.exact.series import cheapest_series
from exactbayes.models.glm.rows import Rows
from exactbayes.models.logistic.exact import Logit
from exactbayes.models.priors.coefficients import NormalPrior
from tests.data import assert_matches, example, reference_cases, reference_data
from tests.logistic.cases import SEPARATED, grid_posterior, mtcars, simulate, standardised
from tests.memory import traced


def assert_within_bound(exact, truth, tolerance):
    """Student's 99% bound, for a lattice's 5 replicates or a sampler's 16."""
    bound = stats.t.isf(0.005, 4 if exact.method == "quadrature" else 15) * exact.error
    assert abs(exact.log_evidence - truth) <= bound
    assert exact.error <= tolerance


@reference_cases("logistic_evidence")
def test_pima_evidences(case):
    spec = case["spec"]
    model = LogisticRegression.from_formula(
        f"{spec['response']} ~ {' + '.join(spec['predictors'])}",
        standardised(reference_data(case), spec["predictors"]),
        NormalPrior(spec["prior_mean"], np.sqrt(spec["prior_variance"])),
    )
    got = {"log_evidence": model.exact().log_evidence}
    assert_matches(case, got | {"log_evidence_laplace": model.laplace().log_evidence})


def test_the_bayes_factor_far_in_the_tail():
    model = LogisticRegression.from_formula("am ~ wt + hp", mtcars(), NormalPrior(0, 2.5))
    assert model.exact().log_evidence == pytest.approx(-11.618463, abs=1e-6)
    assert model.term_log_bf10("hp") == pytest.approx(13.062905 - 11.618463, abs=2e-6)
    assert np.exp(model.term_log_bf10("wt")) == pytest.approx(336_800, rel=2e-4)
    with pytest.raises(ValueError, match="did you mean 'wt'"):
        model.term_log_bf10("Wt")


@pytest.mark.parametrize(
    ("X", "y", "mean", "sd", "steps"),
    [
        (*SEPARATED, 0, 2.5, 200),
        (*SEPARATED, 0, 30, 1400),
        (SEPARATED[0], np.ones(4, int), 0, 5, 300),
        (SEPARATED[0][:1], np.ones(1, int), 1, 3, 200),
        (SEPARATED[0][:, [1, 1]], np.array([0, 1, 0, 1]), 0, 3, 300),
        (*simulate(12, 3, strength=1e3), [1, 0, -1], [2, 1, 1.5], 90),
    ],
    ids=["separated", "wide prior", "all successes", "one row", "equal columns", "three separated"],
)
def test_degenerate_data_have_a_finite_and_right_posterior(X, y, mean, sd, steps):
    exact = LogisticRegression(X, y, NormalPrior(mean, sd)).exact()
    log_evidence, points, weights = grid_posterior(X, y, np.array(mean), np.array(sd), steps)
    assert exact.method == "quadrature"
    assert_within_bound(exact, log_evidence, 1e-6)
    summary, means = exact.summary(), weights @ points
    np.testing.assert_allclose((summary["mean"] - means) / summary["sd"], 0, atol=1e-4)
    np.testing.assert_allclose(summary["sd"], np.sqrt(weights @ (points - means) ** 2), rtol=1e-4)


def test_a_prior_far_from_the_data():
    exact = LogisticRegression(np.ones(3), [0, 0, 0], NormalPrior(1000, 2)).exact()
    # The likelihood there is exp(-3 beta), which shifts the normal and keeps its shape.
    assert exact.log_evidence == pytest.approx(-3000 + 18, abs=1e-6)
    np.testing.assert_allclose(exact.summary().iloc[0, :2], [988, 2], rtol=1e-5)


@pytest.mark.parametrize(
    ("size", "method", "tolerance"), [(6, "quadrature", 1e-4), (30, "importance sampling", 5e-3)]
)
def test_many_coefficients_against_a_product_of_single_integrals(size, method, tolerance):
    # Each group has its own coefficient, so the evidence factorises; a rotation hides that.
    rng = np.random.default_rng(size)
    group = np.arange(1000 if size > 6 else 60) % size
    y = (rng.random(len(group)) < 0.3).astype(int)
    X = stats.ortho_group.rvs(size, random_state=rng)[group]
    parts = [y[group == k] for k in range(size)]
    truth = sum(grid_posterior(np.ones((len(p), 1)), p, 0, 2, 400)[0] for p in parts)
    exact = LogisticRegression(X, y, NormalPrior(0, 2)).exact()
    assert exact.method == method
    assert_within_bound(exact, truth, tolerance)


def test_more_columns_than_rows():
    X, y = simulate(2, 6)
    exact = LogisticRegression(X, y, NormalPrior(0, 1)).exact()
    # Only the two log odds matter, and their prior covariance is X X'.
    truth = grid_posterior(np.linalg.cholesky(X @ X.T), y, 0, 1, 200)[0]
    assert_within_bound(exact, truth, 1e-4)


@pytest.mark.parametrize(("n_rows", "size"), [(5000, 2), (20_000, 6), (60_000, 12)])
def test_the_series_keeps_within_its_allowance(n_rows, size):
    X, y = simulate(n_rows, size)
    X[:3, 1] = 300  # rows of great leverage must be left as they are
    rng, allowed = np.random.default_rng(0), 1e-5
    at_mode, points, ones = rng.normal(size=n_rows), rng.normal(size=(20, size)), np.ones(n_rows)
    rows = Rows(X * 2 / np.sqrt(n_rows), y.astype(float), ones, at_mode, ones)
    series = cheapest_series(Logit(), rows, allowed)
    truth = special.log_expit((2 * y - 1) * (at_mode + points @ rows.matrix.T))
    assert not series.expanded[:3].any()
    assert series.expanded.mean() > 0.9
    assert np.abs(series(points) - truth @ series.expanded).mean() < allowed


def test_counts_differ_from_their_trials_by_the_binomial_coefficients():
    counts = pd.DataFrame({"x": [0.0, 1, 2, 3, 4], "s": [1, 4, 0, 9, 12], "f": [11, 6, 0, 3, 0]})
    x, y = np.tile(counts.x, 2), np.repeat([1, 0], 5)
    trials = pd.DataFrame({"x": x, "y": y}).loc[np.arange(10).repeat(np.r_[counts.s, counts.f])]
    grouped = LogisticRegression.from_formula("cbind(s, f) ~ x", counts)
    single = LogisticRegression.from_formula("y ~ x", trials)
    choices = np.log(special.comb(counts.s + counts.f, counts.s)).sum()
    assert grouped.exact().log_evidence == pytest.approx(single.exact().log_evidence + choices)
    assert grouped.bic() == pytest.approx(single.bic() - 2 * choices)


@given(st.floats(-8, 8), st.floats(-1e4, 1e4), st.randoms(use_true_random=False))
def test_the_default_prior_ignores_units_origin_and_order(log_scale, origin, random):
    data = example("mtcars")
    other = data.assign(wt=(data.wt + origin) * 10**log_scale, hp=origin - data.hp)
    other = other.iloc[random.sample(range(32), 32)]
    base = LogisticRegression.from_formula("am ~ wt * hp", data).laplace()
    moved = LogisticRegression.from_formula("am ~ hp * wt", other).laplace()
    assert moved.log_evidence == pytest.approx(base.log_evidence, abs=1e-6)


@pytest.mark.parametrize("size", [3, 8])
def test_recoding_the_columns_does_not_even_change_the_numerical_error(size):
    X, y = simulate(100, size)
    moved = (X * 10.0 ** np.arange(size) + 1e4 * np.arange(size))[::-1, ::-1]
    base, other = LogisticRegression(X, y).exact(), LogisticRegression(moved, y[::-1]).exact()
    assert other.log_evidence == pytest.approx(base.log_evidence, abs=1e-9)


def test_under_the_default_prior_a_collinear_column_adds_nothing():
    data = example("mtcars").assign(again=lambda d: 3 * d.wt + 1e6, constant=0.1)
    model = LogisticRegression.from_formula("am ~ wt + again + constant", data)
    plain = LogisticRegression.from_formula("am ~ wt", data).exact()
    exact = model.exact()
    assert abs(exact.log_evidence - plain.log_evidence) <= 4.6 * np.hypot(exact.error, plain.error)
    assert np.isfinite(exact.summary()).all(axis=None)


def test_the_bayes_factor_of_a_factor_and_of_the_only_term():
    data = example("mtcars")
    model = LogisticRegression.from_formula("am ~ C(cyl)", data)
    null = LogisticRegression.from_formula("am ~ 1", data)
    difference = model.exact().log_evidence - null.exact().log_evidence
    assert model.term_log_bf10("C(cyl)") == pytest.approx(difference, abs=2e-6)
    truth = grid_posterior(np.ones((32, 1)), data.am, 0, 2.5, 500)[0] + 32 * np.log(2)
    assert null.term_log_bf10("Intercept") == pytest.approx(truth, abs=1e-6)


@pytest.mark.parametrize("data", [SEPARATED, simulate(60, 2)], ids=["skewed", "near normal"])
def test_predictions_and_odds_ratios_against_a_grid(data):
    exact = LogisticRegression(*data, NormalPrior(0, 2)).exact()
    _, points, weights = grid_posterior(*data, 0, 2, 900)
    new = np.array([[1, -1.37], [1, 0.283], [1, 2.71]])
    table = exact.predict(new, prob=0.9)
    chances = special.expit(points @ new.T)
    mean = weights @ chances
    np.testing.assert_allclose(table["mean"], mean, atol=2e-4)
    np.testing.assert_allclose(table.sd_latent, np.sqrt(weights @ (chances - mean) ** 2), rtol=5e-3)
    np.testing.assert_allclose(table.sd_observed, np.sqrt(mean * (1 - mean)), rtol=2e-3)
    for column, level in [("latent_lower", 0.05), ("latent_upper", 0.95)]:
        np.testing.assert_allclose(weights @ (chances < table[column].values), level, atol=1e-3)
    slope, mass = points[::900, 1], weights.reshape(900, 900).sum(axis=1)
    levels = np.interp(np.log(exact.odds_ratios(0.9).loc["x1"]), slope, mass.cumsum() - mass / 2)
    np.testing.assert_allclose(levels, [0.5, 0.05, 0.95], atol=1e-3)


def test_a_prediction_does_not_depend_on_the_other_new_rows():
    X, y = simulate(200, 3)
    exact = LogisticRegression(X, y).exact()
    pd.testing.assert_frame_equal(exact.predict(X[:2]), exact.predict(X)[:2], rtol=1e-9)
    at_zero = exact.predict(np.zeros((1, 3))).iloc[0]
    assert at_zero.tolist() == pytest.approx([0.5, 0, 0.5, 0.5, 0.5, 0, 1])


def test_the_map_is_where_the_gradient_vanishes():
    X, y = simulate(50, 3)
    model = LogisticRegression(X, y, NormalPrior([1, 0, -1], [0.5, 1, 2]))
    beta = model.exact().map().to_numpy()
    pull = (beta - [1, 0, -1]) / np.square([0.5, 1, 2])
    np.testing.assert_allclose((y - special.expit(X @ beta)) @ X, pull, atol=1e-9)
    np.testing.assert_array_equal(model.laplace().map, beta)


def test_draws_follow_the_marginals_and_results_pickle():
    model = LogisticRegression.from_formula("am ~ wt + hp", example("mtcars"))
    exact = pickle.loads(pickle.dumps(pickle.loads(pickle.dumps(model)).exact()))
    draws = exact.joint_draws(10_000, np.random.default_rng(0))["beta"]
    for values, marginal in zip(draws.T, exact.marginals.values(), strict=True):
        assert stats.kstest(values, marginal.cdf).pvalue > 1e-4 / 3
        assert stats.kstest(values + 0.1 * values.std(), marginal.cdf).pvalue < 1e-4 / 3
    assert "beta[wt]" in repr(exact)


def test_too_many_coefficients_are_refused_before_any_work():
    model = LogisticRegression(*simulate(2000, MAX_COEFFICIENTS + 1))
    with traced() as memory, pytest.raises(ValueError, match=f"up to {MAX_COEFFICIENTS} coeff"):
        model.exact()
    assert memory.peak < model.design.matrix.nbytes / 10


def test_the_exact_side_imports_no_sampler():
    script = (
        "import sys; from exactbayes.models import LogisticRegression as L\n"
        "m = L([[1, 0], [1, 1], [1, 2], [1, 3]], [0, 1, 0, 1]); repr(m.exact()), repr(m.mle())\n"
        "print(*{'pymc', 'pytensor', 'arviz', 'xarray', 'numba', 'scipy.stats'} & set(sys.modules))"
    )
    assert not subprocess.check_output([sys.executable, "-c", script], text=True).strip()

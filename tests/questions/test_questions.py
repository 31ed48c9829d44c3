"""Marginal means, contrasts and average effects: against R's emmeans, draws and other models."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

from exactbayes import models as eb
from tests.anova.test_anova import on_a_grid
from tests.data import example

CARS, LOOMS = example("mtcars"), example("warpbreaks")
DRAWS, Z = 20_000, 5.0  # some hundred comparisons then give one false alarm in 10,000 runs


def assert_like_draws(table, draws, region=None, slack=1.0):
    """Hold each row's mean, limits and probabilities against a column of independent draws."""
    error = Z * slack / np.sqrt(len(draws))
    assert (abs(table["mean"].to_numpy() - draws.mean(axis=0)) <= error * draws.std(axis=0)).all()
    for name, level in ("lower", 0.025), ("upper", 0.975):
        limit, reach = table[name].to_numpy(), error * np.sqrt(0.025 * 0.975)
        assert ((draws < limit).mean(axis=0) < level + reach).all()
        assert ((draws <= limit).mean(axis=0) > level - reach).all()
    np.testing.assert_allclose(table.prob_positive, (draws > 0).mean(axis=0), atol=error / 2)
    if region:
        inside = (region[0] <= draws) & (draws <= region[1])
        np.testing.assert_allclose(table.prob_region, inside.mean(axis=0), atol=error / 2)


def test_a_wide_prior_gives_the_numbers_of_emmeans():
    model = eb.LinearRegression.from_formula("mpg ~ C(cyl) * am + log(wt)", CARS, eb.GPrior(1e12))
    exact = model.exact()
    to_se = np.sqrt(29 / 25)  # the posterior's t has 31 df, and the squares of 25 residual df
    means, pairs = exact.marginal_means("cyl"), exact.contrasts("C(cyl)", by="am")
    np.testing.assert_allclose(means["mean"], [22.1874043, 19.2421442, 16.8066871])
    np.testing.assert_allclose(means.sd * to_se, [1.187913519, 0.946556948, 1.019067494])
    assert pairs.index[4] == (1, "4 - 8")
    expected = [2.03787916, 4.06144838, 2.02356923, 3.85264107, 6.69998612, 2.84734505]
    np.testing.assert_allclose(pairs["mean"], expected)
    bend = exact.contrasts("cyl", weights={"bend": {4: 1, 6: -2, 8: 1}}, at={"wt": 2}).loc["bend"]
    np.testing.assert_allclose([bend["mean"], bend.sd * to_se], [0.509802976, 2.2495845])
    slope = exact.mean["log(wt)"] * (1 / CARS.wt).mean()
    assert exact.average_effects("wt")["mean"].item() == pytest.approx(slope, rel=1e-5)


def test_rates_and_their_ratios_are_near_those_of_emmeans():
    exact = eb.PoissonRegression.from_formula("breaks ~ wool * tension", LOOMS).exact()
    rates = exact.marginal_means("tension", scale="response").loc["L"]
    ratio = exact.contrasts("tension", reference="H", scale="ratio", bayes_factor=False).loc[
        "L / H"
    ]
    # Wald's interval ignores a skewness of the order of one over the root of the total count.
    ends = ["median", "lower", "upper"]
    np.testing.assert_allclose(rates[ends], [35.4606372, 32.7805887, 38.3597989], rtol=3e-3)
    np.testing.assert_allclose(ratio[ends], [1.65138964, 1.45400540, 1.87556920], rtol=3e-3)


FITS = {
    "linear": (eb.LinearRegression, "mpg ~ wt * am + qsec"),
    "mixed": (eb.LinearRegression, "mpg ~ wt * am + qsec + (1 | carb)"),
    "selection": (eb.SpikeSlabRegression, "mpg ~ wt * am + qsec"),
    "logistic": (eb.LogisticRegression, "vs ~ wt + am"),
    "logistic selection": (eb.SpikeSlabRegression, "vs ~ wt + am"),
    "grouped": (eb.PoissonRegression, "carb ~ wt + am + (1 | gear)"),
}


@pytest.mark.parametrize(("family", "formula"), FITS.values(), ids=FITS)
def test_average_effects_are_those_of_the_joint_draws(family, formula):
    exact = family.from_formula(formula, CARS).exact()
    beta = exact.joint_draws(DRAWS, np.random.default_rng(1))["beta"]
    inverse = {"m": np.positive, "v": special.expit, "c": np.exp}[formula[0]]
    changes = [("wt", CARS.wt + 1e-4, CARS.wt - 1e-4, 2e-4), ("am", 1, 0, 1)]
    for scale, link in ("link", np.positive), ("response", inverse):
        draws = []
        for name, *ends, step in changes:
            rows = (exact.design.transform(CARS.assign(**{name: end})) for end in ends)
            draws.append(np.subtract(*(link(beta @ x.T) for x in rows)).mean(axis=1) / step)
        region = -0.5, 1e-9
        table = exact.average_effects(["wt", "am"], scale=scale, region=region, bayes_factor=False)
        # The table's own draws or points are worth at least half as many.
        assert_like_draws(table, np.transpose(draws).round(9), region, slack=3**0.5)
        with pytest.raises(AssertionError):
            assert_like_draws(table, 1.2 * np.transpose(draws), slack=3**0.5)


def test_the_bayes_factor_is_the_savage_dickey_ratio():
    mean, sd, row = np.array([20, 1, -2]), np.array([10, 4, 3]), np.array([0, 1, -1])
    model = eb.LinearRegression.from_formula(
        "breaks ~ tension", LOOMS, eb.NormalPrior(mean, sd, 12)
    )
    found = model.exact().contrasts("tension").loc["L - M"]
    centre, spread = row @ mean, np.linalg.norm(row * sd)
    prior, posterior = stats.norm(centre, spread), stats.norm(found["mean"], found.sd)
    assert found.bf10 == pytest.approx(prior.pdf(0) / posterior.pdf(0))
    x = np.linspace(-30, 40, 2000)
    for name, factor in ("bf10_narrower", 0.25), ("bf10_wider", 2):
        ratio = stats.norm.pdf(x, centre, factor * spread) / prior.pdf(x)
        assert found[name] == pytest.approx(found.bf10 * np.trapezoid(ratio * posterior.pdf(x), x))


@pytest.mark.parametrize(
    "model",
    [
        eb.LinearRegression.from_formula("mpg ~ am + C(cyl)", CARS, eb.JZSPrior()),
        eb.LinearRegression.from_formula("mpg ~ am + wt + (1 | gear)", CARS),
        eb.PoissonRegression.from_formula("carb ~ am + wt", CARS),
        eb.Anova.from_formula("mpg ~ am", CARS),
    ],
)
def test_the_contrast_of_two_levels_is_the_test_of_their_term(model):
    found = model.exact().contrasts("am")[["bf10", "bf10_narrower", "bf10_wider"]].iloc[0]
    expected = model.bayes_factor_by_scale("am", [1, 0.25, 2]).bf10
    np.testing.assert_allclose(found, expected, rtol=3e-3)


def test_a_simple_effect_in_an_anova_is_tested_across_its_terms():
    data = LOOMS[LOOMS.tension != "H"].iloc[::3]
    exact, y = (
        eb.Anova.from_formula("breaks ~ wool * tension", data).exact(),
        data.breaks.to_numpy(),
    )
    a, b = (np.where(data[x] == data[x].iloc[0], 1, -1) / 2**0.5 for x in ("wool", "tension"))
    found = exact.contrasts("wool", by="tension").loc[("L", "A - B")]
    # Given the g's, condition the effects on the contrast, then integrate as `on_a_grid` does.
    X, row, axis = np.c_[a, b, a * b], np.array([2**0.5, 0, 1]), np.arange(-7, 16, 0.8)
    g = np.exp(np.stack(np.meshgrid(axis, axis, axis), -1).reshape(-1, 3))
    along = (g * row) @ X.T / np.sqrt(g @ row**2)[:, None]
    V = np.eye(len(y)) + (X * g[:, None]) @ X.T - along[:, :, None] * along[:, None]
    basis = np.linalg.svd(np.ones((1, len(y))))[2][1:]
    V, z = basis @ V @ basis.T, basis @ y
    logs = -(np.linalg.slogdet(V)[1] + len(z) * np.log(np.pi * np.linalg.solve(V, z) @ z)) / 2
    logs += (stats.invgamma.logpdf(g, 0.5, scale=0.125) + np.log(0.8 * g)).sum(axis=1)
    tied = special.logsumexp(logs) + special.gammaln(len(z) / 2) - np.log(len(y)) / 2
    free = on_a_grid(y, [np.outer(x, x) for x in X.T], [0.5] * 3)[0]
    assert np.log(found.bf10) == pytest.approx(free - tied, abs=0.01)


def test_what_an_empty_cell_hides_is_not_estimated():
    exact = eb.LinearRegression.from_formula("mpg ~ C(cyl) * C(gear)", CARS).exact()
    assert exact.marginal_means("cyl").isna().all(axis=1).tolist() == [False, False, True]
    assert exact.contrasts("cyl", at={"gear": 4}).bf10.isna().tolist() == [False, True, True]


def test_weights_codings_and_origins_change_no_answer():
    counts = np.arange(32) % 3
    rows = CARS.loc[CARS.index.repeat(counts)]
    moved = CARS.assign(wt=CARS.wt + 1e6)
    first = eb.LinearRegression.from_formula("mpg ~ C(cyl) * wt", rows).exact()
    second = eb.LinearRegression.from_formula(
        "mpg ~ C(cyl, Sum) * wt", moved, weights=counts
    ).exact()
    for ask in lambda x: x.contrasts("cyl"), lambda x: x.average_effects():
        pd.testing.assert_frame_equal(ask(first), ask(second), rtol=1e-4)


@pytest.mark.parametrize(
    ("message", "options"),
    [
        ("unknown predictor 'gears'", {"factor": "gears"}),
        ("give wt different values", {"factor": "wt"}),
        ("unknown cyl level '5'", {"reference": 5}),
        ("sum to zero", {"weights": [1, 1, 0]}),
        ("not both", {"weights": [1, -1, 0], "reference": 4}),
        ("named twice", {"by": "cyl"}),
        ("region must be", {"region": (1, 0)}),
        ("log odds or of log rates", {"scale": "ratio"}),
        ("the limit is 1000", {"factor": "wt", "at": {"wt": np.arange(50)}}),
    ],
)
def test_a_bad_question_is_refused_with_its_cause(message, options):
    exact = eb.LinearRegression.from_formula("mpg ~ C(cyl) + wt", CARS).exact()
    with pytest.raises(ValueError, match=message):
        exact.contrasts(**{"factor": "cyl"} | options)


@pytest.mark.parametrize("family", [eb.LinearRegression, eb.PoissonRegression])
def test_a_prior_may_be_keyed_by_term(family):
    prior = eb.NormalPrior(0, {"Intercept": 9, "cyl": 2, "C(cyl)[T.8]": 3, "poly(wt, 2)": 1})
    model = family.from_formula("carb ~ C(cyl) + poly(wt, 2)", CARS, prior)
    assert model.prior.sd.tolist() == [9, 2, 3, 1, 1]


def visits():
    rng = np.random.default_rng(0)
    days = rng.choice([0, 1, 2, 300], 60)
    data = pd.DataFrame({"x": rng.integers(0, 7, 60), "g": rng.choice(list("abc"), 60)})
    day = pd.Timestamp("2020-01-01") + pd.to_timedelta(days, "D")
    return data.assign(day=day, y=data.x + days / 30 + rng.normal(size=60))


@pytest.mark.parametrize(
    "stored",
    [
        {"x": lambda data: data.x.astype("uint8")},
        {"x": lambda data: data.x.astype(object)},
        {"day": lambda data: data.day.dt.strftime("%Y-%m-%d")},
        {"day": lambda data: data.day.dt.date},
        {"day": lambda data: data.day.dt.to_period("D")},
    ],
)
def test_a_covariate_is_at_its_mean_however_it_is_stored(stored):
    data = visits()
    exact = eb.LinearRegression.from_formula("y ~ g + x + day", data.assign(**stored)).exact()
    at_means = {"g": list("abc"), "x": data.x.mean(), "day": data.day.mean()}
    np.testing.assert_allclose(exact.marginal_means("g")["mean"], exact.predict(at_means)["mean"])
    slope = exact.average_effects("x", bayes_factor=False)["mean"]
    np.testing.assert_allclose(slope, exact.mean["x"], rtol=1e-5)


def test_rows_without_weight_add_no_level():
    data = visits().assign(w=np.arange(60) % 3)
    data = data.assign(g=data.g.mask(data.w == 0, "d"), x=np.where(data.w == 0, 5, data.x > 4))
    weighted = eb.LinearRegression.from_formula("y ~ g + x", data, weights="w").exact()
    repeated = eb.LinearRegression.from_formula("y ~ g + x", data.loc[data.index.repeat(data.w)])
    for names in (), "g":
        expected = repeated.exact().marginal_means(names)
        pd.testing.assert_frame_equal(weighted.marginal_means(names), expected)


@pytest.mark.parametrize("terms", ["x + I(x >= 3)", "I(x > 2.5)", "floor(x / 2)", "sqrt(x)"])
def test_a_jump_or_an_infinite_slope_has_no_average(terms):
    exact = eb.LinearRegression.from_formula(f"y ~ {terms}", visits()).exact()
    with pytest.raises(ValueError, match="x has no slope"):
        exact.average_effects()


def test_a_kink_or_a_jump_between_the_values_leaves_a_slope():
    data = visits()
    exact = eb.LinearRegression.from_formula("y ~ pmax(x, 3) + I(x > 2.5)", data).exact()
    share = (data.x > 3).mean() + (data.x == 3).mean() / 2
    np.testing.assert_allclose(exact.average_effects()["mean"], share * exact.mean["pmax(x, 3)"])

"""How often `validate` raises a false alarm, and what it catches, on draws of known law."""

import html
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from arviz_base import from_dict
from scipy import stats

from exactbayes.inference import validate
from exactbayes.inference.checks.marginal_checks import Reference, two_sample_row
from exactbayes.models import Exact, Mixture, SpikeSlabRegression

CORRELATION = 0.6
MARGINALS = {
    "normal": stats.norm(3e5, 1e-3),
    "skewed": stats.gamma(2),
    "no_variance": stats.t(1.5),
    "spike": Mixture([0, 1], [0, 1], weights=[0.99, 0.01]),
    "rare": stats.bernoulli(3e-4),
    "count": stats.poisson(2),
}


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Copula(Exact):
    """Given marginals, whose normal scores all have one correlation."""

    correlation: float = CORRELATION

    def joint_draws(self, size, rng):
        common = np.sqrt(self.correlation) * rng.standard_normal(size)
        own = np.sqrt(1 - self.correlation) * rng.standard_normal((len(self.marginals), size))
        levels = stats.norm.cdf(common + own)
        return {n: m.ppf(u) for (n, m), u in zip(self.marginals.items(), levels, strict=True)}


NORMALS = Copula(marginals={"a": stats.norm(2, 3), "b": stats.norm(-1, 0.1)})


def check(exact, posterior, **groups):
    return validate(pm.Model(), exact, from_dict({"posterior": posterior, **groups}), seed=0)


def arrays(exact, draws=1000, chains=4, seed=1):
    return {n: x.values for n, x in exact.draw(draws, chains, seed=seed).posterior.items()}


def test_exact_draws_rarely_disagree_whatever_the_marginal():
    # At the promised 1%, more than 5 alarms in 100 runs has probability 0.0005.
    rng = np.random.default_rng(1)
    exact = Exact(marginals=MARGINALS)
    verdicts = [
        check(exact, {n: m.ppf(rng.random((4, 250))) for n, m in MARGINALS.items()}).verdict
        for _ in range(100)
    ]
    assert verdicts.count("disagrees") <= 5
    assert verdicts.count("agrees") > 50


def test_dependent_draws_of_awkward_marginals_agree():
    exact = Copula(marginals={n: MARGINALS[n] for n in ("skewed", "rare", "count", "normal")})
    result = check(exact, arrays(exact))
    assert result.verdict == "agrees"
    assert "correlation" in result.table.index.get_level_values("statistic")


@pytest.mark.parametrize(
    ("plant", "statistic"),
    [
        (lambda a: a + 0.15 * 3, "mean"),
        (lambda a: 2 + (a - 2) * 1.1, "sd"),
        (lambda a: 2 + (a - 2) * 0.9, "sd"),
    ],
)
def test_a_planted_error_is_named(plant, statistic):
    draws = arrays(NORMALS)
    result = check(NORMALS, draws | {"a": plant(draws["a"])})
    assert result.verdict == "disagrees"
    assert result.reasons[0].startswith(f"a, {statistic}:")


@pytest.mark.parametrize(
    ("true", "sampled"), [(0.6, 0.0), (0.15, 0.0), (0.995, 0.98), (1 - 1e-7, 1 - 2e-7)]
)
def test_right_marginals_with_the_wrong_correlation_disagree(true, sampled):
    wrong = Copula(marginals=NORMALS.marginals, correlation=sampled)
    result = check(Copula(marginals=NORMALS.marginals, correlation=true), arrays(wrong))
    assert result.verdict == "disagrees"
    assert result.reasons[0].startswith("a and b, correlation")
    found = result.table.loc[("a and b", "correlation"), "estimate"]
    assert found == pytest.approx(np.corrcoef([x.ravel() for x in arrays(wrong).values()])[0, 1])


@pytest.mark.parametrize("gap", [1e-4, 1e-7, 1e-10, 1e-13, 0])
def test_a_correlation_near_one_raises_no_alarm(gap):
    exact = Copula(marginals=NORMALS.marginals, correlation=1 - gap)
    assert {check(exact, arrays(exact, seed=seed)).verdict for seed in (1, 2, 3)} == {"agrees"}


@pytest.mark.parametrize("marginal", [stats.cauchy(), stats.t(3), stats.t(6), stats.invgamma(1.5)])
def test_heavy_tails_agree_when_right_and_not_when_scaled(marginal):
    exact = Exact(marginals={"x": marginal})
    draws = arrays(exact)
    assert check(exact, draws).verdict == "agrees"
    assert check(exact, {"x": draws["x"] * 1.25}).verdict == "disagrees"


def rival_predictors():
    """Two near copies, with inclusion probabilities 0.99 and 0.10."""
    rng = np.random.default_rng(9)
    a = rng.standard_normal(100)
    b = 0.98 * a + 0.2 * rng.standard_normal(100)
    data = pd.DataFrame({"a": a, "b": b, "y": a + rng.standard_normal(100)})
    return SpikeSlabRegression.from_formula("y ~ a + b", data)


def test_draws_in_a_model_that_is_all_but_impossible_disagree():
    model = rival_predictors()
    idata = model.exact().draw(seed=1)
    assert validate(model, idata=idata, seed=1).verdict == "agrees"
    included = idata.posterior["included"][..., 0]
    included[:] = included.roll(draw=1).values
    result = validate(model, idata=idata, seed=1)
    assert result.verdict == "disagrees"
    assert result.reasons[0].startswith("included[a] = 0, included[b] = 0")


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class SharedScale(Exact):
    """Two Cauchy variables that are uncorrelated but large together."""

    def joint_draws(self, size, rng):
        a, b, scale = rng.standard_normal((3, size))
        return {"a": a / scale, "b": b / scale}


@pytest.mark.parametrize(
    "exact",
    [
        SharedScale(marginals={"a": stats.cauchy(), "b": stats.cauchy()}),
        Copula(marginals=dict.fromkeys("ab", stats.bernoulli(0.02)), correlation=0.9),
        Copula(marginals=dict.fromkeys("ab", stats.poisson(0.03)), correlation=0.9),
        Copula(marginals={"a": MARGINALS["spike"], "b": stats.norm()}, correlation=0.95),
    ],
)
def test_dependence_that_no_correlation_shows_is_checked(exact):
    draws = arrays(exact, 4000)
    assert check(exact, draws).verdict == "agrees"
    assert "worst cell" in check(exact, draws | {"a": np.roll(draws["a"], 1)}).reasons[0]


def test_quantiles_that_are_not_those_of_the_distribution_function_disagree():
    marginal = stats.norm()
    marginal.ppf = stats.norm(0, 1.3).ppf
    draws = {"x": np.random.default_rng(1).standard_normal((4, 1000))}
    assert check(Exact(marginals={"x": marginal}), draws).verdict == "disagrees"


def test_a_marginal_narrower_than_rounding_is_compared_as_a_constant():
    exact = Exact(marginals={"x": stats.norm(1, 1e-17)})
    draws = 1 - 2e-16 * np.random.default_rng(1).integers(3, size=(4, 1000))
    assert check(exact, {"x": draws}).verdict == "agrees"
    assert check(exact, {"x": draws - 1e-7}).verdict == "disagrees"


def test_a_wrong_shape_with_the_right_moments_and_tails_disagrees():
    normal = np.random.default_rng(1).standard_normal((4, 1000))
    lumpy = np.where(np.abs(normal) < 1, np.sign(normal) * 0.54, normal)
    assert "worst cdf" in check(Exact(marginals={"x": stats.norm()}), {"x": lumpy}).reasons[0]


def test_notes_list_what_was_not_checked():
    draws = arrays(NORMALS)
    claim = Exact(marginals={"a": stats.norm(2, 3), "t": stats.cauchy()})
    result = check(claim, draws | arrays(Exact(marginals={"t": stats.cauchy()}), seed=2))
    for skipped in "marginal: b", "sd of t", "dependence", "divergences", "log evidence":
        assert any(skipped in note for note in result.notes), skipped
    model = rival_predictors()
    notes = validate(model, idata=model.exact().draw(seed=1), seed=1).notes
    assert "log evidence is not checked" in notes[-1]


def test_the_stated_shift_is_caught_nine_times_in_ten():
    exact = Exact(marginals={"x": stats.norm(0, 3)})
    result = check(exact, arrays(exact))
    shift = result.detectable["x", "mean"]
    assert f"with probability 0.9, an error of {shift / 3:.2g} sd in a mean" in str(result)
    shifted = (check(exact, {"x": arrays(exact, seed=s)["x"] + shift}) for s in range(100))
    caught = sum(each.verdict == "disagrees" for each in shifted)
    assert stats.binom.ppf(1e-3, 100, 0.9) <= caught < 100  # all 100 has probability 3e-5


def test_autocorrelation_widens_the_error():
    exact = Exact(marginals={"x": stats.norm()})
    sticky = np.repeat(arrays(exact)["x"], 10, axis=1)
    result = check(exact, {"x": sticky})
    assert result.verdict == "agrees"
    assert result.table.loc[("x", "mean"), "error"] == pytest.approx(4000**-0.5, rel=0.2)


@pytest.mark.parametrize("draws", [1, 5, 20, 90])
def test_few_draws_are_inconclusive(draws):
    assert check(NORMALS, arrays(NORMALS, draws)).verdict == "inconclusive"


def test_unconverged_draws_are_inconclusive_and_say_why():
    draws = arrays(NORMALS)
    apart = draws | {"a": draws["a"] + np.array([[-1], [1], [-1], [1]])}
    assert "R-hat of a" in check(NORMALS, apart).reasons[0]
    diverging = np.arange(4000).reshape(4, -1) < 3
    result = check(NORMALS, draws, sample_stats={"diverging": diverging})
    assert (result.verdict, result.reasons) == ("inconclusive", ("3 transitions diverged",))
    draws["a"][0, 0] = np.nan
    assert check(NORMALS, draws).verdict == "inconclusive"


def test_a_quantity_that_was_not_drawn_prevents_agreement():
    result = check(NORMALS, {"a": arrays(NORMALS)["a"]})
    assert (result.verdict, result.reasons) == ("inconclusive", ("idata has no draws of b",))


def test_one_long_chain_can_agree():
    assert check(NORMALS, arrays(NORMALS, 4001, chains=1)).verdict == "agrees"


def test_labels_stay_text_in_every_rendering():
    name = "<b>[red]x\x1b"
    exact = Exact(marginals={name: stats.norm()})
    result = check(exact, arrays(exact))
    assert r"<b>[red]x\x1b" in result.answer().text(checks=True)
    assert html.escape(name) in result._repr_html_()
    assert "verdict: agrees" in str(result)


@pytest.mark.parametrize(
    ("exact", "message"),
    [
        (None, "exact is needed"),
        (Exact(), "claims nothing"),
        (Exact(marginals={"sigm": stats.norm()}), "did you mean 'sigma'"),
        (Exact(marginals={"sigma": stats.norm(0, -1)}), "NaN quantiles"),
    ],
)
def test_a_bad_claim_is_refused(exact, message):
    with pytest.raises(ValueError, match=message):
        check(exact, {"sigma": np.ones((4, 10))})


def test_an_atom_does_not_hide_a_wrong_sd():
    class TooWide(Mixture):
        def std(self):
            return 1.3 * super().std()

    rng, parts = np.random.default_rng(1), ([0.0, 0.3], [0.0, 1.0])
    values = rng.normal(0.3, 1, (4, 1000)) * (rng.random((4, 1000)) < 0.2)
    right, wrong = (Reference("x", each(*parts, weights=[0.8, 0.2])) for each in (Mixture, TooWide))
    # A false alarm about once in 10,000.
    assert abs(right.rows(values)["sd"].z) < 3.9 < abs(wrong.rows(values)["sd"].z)


@pytest.mark.parametrize("moment", ["mean", "std"])
def test_heavy_tails_do_not_hide_a_wrong_moment(moment):
    right, wrong = stats.invgamma(5), stats.invgamma(5)
    setattr(wrong, moment, lambda: 1.3 * getattr(right, moment)())
    draws = {"a": right.rvs((4, 1000), random_state=1)}
    assert check(Exact(marginals={"a": right}), draws).verdict == "agrees"
    result = check(Exact(marginals={"a": wrong}), draws)
    assert result.verdict == "disagrees"
    assert "from exact quantiles" in result.reasons[0]


def test_an_indicator_s_sd_is_held_against_its_probability():
    right, wrong = stats.bernoulli(0.3), stats.bernoulli(0.3)
    wrong.std = lambda: 1.05 * right.std()
    draws = {"a": right.rvs((4, 1000), random_state=1)}
    assert check(Exact(marginals={"a": right}), draws).verdict == "agrees"
    assert "sd from exact quantiles" in check(Exact(marginals={"a": wrong}), draws).reasons[0]


def test_an_sd_that_is_not_a_number_disagrees():
    broken = stats.invgamma(5)
    broken.std = lambda: np.nan
    result = check(Exact(marginals={"a": broken}), {"a": broken.rvs((4, 1000), random_state=1)})
    assert result.verdict == "disagrees"
    assert "sd from exact quantiles" in result.reasons[0]


@pytest.mark.parametrize(
    "marginal",
    [
        *(stats.t(df) for df in (1.5, 2.01, 2.2, 2.6, 3, 4)),
        *(stats.invgamma(shape) for shape in (1.01, 2.01, 2.3, 3, 5)),
        *(stats.lognorm(sd) for sd in (0.7, 1.2, 2, 4)),
        *(Mixture([0, 50], [1e-3, 1], weights=[1 - far, far]) for far in (1e-6, 1e-3, 0.02, 0.05)),
    ],
)
def test_sums_over_quantiles_keep_within_their_error(marginal):
    assert all(abs(row.z) < 1 for row in Reference("x", marginal).quantile_sum_rows().values())


def test_exact_draws_of_the_wrong_spread_disagree_with_right_marginals():
    class Wide(Copula):
        def joint_draws(self, size, rng):
            draws = super().joint_draws(size, rng)
            return draws | {"a": 2 + 1.2 * (draws["a"] - 2)}

    result = check(Wide(marginals=NORMALS.marginals), arrays(NORMALS))
    assert result.verdict == "disagrees"
    assert result.reasons[0].startswith("a, worst cdf of exact draws")


def test_the_two_sample_row_keeps_its_false_alarm_rate_and_sees_one_wrong_entry():
    rng = np.random.default_rng(1)

    def draws(*size):
        x = rng.standard_cauchy((*size, 4))
        x[..., 2], x[..., 3] = 1 + 1e-16 * x[..., 2].clip(-9, 9), rng.random(size) < 1e-4
        return x

    z = np.abs([two_sample_row(draws(4, 500), draws(4000), np.inf).z for _ in range(200)])
    # At most 5% pass 1.96; more than this many would happen once in 10,000.
    assert (z > 1.96).sum() <= stats.binom.isf(1e-4, len(z), 0.05)
    shifted = draws(4, 500) + np.array([0, 0.4, 0, 0])
    assert abs(two_sample_row(shifted, draws(4000), np.inf).z) > 3.9

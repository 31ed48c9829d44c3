"""How often `validate` raises a false alarm, and what it catches, on draws of known law."""

import html
from dataclasses import dataclass

import numpy as np
import pymc as pm
import pytest
from arviz_base import from_dict
from rich.console import Console
from scipy import stats

from exactbayes.inference import validate
from exactbayes.models import Exact, Mixture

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
    console = Console(width=100)
    with console.capture() as capture:
        console.print(result)
    assert r"<b>[red]x\x1b" in capture.get()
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

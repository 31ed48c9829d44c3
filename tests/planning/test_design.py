import itertools

import numpy as np
import pytest
from scipy import stats

from exactbayes import models as m
from exactbayes.models import design_analysis, sample_size

SIDES = ["two-sided", "greater", "less"]
Z_MAX = stats.norm.isf(1e-4 / 20)  # 1 false alarm in 10,000 over ten shares, two tails each


def outcomes(log_bf10, weights, bf10):
    level = np.log(bf10)
    return np.bincount(np.digitize(log_bf10, [-level, level]), weights, 3) / np.sum(weights)


@pytest.mark.parametrize(
    "options", [{}, {"alternative": "less", "slab": (2, 3)}, {"null_interval": (0.4, 0.6)}]
)
def test_a_proportion_is_the_sum_over_every_count(options):
    counts = np.arange(31)
    log_bf10 = [m.ProportionTest(k, 30, **options).exact().log_bf10 for k in counts]
    for effect, p in (0.3, 0.3), ("null", 0.5):
        found = design_analysis("proportion", 30, effect, 3, **options).loc[30]
        np.testing.assert_allclose(found, outcomes(log_bf10, stats.binom.pmf(counts, 30, p), 3))


@pytest.mark.parametrize("alternative", SIDES)
def test_two_proportions_are_the_sum_over_every_table(alternative):
    options = {"alternative": alternative, "slab": (1.5, 2)}
    tables = np.array([*itertools.product(range(5), repeat=2)])
    results = [m.TwoProportionTest(a, 4, b, 4, **options).exact() for a, b in tables]
    log_bf10 = np.array([each.log_bf10 for each in results])
    under_null = np.array([np.exp(each.log_evidence) * each.prob_null for each in results])
    for effect, mass in [
        ((0.3, 0.7), stats.binom.pmf(tables, 4, [0.3, 0.7]).prod(axis=1)),
        ("null", under_null),
        ("prior", under_null * np.exp(log_bf10)),
    ]:
        found = design_analysis("two proportions", 4, effect, 1.7, **options).loc[4]
        np.testing.assert_allclose(found, outcomes(log_bf10, mass, 1.7), atol=1e-9)


@pytest.mark.parametrize(
    ("effect", "z"), [(5.7, stats.norm(1.75)), ("prior", stats.norm(0, 26**0.5))]
)
def test_a_normal_mean_has_its_closed_form(effect, z):
    # The slab's variance is 25 times that of the mean, and log BF10 is quadratic in z.
    edges = np.sqrt(26 / 25 * (np.log(26) + 2 * np.log([1 / 3, 3])))
    expected = np.diff(z.cdf(edges) - z.cdf(-edges), prepend=0, append=1)
    found = design_analysis("normal mean", 25, effect, 3, noise_sd=2, slab_sd=2, null=5)
    np.testing.assert_allclose(found.loc[25], expected, atol=1e-3 if effect == "prior" else 1e-6)


def correlated(x, rho):
    return m.CorrelationTest(x[0], rho * x[0] + np.sqrt(1 - rho**2) * x[1])


STUDIES = {
    "one-sample t": (0.5, lambda x, rng: m.TTest(x[0] + 0.5)),
    "two-sample t": (0.8, lambda x, rng: m.TTest(x[0] + 0.8, x[1], equal_variance=True)),
    "correlation": ("prior", lambda x, rng: correlated(x, rng.uniform(-1, 1))),
}


@pytest.mark.parametrize("test", STUDIES)
def test_simulated_studies_end_as_planned(test):
    (effect, study), rng, size = STUDIES[test], np.random.default_rng(1), 400
    log_bf10 = [study(x, rng).exact().log_bf10 for x in rng.normal(size=(size, 2, 20))]
    seen, plans = outcomes(log_bf10, np.ones(size), 2), design_analysis(test, [20, 60], effect, 2)
    right, wrong = (np.abs(seen - p) / np.sqrt(p * (1 - p) / size) for p in plans.to_numpy())
    assert right.max() < Z_MAX < wrong.max()


@pytest.mark.parametrize(
    ("effect", "bf10", "outcome"), [(0.3, 10, "supports_h1"), ("null", 1 / 6, "supports_h0")]
)
def test_the_sample_size_is_the_first_that_suffices(effect, bf10, outcome):
    options = {"noise_sd": 1, "slab_sd": 1}
    n = sample_size("normal mean", effect, bf10, 0.8, **options)
    short, enough = design_analysis("normal mean", [n - 1, n], effect, bf10, **options)[outcome]
    assert short < 0.8 <= enough


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("ttest", 0.5), "two-sample t"),
        (("correlation", 1.5), "-1 < rho < 1"),
        (("two proportions", 0.1), "rates of A and B"),
        (("proportion", "null", 10), "below 1"),
    ],
)
def test_bad_plans_are_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        sample_size(*arguments)

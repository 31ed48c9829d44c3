"""The t-test of two samples whose variances may differ."""

import numpy as np
import pytest
from scipy import integrate, special, stats

from exactbayes.models import TTest

RNG = np.random.default_rng(3)
Y, OTHER = RNG.normal(1.5, 2, 7), RNG.normal(0, 1, 12)
FORMS = {
    "two-sided": {},
    "one-sided, against the data": {"alternative": "less", "null": 0.2},
    "interval": {"null_interval": (-0.1, 0.3), "prior_null": 0.3},
    "informed": {"slab_location": -0.3, "slab_df": 4, "scale": 0.2},
}
each_form = pytest.mark.parametrize("options", FORMS.values(), ids=FORMS)


def raw_integrals(test, regions):
    """Integrate the raw data's likelihood under a flat mean and 1/σ, with no t and no F.

    Returns the evidence, and its products with the means of delta and of the log sd ratio, for
    equal variances and then for unequal ones.
    """
    samples, slab = (test.y, test.other), stats.t(test.slab_df, test.slab_location, test.scale)
    difference = test.y.mean() - test.other.mean() - test.null

    def given_sds(log_sds, log_prior):
        variances = np.exp(2 * np.array(log_sds))
        log_scatter = sum(
            -(x.size - 1) * np.log(v) / 2 - x.size * x.var() / (2 * v)
            for x, v in zip(samples, variances, strict=True)
        )
        weight, sd = np.exp(log_scatter + log_prior + 20), np.sqrt(variances.mean(axis=0))
        error = np.sqrt(variances[0] / test.y.size + variances[1] / test.other.size)

        def at(delta):
            terms = weight * np.exp(-(((difference - delta * sd) / error) ** 2) / 2) / error
            return np.array([terms.sum(), delta * terms.sum(), terms @ np.subtract(*log_sds)])

        if regions[0].is_point:
            return at(0.0)
        parts = (
            integrate.quad_vec(lambda d: slab.pdf(d) * at(d), *np.clip(ends, -9, 9), epsrel=1e-9)[0]
            for ends in regions
        )
        return sum(parts) / sum(slab.cdf(upper) - slab.cdf(lower) for lower, upper in regions)

    step = 0.08
    grid = np.arange(-2, 5, step)
    first, second = (each.ravel() for each in np.meshgrid(grid, grid))
    log_prior = stats.cauchy.logpdf(first - second, scale=np.log(2)) + np.log(step)
    return np.array([given_sds((grid, grid), 0.0), given_sds((first, second), log_prior)])


@each_form
def test_the_result_is_that_of_the_raw_data(options):
    test = TTest(Y, OTHER, **options)
    null, slab = (raw_integrals(test, r) for r in [(test.null_region,), test.alternative_regions])
    exact, both = test.exact(), test.prior_null * null + (1 - test.prior_null) * slab
    total = both.sum(axis=0)
    pairs = [
        (exact.bf10, slab[:, 0].sum() / null[:, 0].sum()),
        *zip(exact.by_variance.bf10, slab[:, 0] / null[:, 0], strict=True),
        *zip(exact.by_variance.probability, both[:, 0] / total[0], strict=True),
        (exact.slab.mean(), slab[:, 1].sum() / slab[:, 0].sum()),
        (exact.averaged.mean(), total[1] / total[0]),
        (exact.marginals["log_sd_ratio"].mean(), total[2] / total[0]),
    ]
    np.testing.assert_allclose(*np.transpose(pairs), rtol=1e-7)


@each_form
def test_each_row_is_the_test_that_assumes_it(options):
    rows = TTest(Y, OTHER, **options).exact().by_variance.log_bf10
    equal, unequal = (TTest(Y, OTHER, equal_variance=e, **options) for e in (True, False))
    assert rows.tolist() == [equal.exact().log_bf10, unequal.exact().log_bf10]
    assert unequal.exact().by_variance.probability.to_dict() == {"unequal": 1.0}
    settings = {name: value for name, value in options.items() if name != "null"}
    assert rows["equal"] == TTest.from_statistic(equal.t, 7, 12, **settings).exact().log_bf10


def test_a_small_noisy_sample_seldom_gives_strong_evidence_for_no_effect():
    rng = np.random.default_rng(0)
    results = [TTest(rng.normal(0, 4, 10), rng.normal(0, 1, 60)).exact() for _ in range(150)]
    allowed = stats.binom.isf(1e-3, len(results), 0.02)  # 1 false alarm in 1,000 at a rate of 2%
    assert sum(each.bf10 > 10 for each in results) <= allowed
    assert sum(each.by_variance.bf10["equal"] > 10 for each in results) > allowed


@pytest.mark.parametrize("ratio", [1e3, 1e8, 1e25])
def test_a_sample_of_negligible_spread_acts_as_a_known_mean(ratio):
    # The sd that delta is measured in is then that of y over √2.
    limit = TTest(Y, scale=0.5).exact().log_bf10
    exact = TTest(Y, (OTHER - OTHER.mean()) / ratio).exact()
    # The prior's slope at a log ratio rho is 2 / rho, and that is all that it may move.
    assert exact.log_bf10 == pytest.approx(limit, abs=1 / np.log(ratio))
    sds = np.log(Y.std(ddof=1) / OTHER.std(ddof=1) * ratio)
    assert exact.marginals["log_sd_ratio"].ppf(0.5) == pytest.approx(sds, abs=0.1)


def test_swapping_the_samples_mirrors_the_result():
    first = TTest(Y, OTHER, alternative="greater", null=0.2, null_interval=(-0.1, 0.3)).exact()
    second = TTest(OTHER, Y, alternative="less", null=-0.2, null_interval=(-0.3, 0.1)).exact()
    np.testing.assert_allclose(first.by_variance, second.by_variance, rtol=1e-9)
    assert first.log_evidence == pytest.approx(second.log_evidence, abs=1e-9)
    np.testing.assert_allclose(first.estimates()["mean"], -second.estimates()["mean"], rtol=1e-8)


@pytest.mark.parametrize(("unit", "origin"), [(1e-150, 0), (1e150, 0), (3, 1e6)])
def test_units_and_origin_change_nothing(unit, origin):
    moved = TTest(Y * unit + origin, OTHER * unit + origin).exact()
    np.testing.assert_allclose(moved.by_variance, TTest(Y, OTHER).exact().by_variance, rtol=1e-7)


def test_means_and_sds_give_the_result_of_the_raw_data():
    summaries = [value for x in (Y, OTHER) for value in (x.mean(), x.std(ddof=1), x.size)]
    found = TTest.from_summary(*summaries, null=0.4, alternative="less")
    expected = TTest(Y, OTHER, null=0.4, alternative="less")
    assert found.describe() == expected.describe()
    np.testing.assert_allclose(found.exact().by_variance, expected.exact().by_variance, rtol=1e-9)


@pytest.mark.parametrize(
    "summaries",
    [
        (1, 1, 2, 0, 1, 2),
        (100, 1e-3, 3, 0, 1, 10**6),
        (1, 1, 10**7, 0, 2, 10**7),
        (1e9, 1, 5, 0, 2, 8),
    ],
)
def test_the_two_sides_average_to_the_two_sided_factor(summaries):
    # The sides integrate delta on panels, and the whole goes by the normal mixture of the Cauchy.
    less, greater, whole = (
        TTest.from_summary(*summaries, equal_variance=False, alternative=side).exact().log_bf10
        for side in ("less", "greater", "two-sided")
    )
    assert special.logsumexp([less, greater], b=0.5) == pytest.approx(whole, abs=1e-7)


def test_the_curves_keep_the_model_of_the_variances():
    for equal in (None, True, False):
        test = TTest(Y, OTHER, equal_variance=equal)
        wide = TTest(Y, OTHER, equal_variance=equal, scale=3).exact()
        assert test.bayes_factor_by_scale([3]).bf10.item() == wide.bf10
        curve = test.bayes_factor_by_n()
        assert curve.log_bf10[19] == test.exact().log_bf10
        assert curve.index[0] == (3 if equal else 5)


@pytest.mark.parametrize(
    ("message", "build"),
    [
        ("first sample, y, has no variation.*equal_variance=True", lambda: TTest([2, 2], OTHER)),
        ("second sample, other, has a single", lambda: TTest(Y, [1.0])),
        ("equal_variance must be True or False", lambda: TTest(Y, OTHER, equal_variance="no")),
        ("from_summary", lambda: TTest.from_statistic(2, 5, 6, equal_variance=False)),
        ("sd_other must be positive", lambda: TTest.from_summary(1, 1, 5, 0, 0, 5)),
        ("differences", lambda: TTest.from_summary(1, 1, 5, 0, 1, 5, paired=True)),
    ],
)
def test_refusals(message, build):
    with pytest.raises(ValueError, match=message):
        build()

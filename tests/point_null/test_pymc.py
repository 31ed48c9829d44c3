"""The PyMC side: the same density as the exact side, the real prior, and samplers that mix."""

from pathlib import Path
from threading import Thread

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
from pymc.pytensorf import rewrite_pregrad
from pymc.sampling.mcmc import assign_step_methods
from scipy import integrate, special, stats

from exactbayes.inference import Validation, evidence, validate
from exactbayes.inference.built_model import BuiltModel
from exactbayes.inference.checks.sampler_runs import SamplerRuns
from exactbayes.inference.graph.model import BatchedModel, split
from exactbayes.models import (
    ContingencyTest,
    CorrelationTest,
    NormalMeanTest,
    ProportionTest,
    TTest,
    TwoProportionTest,
)
from exactbayes.models.point_null.sampled.density import STUDENT, by_case
from exactbayes.models.point_null.sampled.magnifier import Magnifier
from tests.densities import assert_bayes_rule_holds, assert_form_has_the_textbook_density

Y = np.array([0.9, 1.4, 0.2, 0.7, 1.1])
UNCOMPILED = {"mode": "FAST_COMPILE"}
TESTS = [
    NormalMeanTest(Y, noise_sd=1.3, slab_sd=100, null=0.2, prior_null=0.3),
    TTest.from_statistic(40, 2, slab_location=0.4, slab_df=3, null_interval=(-0.2, 0.1)),
    TTest.from_statistic(25, 400, 300, alternative="less"),
    ProportionTest(9, 12, 0.4, (0.5, 2), alternative="greater", null_interval=(0.3, 0.5)),
    CorrelationTest.from_statistic(0.9, 4, eta=0.7, null=-0.3),
]
SUMMARIES = 1.5, 2.0, 7, 0.0, 1.0, 12
TWO_SAMPLES = [
    TTest.from_summary(*SUMMARIES, prior_null=0.3),
    TTest.from_summary(*SUMMARIES, equal_variance=False, slab_df=3, null_interval=(-0.1, 0.3)),
]
# Slabs that `pm.Truncated` cannot cut: the region holds 1e-17, 1e-10 or 1e-600 of their mass.
REMOTE = [
    ProportionTest(30, 40, slab=(2, 60), alternative="greater"),
    NormalMeanTest(Y, noise_sd=1, slab_sd=1e9, null_interval=(-0.2, 0.1)),
    NormalMeanTest(Y, noise_sd=1, slab_sd=0.1, slab_mean=-5.3, alternative="greater"),
]


def each(tests):
    return pytest.mark.parametrize("test", tests, ids=lambda test: type(test).__name__)


def log_joint(model, points):
    """Evaluate a model's log density at unconstrained points (m, dim)."""
    batched = BatchedModel(model)
    function = batched.function([sum(term.sum() for term in batched.log_terms().values())])
    return function(len(points), *split(points, batched.shapes))[0]


def log_evidence(model):
    dim = BatchedModel(model).dim
    grid = np.linspace(-4.5, 4.5, 1201) if dim == 1 else np.linspace(-3.6, 3.6, 91)
    points = np.stack(np.meshgrid(*[grid] * dim), axis=-1).reshape(-1, dim)
    log_terms = log_joint(model, np.sinh(points)) + np.log(np.cosh(points)).sum(axis=1)
    return special.logsumexp(log_terms[np.isfinite(log_terms)]) + dim * np.log(grid[1] - grid[0])


@each(TESTS + TWO_SAMPLES)
def test_the_forms_integrate_to_the_evidence_and_the_bayes_factor(test):
    exact, allowed = test.exact(), 1e-5 if test in TWO_SAMPLES else 1e-8
    null, alternative = map(log_evidence, test.hypotheses())
    assert alternative - null == pytest.approx(exact.log_bf10, abs=allowed)
    whole = log_evidence(test.sampling_form().model)
    assert whole == pytest.approx(exact.log_evidence, abs=allowed)


@each(TESTS + TWO_SAMPLES + REMOTE)
def test_the_form_and_the_exact_posterior_have_the_textbook_density(test):
    assert_form_has_the_textbook_density(test)
    assert_bayes_rule_holds(test)


@each([TESTS[0], TESTS[3], TESTS[4], TWO_SAMPLES[0]])
def test_summing_the_indicators_out_adds_up_the_explicit_model(test):
    explicit, summed = test.to_pymc(), test.to_pymc(indicator=False)
    assert not summed.discrete_value_vars
    transforms = {rv.name: summed.rvs_to_transforms[rv] for rv in summed.free_RVs[:-1]}
    explicit = pm.model.transform.conditioning.change_value_transforms(explicit, transforms)
    indicators = [each.name for each in explicit.discrete_value_vars]
    settings = np.array(list(np.ndindex(*[2] * len(indicators))))
    point = {each.name: 0.3 for each in explicit.continuous_value_vars}
    density = explicit.compile_logp(**UNCOMPILED)
    terms = [density(point | dict(zip(indicators, row, strict=True))) for row in settings]
    gumbels = np.random.default_rng(1).gumbel(size=(3000, len(settings)))
    points = np.c_[np.full((len(gumbels), len(point)), 0.3), gumbels]
    found = log_joint(summed, points) - stats.gumbel_r.logpdf(gumbels).sum(axis=1)
    np.testing.assert_allclose(found, special.logsumexp(terms), atol=1e-9)
    draws = BatchedModel(summed).variables(points)
    for name, chance in zip(indicators, special.softmax(terms) @ settings, strict=True):
        assert stats.binomtest(draws[name].sum(), len(gumbels), chance).pvalue > 1e-4


@pytest.mark.parametrize("spread", [0.01, 3.0, 1e6])
def test_the_magnifier_is_a_change_of_variables(spread):
    magnifier, u, step = Magnifier(0.4, 0.1, spread), np.linspace(-20, 20, 41) + 0.1, 1e-6
    x, after = (magnifier.backward(pt.constant(u + k * step)) for k in (0, 1))
    graphs = [magnifier.forward(x), pt.log((after - x) / step), magnifier.log_jac_det(u)]
    back, log_slope, log_jacobian = (graph.eval(**UNCOMPILED) for graph in graphs)
    np.testing.assert_allclose(back, u)
    np.testing.assert_allclose(log_slope, log_jacobian, atol=1e-5)


@pytest.mark.parametrize("indicator", [True, False])
@each([TTest(Y, alternative="less"), ProportionTest(9, 12, 0.7, (2, 3), alternative="greater")])
def test_pymc_starts_a_one_sided_test_inside_its_slab(test, indicator):
    point = test.to_pymc(indicator).initial_point()
    assert np.isfinite(np.hstack(list(point.values()))).all()


@pytest.mark.parametrize("origin", [0, 1e15])
def test_each_side_forms_the_same_statistics(origin):
    a, b, c = origin + np.random.default_rng(1).integers(99, size=(3, 12))
    tests = TTest(a, null=origin + 40), TTest(a, b[:7], null=3), TTest(a, b, paired=True)
    for test in *tests, TTest(a, b[:1], equal_variance=True), CorrelationTest(a, b, given=c):
        for name, value in test.observed.items():
            assert getattr(test._likelihood(), name) == pytest.approx(value, rel=1e-12)


def test_the_model_reads_as_it_is_written_down():
    lines = [" ".join(line.split()) for line in TTest(Y).to_pymc().str_repr().splitlines()]
    assert {"is_null ~ Bernoulli(0.5)", "delta_h1 ~ Cauchy(0, 0.707)"} <= set(lines)
    assert lines[-1].startswith("t ~ NoncentralT(4, ")


def prior_draws(test, indicator=True):
    options = {"random_seed": 1, "return_inferencedata": False, "compile_kwargs": UNCOMPILED}
    return pm.sample_prior_predictive(600, model=test.to_pymc(indicator), **options)


@pytest.mark.parametrize("indicator", [True, False])
def test_prior_draws_are_those_of_the_spike_and_slab(indicator):
    draws = prior_draws(TESTS[0], indicator)
    is_null, mu = draws["is_null"] == 1, draws["mu"]
    assert (is_null == (mu == 0.2)).all()
    # Three tests: a false alarm about 3 times in 10,000.
    assert stats.binomtest(is_null.sum(), is_null.size, 0.3).pvalue > 1e-4
    assert stats.kstest(mu[~is_null], stats.norm(0.2, 100).cdf).pvalue > 1e-4
    assert stats.kstest((draws["y"] - mu[:, None]).ravel(), stats.norm(0, 1.3).cdf).pvalue > 1e-4
    # A pseudo-prior that leaked into the slab would narrow it like this.
    assert stats.kstest(mu[~is_null] * 0.5, stats.norm(0.2, 100).cdf).pvalue < 1e-4


def test_prior_draws_of_t_follow_the_cut_slab():
    test = TTest.from_statistic(1, 5, scale=0.5, slab_df=np.inf, null_interval=(-0.5, 0.5))
    draws, inside = prior_draws(test), stats.truncnorm(-1, 1, scale=0.5)
    is_null, delta = draws["is_null"] == 1, draws["delta"]
    outside = stats.truncnorm(1, np.inf, scale=0.5)
    levels = stats.nct.cdf(draws["t"], 4, delta * np.sqrt(5))
    assert stats.kstest(delta[is_null], inside.cdf).pvalue > 1e-4
    assert stats.kstest(abs(delta[~is_null]), outside.cdf).pvalue > 1e-4
    assert stats.kstest(levels, "uniform").pvalue > 1e-4


def test_draws_of_r_are_those_of_bivariate_normal_samples():
    test = CorrelationTest.from_statistic(0.1, 4, null=0.7, prior_null=1 - 1e-12)
    pairs = np.random.default_rng(1).multivariate_normal([0, 0], [[1, 0.7], [0.7, 1]], (20_000, 4))
    simulated = stats.pearsonr(pairs[..., 0], pairs[..., 1], axis=1).statistic
    assert stats.ks_2samp(prior_draws(test)["r"], simulated).pvalue > 1e-4


def test_the_evidence_of_r_is_a_density():
    test = CorrelationTest.from_statistic(0.1, 6, eta=2, null=0.5)
    density = np.vectorize(lambda r: np.exp(test.with_observed({"r": r}).exact().log_evidence))
    assert integrate.fixed_quad(density, -1, 1, n=60)[0] == pytest.approx(1, abs=1e-6)


# NUTS alone visits this rare H0 in long stretches: one run of 1000 in twelve has too few of them.
@pytest.mark.parametrize(("indicator", "draws"), [(False, 4000), (True, 1000)])
@pytest.mark.slow
def test_pymc_samples_two_groups_cleanly(indicator, draws):
    cars = pd.read_csv(Path(__file__).parents[2] / "notebooks/data/mtcars.csv")
    samples = cars.mpg[cars.am == 1], cars.mpg[cars.am == 0]
    test = TTest(*samples)
    options = {"chains": 4, "cores": 1, "random_seed": 1, "quiet": True}
    idata = pm.sample(draws, model=test.to_pymc(indicator), **options)
    result = validate(test, idata=idata, seed=1)
    assert result.verdict == "agrees", result.problems  # as it never does after a divergence
    assert validate(TTest(*samples, prior_null=0.8), idata=idata, seed=1).verdict == "disagrees"


def test_only_slab_variables_take_slice_steps_and_the_settings_of_nuts_are_accepted():
    with NormalMeanTest(Y, noise_sd=1, slab_sd=2).to_pymc() as model:
        pm.Normal("added")
    chosen = assign_step_methods(model.copy())[1]
    names = {step.__name__: [x.name for x in variables] for step, variables in chosen.items()}
    assert (names["SlabSlice"], names["NUTS"]) == (["mu_h1"], ["added"])
    options = {"tune": 5, "chains": 1, "quiet": True, "compute_convergence_checks": False}
    with NormalMeanTest(Y, noise_sd=1, slab_sd=2).to_pymc():
        idata = pm.sample(5, target_accept=0.95, compile_kwargs=UNCOMPILED, **options)
    assert "nstep_out" in idata.sample_stats


@each([TWO_SAMPLES[0], ProportionTest(9, 12, alternative="greater"), CorrelationTest(Y, Y**3)])
def test_the_evidence_of_the_textbook_model(test):
    found = evidence(test.to_pymc(), seed=1)
    assert found.reliable
    # Three estimates: a false alarm about twice in 10,000.
    assert abs(found.log_evidence - test.exact().log_evidence) < 4 * found.standard_error < 0.1


def test_the_samplers_mix_under_a_very_wide_slab():
    test = NormalMeanTest(Y + 1.5, noise_sd=1, slab_sd=1e6)
    assert 0.3 < test.exact().prob_null < 0.8
    result = validate(test, seed=1)
    idata, model = result.idata, test.to_pymc()
    assert not idata.sample_stats.diverging.any()
    assert result.verdict == "agrees"
    wrong = NormalMeanTest(Y + 1.5, noise_sd=1, slab_sd=2e6)
    assert validate(wrong, idata=idata, seed=1).verdict == "disagrees"

    # Replicates follow each draw's own hypothesis, not the prior odds.
    options = {"return_inferencedata": False, "progressbar": False, "compile_kwargs": UNCOMPILED}
    y = pm.sample_posterior_predictive(idata, model=model, random_seed=1, **options)["y"]
    noise = y - idata.posterior["mu"].values[..., None]
    assert stats.kstest(noise.ravel(), "norm").pvalue > 1e-4


@pytest.mark.parametrize(
    "test",
    [
        NormalMeanTest(Y, noise_sd=1, slab_sd=2),
        NormalMeanTest(Y, noise_sd=1, slab_sd=100),
        NormalMeanTest(Y + 16, noise_sd=1, slab_sd=1e6),
        NormalMeanTest(Y, noise_sd=1, slab_sd=2, null_interval=(-0.5, 0.5)),
    ],
    ids=["narrow", "wide", "P(H0) of 1e-302", "interval"],
)
def test_the_samplers_agree(test):
    result = validate(test, seed=1)
    assert result.verdict == "agrees", result
    assert not result.idata.sample_stats.diverging.any()


def test_the_rounding_of_log_factorials_is_no_disagreement():
    class Shifted(ProportionTest):
        def to_pymc(self):
            with super().to_pymc() as model:
                pm.Potential("slip", pt.constant(0.1))
            return model

    for family, refuted in (ProportionTest, False), (Shifted, True):
        model, rng = BuiltModel(family(5 * 10**11 + 10**6, 10**12)), np.random.default_rng(1)
        runs = SamplerRuns(model, rng, nuts=True, smc=False, test=True)
        assert (Validation.judge(runs.densities.rows).verdict == "disagrees") == refuted


@each(
    [
        TTest.from_statistic(5.5, 30, scale=1e4),
        TESTS[4],
        TWO_SAMPLES[0],
        ContingencyTest([[0, 5, 1], [3, 2, 2]], "none"),
        TwoProportionTest(2, 9, 6, 11, alternative="less"),
    ]
)
def test_the_gradient_that_nuts_uses_is_the_slope_of_the_density(test):
    model, step = test.sampling_form().model, 1e-5
    # The samplers rewrite the graph before they differentiate it.
    log_density = rewrite_pregrad(model.logp())
    gradient = pt.grad(log_density, model.value_vars[0])
    batched = BatchedModel(model).function([log_density, gradient])
    dim = BatchedModel(model).dim
    points = (
        np.linspace(0.4, 1.1, dim) + step * np.r_[np.zeros((1, dim)), np.eye(dim), -np.eye(dim)]
    )
    values, slopes = batched(len(points), points)
    assert slopes[0] == pytest.approx((values[1:-dim] - values[-dim:]) / (2 * step), abs=1e-6)


def test_the_model_draws_the_statistics_of_normal_samples():
    model = pm.do(TWO_SAMPLES[0].to_pymc(), {"delta": 0.8, "log_sd_ratio": np.log(3)})
    ratio, t = pm.draw([model.sample_log_sd_ratio, model.t], 1500, random_seed=1, **UNCOMPILED)
    rng = np.random.default_rng(1)
    y, other = rng.normal(0.8 * np.sqrt(5), 3, (7, 20_000)), rng.normal(0, 1, (12, 20_000))
    # Two tests: a false alarm about twice in 10,000.
    assert stats.ks_2samp(t, stats.ttest_ind(y, other).statistic).pvalue > 1e-4
    assert stats.ks_2samp(ratio, np.log(y.std(0, ddof=1) / other.std(0, ddof=1))).pvalue > 1e-4
    assert stats.ks_2samp(t, stats.ttest_ind(y, 3 * other).statistic).pvalue < 1e-4


@pytest.mark.slow
def test_the_samplers_agree_when_a_large_effect_is_tied_to_the_ratio():
    result = validate(TTest.from_summary(12, 2, 6, 0, 1, 40), seed=1)
    assert result.verdict == "agrees", result


def test_the_compiled_t_density_ends_at_every_effect_size():
    # An effect of sinh(z), under a Cauchy slab: its square overflows near z = 355.
    maps = np.array([[[0, 1, 0, 1, -np.inf, np.inf, 0, 0, 0, 1, 1, 0, 0]]])
    arguments = np.linspace(-800, 800, 16_001)[:, None], np.array([STUDENT, 2.0, 15, 16]), maps
    work = Thread(target=by_case, args=arguments, daemon=True)  # compiled code takes no signal
    by_case(arguments[0][:1], *arguments[1:])
    work.start()
    work.join(60)
    assert not work.is_alive()

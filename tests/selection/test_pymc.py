import itertools

import numpy as np
import pymc as pm
import pytensor
import pytest
from scipy import integrate, stats

from exactbayes.inference import evidence, validate
from exactbayes.models import (
    BetaBinomial,
    GPrior,
    JZSPrior,
    NormalInverseGamma,
    SpikeSlabRegression,
)
from tests.densities import assert_form_has_the_textbook_density
from tests.selection.cases import FORMULA, MTCARS, SLABS, simulated

_CHANCES = [0.3, 1, 0.5, 0.8]
_X, _Y = simulated(9, 3, seed=3)
_TWINS = _X.assign(x2=5 - 3 * _X["x1"], constant=2.0)
MODELS = {
    **{
        name: SpikeSlabRegression.from_formula(FORMULA, MTCARS, prior, _CHANCES)
        for name, prior in SLABS.items()
        if name not in ("g", "diagonal")
    },
    "twins": SpikeSlabRegression(_TWINS, _Y),
    "twins-g": SpikeSlabRegression(_TWINS, _Y, GPrior()),
    "dummies": SpikeSlabRegression(_X.assign(one=_X["x0"] > 0, x0=_X["x0"] <= 0), _Y, GPrior()),
    "no-intercept": SpikeSlabRegression(_X.iloc[:, 1:], _Y, JZSPrior()),
    "vague": SpikeSlabRegression(_X * [1, 1e4, 1, 1e-3], _Y, NormalInverseGamma(0, 1e-6, 1, 1)),
}
every_model = pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)


@pytest.fixture
def uncompiled():
    with pytensor.config.change_flags(mode="FAST_COMPILE"):
        yield


def in_own_units(pymc_model):
    return pm.model.transform.conditioning.remove_value_transforms(pymc_model)


def subset_log_joint(model, included, prior):
    """Return log p(subset, y), and the posterior given the subset."""
    exact = SpikeSlabRegression(model.design, model.y, prior, included).exact()
    log_prior = stats.bernoulli.logpmf(included, model.subsets.inclusion).sum()
    return log_prior + exact.log_evidence, exact


def restored(model, size, seed):
    """Return draws from the posterior given arbitrary subsets and scales."""
    form, rng = model.sampling_form(), np.random.default_rng(seed)
    count = len(form.model["flips"].get_value())
    free = {rv.name: rng.uniform(0.3, 0.6, size) for rv in form.model.free_RVs}
    free["bits"] = np.vstack(
        [np.arange(count) < len(model.subsets.terms), rng.integers(2, size=(size - 1, count))]
    )
    return free, form.conditional_draws(free, rng).draws


def integrate_gaussian(log_density, x):
    """Integrate the exponential of a quadratic, for which finite differences are exact."""
    steps, middle = np.eye(len(x)), log_density(x)
    up, down = (np.array([log_density(x + sign * step) for step in steps]) for sign in (1, -1))
    curvature = np.diag(2 * middle - up - down)
    for i, j in itertools.combinations(range(len(x)), 2):
        both = log_density(x + steps[i] + steps[j])
        curvature[i, j] = curvature[j, i] = up[i] + up[j] - middle - both
    slope = (up - down) / 2
    rise = slope @ np.linalg.solve(curvature, slope)
    return middle + (rise - np.linalg.slogdet(curvature / (2 * np.pi))[1]) / 2


@every_model
@pytest.mark.usefixtures("uncompiled")
def test_log_joint_minus_exact_log_posterior_is_the_log_evidence(model):
    pymc_model = in_own_units(model.to_pymc())
    logp, beta = pymc_model.compile_logp(), pymc_model.replace_rvs_by_values([pymc_model["beta"]])
    beta = pymc_model.compile_fn(beta[0], inputs=pymc_model.value_vars, on_unused_input="ignore")
    draws = restored(model, 2, seed=1)[1]
    assert set(draws) == {x.name for x in pymc_model.free_RVs + pymc_model.deterministics}
    for k in range(2):
        point = {rv.name: draws[rv.name][k] for rv in pymc_model.free_RVs}
        np.testing.assert_allclose(beta(point), draws["beta"][k], rtol=1e-7, atol=1e-10)
        names = [name for name in ("slab", "unseen", "level") if name in point]
        cuts = np.cumsum([point[name].size for name in names])[:-1]

        def given_scales(x, point=point, names=names, cuts=cuts):
            parts = zip(names, np.split(x, cuts), strict=True)
            return logp(point | {name: part.reshape(point[name].shape) for name, part in parts})

        found = integrate_gaussian(given_scales, np.hstack([point[name] for name in names]))
        prior = GPrior(point["g"]) if "g" in point else model.prior
        expected, exact = subset_log_joint(model, point["included"], prior)
        if "g" in point:
            expected += stats.invgamma.logpdf(
                point["g"], 0.5, scale=len(model.y) * model.prior.scale**2 / 2
            )
        if "sigma" in draws:
            sigma = draws["sigma"][k]
            expected += np.log(
                exact.marginals["sigma"].pdf(sigma) / (2 * sigma if "sigma2" in point else 1)
            )
        assert found == pytest.approx(expected, abs=1e-5)


@every_model
@pytest.mark.usefixtures("uncompiled")
def test_the_sampling_form_has_the_density_of_the_subsets(model):
    form = model.sampling_form().model
    logp, scales = form.compile_logp(), [value.name for value in form.continuous_value_vars]
    free, draws = restored(model, 2, seed=2)
    spare_bits = free["bits"].shape[1] - model.subsets.free.sum()
    grid = np.arange(-5, 40, 0.4) if isinstance(model.prior, JZSPrior) else np.arange(-3, 2.5, 0.07)
    for bits, included in zip(free["bits"], draws["included"], strict=True):
        expected = subset_log_joint(model, included, model.prior)[0] - spare_bits * np.log(2)
        if scales:
            values = [logp({"bits": bits, scales[0]: x}) - expected for x in grid]
            assert integrate.trapezoid(np.exp(values), grid) == pytest.approx(1, abs=1e-7)
        else:
            assert logp({"bits": bits}) == pytest.approx(expected, abs=1e-7)


_CROSSED = "mpg ~ wt * hp * qsec + drat + I(drat^2) + am"
OTHERS = {
    "rate": SpikeSlabRegression.from_formula(FORMULA, MTCARS, None, BetaBinomial(0.7, 2)),
    "crossed": SpikeSlabRegression.from_formula(_CROSSED, MTCARS, None, BetaBinomial(0.7, 2)),
    "dates": SpikeSlabRegression(_X.add([0, 1.7e9, 0, 1e6]), _Y + 1e6),
    "dates-g": SpikeSlabRegression(_X.add([0, 1.7e9, 0, 1e6]), _Y + 1e6, GPrior()),
    "wide": SpikeSlabRegression(*simulated(5, 8, seed=1)),
}


@pytest.mark.parametrize("model", (MODELS | OTHERS).values(), ids=MODELS | OTHERS)
def test_the_sampling_form_has_the_textbook_density(model):
    assert_form_has_the_textbook_density(model)
    sampled = {"included", "g"} | (
        {"sigma"} if "sigma2" not in model.to_pymc().named_vars else set()
    )
    assert set(model.sampling_form().by_algebra) == set(restored(model, 2, seed=1)[1]) - sampled


def test_smc_finds_the_evidence_under_a_beta_binomial_prior():
    model = SpikeSlabRegression.from_formula(
        FORMULA, MTCARS, None, BetaBinomial(0.7, 2), forced="hp"
    )
    found = evidence(model, seed=1)
    allowed = stats.norm.isf(1e-4 / 2) * found.standard_error  # one false alarm in 10,000
    assert allowed < 0.05
    assert found.log_evidence == pytest.approx(model.exact().log_evidence, abs=allowed)


@pytest.mark.usefixtures("uncompiled")
def test_the_prior_predictive_is_a_spike_and_a_slab():
    model, size = MODELS["known"], 1000
    pymc_model = model.to_pymc()
    included, beta = pm.draw([pymc_model["included"], pymc_model["beta"]], size, random_seed=1)
    is_in = model.subsets.columns_of(included)
    assert ((beta != 0) == is_in).all()
    for j, column in enumerate(beta.T):  # 1 false alarm in 1000 over the six
        slab = stats.norm(model.prior.mean[j], model.prior.sd[j])
        assert stats.kstest(column[is_in[:, j]], slab.cdf).pvalue > 1e-3 / 6


@pytest.mark.slow
def test_validate_agrees_on_correlated_predictors_and_catches_another_prior():
    X = MTCARS.drop(columns=["mpg", "model"]).assign(Intercept=1)
    result = validate(SpikeSlabRegression(X, MTCARS["mpg"], GPrior(), BetaBinomial()), seed=1)
    assert result.verdict == "agrees", result
    other = SpikeSlabRegression(X, MTCARS["mpg"], GPrior(), prior_inclusion=0.5)
    assert validate(other, idata=result.idata, seed=1).verdict == "disagrees"


@pytest.mark.slow
def test_plain_pm_sample_recovers_the_posterior():
    model = SpikeSlabRegression.from_formula("mpg ~ wt + disp + cyl + hp", MTCARS)
    # The slowest indicator gains about one effective draw in twenty, and the verdict needs 400.
    idata = pm.sample(
        7000, tune=300, chains=2, cores=1, model=model.to_pymc(), random_seed=1, progressbar=False
    )
    result = validate(model, idata=idata, seed=1)
    assert result.verdict == "agrees", result

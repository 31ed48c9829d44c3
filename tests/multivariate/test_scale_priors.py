import numpy as np
import pymc as pm
import pytest
from scipy import stats

from exactbayes.models.priors import scale as priors

TWINS = [
    (priors.HalfNormal(1.7), stats.halfnorm(scale=1.7)),
    (priors.HalfCauchy(0.3), stats.halfcauchy(scale=0.3)),
    (priors.Exponential(2.5), stats.expon(scale=0.4)),
    (priors.Gamma(0.7, 4), stats.gamma(0.7, scale=0.25)),
    (priors.InverseGamma(3.2, 5), stats.invgamma(3.2, scale=5)),
    (priors.LogNormal(-1, 0.6), stats.lognorm(0.6, scale=np.exp(-1))),
]
LEVELS = np.array([1e-6, 0.1, 0.5, 0.999])
each_prior = pytest.mark.parametrize(("prior", "twin"), TWINS, ids=[str(p) for p, _ in TWINS])


@each_prior
@pytest.mark.parametrize("factor", [1, 1e-9, 1e9])
def test_matches_scipy_in_any_units(prior, twin, factor):
    x, scaled = twin.ppf(LEVELS), prior.scaled(factor)
    assert scaled.ppf(LEVELS) == pytest.approx(factor * x, rel=1e-8, abs=0)
    assert scaled.logpdf(factor * x) == pytest.approx(twin.logpdf(x) - np.log(factor), abs=1e-10)
    assert (scaled.logpdf([-1, 0, np.inf]) == -np.inf).all()


@each_prior
@pytest.mark.parametrize("as_data", [False, True])
def test_pymc_states_the_same_density(prior, twin, as_data):
    with pm.Model() as model:
        variable = prior.to_pymc("sd", as_data=as_data)
    assert pm.logp(variable, 0.8).eval(mode="FAST_COMPILE") == pytest.approx(twin.logpdf(0.8))
    assert bool(model.data_vars) == as_data


def test_bad_settings_are_named():
    with pytest.raises(ValueError, match="rate of Gamma must be positive"):
        priors.Gamma(2, 0)
    with pytest.raises(ValueError, match="mu of LogNormal must be a finite number"):
        priors.LogNormal(np.nan, 1)

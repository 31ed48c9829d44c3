"""PyMC models with known evidence, chosen to hurt.

Each case writes its model inside a ``pm.Model`` context and returns the true log evidence, found
with SciPy by algebra or by quadrature in one or two dimensions. The data are fixed.
"""

import itertools
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import stats
from scipy.special import betaln, gammaln, logsumexp, multigammaln


class Case(NamedTuple):
    """A model, its true log evidence, and the options that `evidence` needs for it."""

    model: pm.Model
    truth: float
    options: dict[str, str]


DATA_SEED = 20
SUITE: dict[str, Callable[[], Case]] = {}


def case(name, **options):
    """Register a function of a generator that states a model and returns its log evidence."""

    def register(state):
        def build():
            with pm.Model() as model:
                truth = state(np.random.default_rng(DATA_SEED))
            return Case(model, float(truth), options)

        SUITE[name] = build
        return state

    return register


def log_quadrature(log_density, *grids):
    """Integrate a smooth density that vanishes at the ends of these even grids."""
    cell = sum(np.log(grid[1] - grid[0]) for grid in grids)
    return logsumexp(log_density(*np.meshgrid(*grids, indexing="ij", sparse=True))) + cell


def normal_mean_evidence(y, prior_sd, noise_sd, prior_mean=0.0):
    """Of y[i] ~ N(mu, noise_sd²) with a normal prior on mu."""
    if not len(y):
        return 0.0
    mean_sd = noise_sd / np.sqrt(len(y))
    scatter = stats.norm.logpdf(y, y.mean(), noise_sd).sum() - stats.norm.logpdf(0, 0, mean_sd)
    return scatter + stats.norm.logpdf(y.mean(), prior_mean, np.hypot(prior_sd, mean_sd))


def regression_data(rng, n_coefficients, column_scale=1.0, n=1000):
    """Columns with correlation 0.5, and a response with unit noise."""
    X = np.sqrt(0.5) * (rng.normal(size=(n, n_coefficients)) + rng.normal(size=(n, 1)))
    return X * column_scale, X @ rng.normal(size=n_coefficients) + rng.normal(size=n)


def conjugate_regression(X, y):
    """s2 ~ InverseGamma(2, 2), beta ~ N(0, 100 s2)."""
    n, p = X.shape
    s2 = pm.InverseGamma("s2", 2, 2)
    beta = pm.Normal("beta", 0, 10 * pt.sqrt(s2), shape=p)
    pm.Normal("y", X @ beta, pt.sqrt(s2), observed=y)
    augmented = np.block([[X, y[:, None]], [np.eye(p) / 10, np.zeros((p, 1))]])
    diagonal = np.abs(np.linalg.qr(augmented, mode="r").diagonal())
    shape, scale = 2 + n / 2, 2 + diagonal[-1] ** 2 / 2
    noise = 2 * np.log(2) - gammaln(2) + gammaln(shape) - shape * np.log(scale)
    return noise - n / 2 * np.log(2 * np.pi) - np.log(10 * diagonal[:-1]).sum()


REGRESSIONS = {
    "regression, 10 coefficients": (10, 1.0),
    "regression, 30 coefficients": (30, 1.0),
    "regression, 5 columns of scale 1e4": (5, 1e4),
}
for _name, _design in (REGRESSIONS | {"regression, 50 parameters": (49, 1.0)}).items():
    case(_name)(lambda rng, design=_design: conjugate_regression(*regression_data(rng, *design)))


@case("100 parameters, hierarchical")
def hierarchical(rng, n_groups=98, noise_sd=0.5):
    y = rng.normal(1, np.hypot(1, noise_sd), n_groups)
    return _centred_groups(
        y, np.full(n_groups, noise_sd), stats.halfnorm(0, 2), pm.HalfNormal("tau", 2)
    )


@case("centred funnel (eight schools)")
def eight_schools(rng):
    y, noise_sd = np.array([[28.0, 8, -3, 7, -1, 1, 18, 12], [15, 10, 16, 11, 9, 11, 10, 18]])
    return _centred_groups(y, noise_sd, stats.halfcauchy(0, 5), pm.HalfCauchy("tau", 5))


def _centred_groups(y, noise_sd, tau_prior, tau):
    theta = pm.Normal("theta", pm.Normal("mu", 0, 5), tau, shape=len(y))
    pm.Normal("y", theta, noise_sd, observed=y)

    def log_joint(log_tau, mu):
        sd = np.hypot(np.exp(log_tau)[..., None], noise_sd)
        prior = tau_prior.logpdf(np.exp(log_tau)) + log_tau + stats.norm.logpdf(mu, 0, 5)
        return prior + stats.norm.logpdf(y, mu[..., None], sd).sum(axis=-1)

    means = np.linspace(-1, 3, 100) if len(y) > 30 else np.linspace(-30, 30, 100)
    return log_quadrature(log_joint, np.linspace(-16, 8, 400), means)


@case("more coefficients than rows")
def wide_regression(rng):
    X = rng.normal(size=(6, 12))
    y = 3 * X[:, 0] + rng.normal(size=6)
    pm.Normal("y", X @ pm.Normal("beta", 0, 0.5, shape=12), pm.HalfNormal("sigma", 3), observed=y)
    variances, axes = np.linalg.eigh(X @ X.T / 4)

    def log_joint(log_sigma):
        sd = np.sqrt(variances + np.exp(2 * log_sigma[:, None]))
        prior = stats.halfnorm.logpdf(np.exp(log_sigma), 0, 3) + log_sigma
        return prior + stats.norm.logpdf(y @ axes, 0, sd).sum(axis=1)

    return log_quadrature(log_joint, np.linspace(-20, 4, 500))


@case("50 skewed rates")
def poisson_rates(rng):
    y = rng.poisson(rng.gamma(1.0, 2.0, 50))
    pm.Poisson("y", pm.Gamma("rate", 1.0, 0.5, shape=50), observed=y)
    return stats.nbinom.logpmf(y, 1.0, 0.5 / 1.5).sum()


@case("separated modes, unequal weight and shape")
def separated_modes(rng):
    means = np.array([[-8.0, -8, 6, 0], [8, 7, -5, 3], [0, 9, 9, -9]])
    shapes = [np.eye(4), 0.09 * np.eye(4), 0.5 * (0.1 * np.eye(4) + 0.9)]
    log_weights = np.log([0.2, 0.5, 0.3])
    x = pm.Normal("x", 0, 8, shape=4)
    parts = [pm.logp(pm.MvNormal.dist(m, c), x) for m, c in zip(means, shapes, strict=True)]
    pm.Potential("likelihood", pt.logsumexp(pt.stack(parts) + log_weights))
    normal = stats.multivariate_normal
    masses = [normal(cov=c + 64 * np.eye(4)).logpdf(m) for m, c in zip(means, shapes, strict=True)]
    return logsumexp(log_weights + masses)


def _mixture_data(rng):
    return np.repeat([-5.0, 0, 6], [2, 3, 3]) + 0.5 * rng.normal(size=8)


def _mixture_evidence(y):
    """Sum over every assignment of the observations to three components."""
    subsets = np.array(list(itertools.product([False, True], repeat=len(y))))
    of_subset = np.array(
        [normal_mean_evidence(y[s], 6, 0.5) + gammaln(1 + s.sum()) for s in subsets]
    )
    labels = np.array(list(itertools.product(range(3), repeat=len(y))))
    bits = 2 ** np.arange(len(y))[::-1]
    terms = sum(of_subset[(labels == k) @ bits] for k in range(3))
    return logsumexp(terms) + gammaln(3) - gammaln(3 + len(y))


@case("label-switching mixture")
def label_switching(rng):
    y = _mixture_data(rng)
    weights, means = pm.Dirichlet("w", np.ones(3)), pm.Normal("mu", 0, 6, shape=3)
    pm.NormalMixture("y", weights, means, 0.5, observed=y)
    return _mixture_evidence(y)


@case("mixture with discrete indicators")
def indicators(rng):
    y = _mixture_data(rng)
    z = pm.Categorical("z", pm.Dirichlet("w", np.ones(3)), shape=len(y))
    pm.Normal("y", pm.Normal("mu", 0, 6, shape=3)[z], 0.5, observed=y)
    return _mixture_evidence(y)


@case("ordered means")
def ordered(rng):
    y = _mixture_data(rng)
    means = pm.Normal(
        "mu", 0, 6, shape=3, transform=pm.distributions.transforms.ordered, initval=[-1, 0, 1]
    )
    pm.NormalMixture("y", pm.Dirichlet("w", np.ones(3)), means, 0.5, observed=y)
    return _mixture_evidence(y)  # ordering an exchangeable prior leaves the evidence as it is


@case("curved ridge")
def ridge(rng):
    a, b = pm.Normal("a", 0, 2), pm.Normal("b", 0, 2)
    pm.Normal("y", a + b**2, 0.03, observed=2.0)

    def log_joint(b):
        return stats.norm.logpdf(b, 0, 2) + stats.norm.logpdf(2, b**2, np.hypot(2, 0.03))

    return log_quadrature(log_joint, np.linspace(-8, 8, 400))


@case("heavy tails")
def heavy_tails(rng):
    y = np.array([0.0, 1, -2, 4, 10, -25])
    pm.Cauchy("y", pm.Cauchy("x", 0, 1, shape=6), 2, observed=y)
    return stats.cauchy.logpdf(y, 0, 3).sum()


@case("horseshoe")
def horseshoe(rng):
    y = np.array([0, 0.3, -0.5, 5, 0.1, -4, 1, 0])
    pm.Normal("y", pm.Normal("beta", 0, pm.HalfCauchy("scale", 1, shape=8)), 1, observed=y)

    def log_joint(log_scale, value):
        prior = stats.halfcauchy.logpdf(np.exp(log_scale)) + log_scale
        return prior + stats.norm.logpdf(value, 0, np.hypot(1, np.exp(log_scale)))

    grid = np.linspace(-20, 20, 400)
    return sum(log_quadrature(partial(log_joint, value=value), grid) for value in y)


@case("simplex")
def simplex(rng):
    counts, alpha = np.array([40, 0, 3, 0, 12, 1, 0, 7]), np.full(8, 0.5)
    pm.Multinomial("y", counts.sum(), pm.Dirichlet("p", alpha), observed=counts)
    return stats.dirichlet_multinomial.logpmf(counts, alpha, counts.sum())


@case("truncated prior")
def truncated(rng):
    y = rng.normal(0.7, 1, 20)
    pm.Normal("y", pm.Truncated("mu", pm.Normal.dist(0, 2), lower=1, upper=4), 1, observed=y)
    return _cut_normal_evidence(y, 2, 1, 4)


def _cut_normal_evidence(y, prior_sd, lower, upper):
    variance = 1 / (len(y) + prior_sd**-2)
    after = np.diff(stats.norm.cdf([lower, upper], variance * y.sum(), np.sqrt(variance)))[0]
    before = np.diff(stats.norm.cdf([lower, upper], 0, prior_sd))[0]
    return normal_mean_evidence(y, prior_sd, 1) + np.log(after / before)


@case("Potential that cuts the prior", potentials="prior")
def cut_by_potential(rng):
    y, mu = rng.normal(0.7, 1, 20), pm.Normal("mu", 0, 2)
    pm.Potential("above_one", pt.switch(mu > 1, 0, -np.inf))
    pm.Normal("y", mu, 1, observed=y)
    return _cut_normal_evidence(y, 2, 1, np.inf)


@case("likelihood zero on 99.98% of the prior")
def mostly_zero(rng):
    y = rng.uniform(-0.5, 0.5, (5, 2)) + np.array([2.0, -1])
    centre = pm.Normal("centre", 0, 3, shape=2)
    pm.Uniform("y", centre - 0.5, centre + 0.5, observed=y)
    ends = stats.norm.cdf([y.max(axis=0) - 0.5, y.min(axis=0) + 0.5], 0, 3)
    return np.log(ends[1] - ends[0]).sum()


@case("parameters near 1e-8")
def tiny(rng):
    y = rng.normal(2e-8, 1e-8, (30, 3))
    pm.Normal("y", pm.Normal("mu", 0, 5e-8, shape=3), 1e-8, observed=y)
    return sum(normal_mean_evidence(column, 5e-8, 1e-8) for column in y.T)


@case("priors as wide as 1e7")
def wide(rng):
    y = rng.normal(3, 1, (20, 3))
    pm.Normal("y", pm.Normal("mu", 0, 1e7, shape=3), 1, observed=y)
    return sum(normal_mean_evidence(column, 1e7, 1) for column in y.T)


@case("initval")
def with_initval(rng):
    pm.Binomial("y", 40, pm.Beta("p", 2, 3, initval=0.9), observed=31)
    return np.log(stats.binom.pmf(31, 40, 0.5) * 2.0**40) + betaln(33, 12) - betaln(2, 3)


def _wishart_data(rng, k=3, n=30, nu=5):
    """Return rows, and their evidence if the precision is Wishart(nu, I) and the mean zero."""
    y = rng.normal(size=(n, k)) @ (np.eye(k) + 0.6)
    log_determinant = np.linalg.slogdet(np.eye(k) + y.T @ y)[1]
    gammas = multigammaln((nu + n) / 2, k) - multigammaln(nu / 2, k)
    return y, gammas - n * k / 2 * np.log(np.pi) - (nu + n) / 2 * log_determinant


@case("Wishart precision")
def wishart(rng):
    y, truth = _wishart_data(rng)
    pm.MvNormal("y", np.zeros(3), tau=pm.Wishart("precision", nu=5, V=np.eye(3)), observed=y)
    return truth


@case("LKJ covariance")
def lkj(rng):
    y = rng.normal(size=(25, 2)) @ np.array([[1, 0.8], [0, 0.6]])
    chol, _, _ = pm.LKJCholeskyCov("chol", n=2, eta=2, sd_dist=pm.Exponential.dist(1.0))
    pm.MvNormal("y", np.zeros(2), chol=chol, observed=y)
    (sxx, sxy), (_, syy) = y.T @ y

    def log_joint(log_a, log_b, z):
        a, b, r = np.exp(log_a), np.exp(log_b), np.tanh(z)
        prior = log_a - a + log_b - b + np.log(0.75 * (1 - r**2) ** 2)
        quadratic = (sxx / a**2 - 2 * r * sxy / (a * b) + syy / b**2) / (1 - r**2)
        return prior - len(y) * np.log(2 * np.pi * a * b * np.sqrt(1 - r**2)) - quadratic / 2

    return log_quadrature(log_joint, *[np.linspace(-1.5, 2, 70)] * 2, np.linspace(-1, 3.5, 70))


@case("Gaussian process")
def gaussian_process(rng):
    x = np.sort(rng.uniform(0, 10, 40))
    y = np.sin(x) + 0.3 * rng.normal(size=40)
    scale, noise = pm.LogNormal("length_scale", 0, 1), pm.LogNormal("noise", -1, 1)
    gp = pm.gp.Marginal(cov_func=pm.gp.cov.ExpQuad(1, scale))
    gp.marginal_likelihood("y", x[:, None], y, sigma=noise, jitter=0.0)

    def log_joint(log_scale, log_noise):
        kernels = np.exp(-0.5 * (np.subtract.outer(x, x) / np.exp(log_scale[..., None])) ** 2)
        values, vectors = np.linalg.eigh(kernels)
        sd = np.sqrt(values[:, None] + np.exp(2 * log_noise[..., None]))
        prior = stats.norm.logpdf(log_scale) + stats.norm.logpdf(log_noise, -1)
        return prior + stats.norm.logpdf((y @ vectors)[:, None], 0, sd).sum(axis=-1)

    return log_quadrature(log_joint, np.linspace(-4, 4, 160), np.linspace(-3, 1, 80))


@case("logistic regression")
def logistic(rng):
    x = rng.normal(size=100)
    y = rng.random(100) < stats.logistic.cdf(0.5 + 2 * x)
    pm.Bernoulli("y", logit_p=pm.Normal("a", 0, 5) + pm.Normal("b", 0, 5) * x, observed=y)

    def log_joint(a, b):
        margins = (a[..., None] + b[..., None] * x) * np.where(y, 1, -1)
        prior = stats.norm.logpdf(a, 0, 5) + stats.norm.logpdf(b, 0, 5)
        return prior + stats.logistic.logcdf(margins).sum(axis=-1)

    return log_quadrature(log_joint, np.linspace(-3, 4, 80), np.linspace(-2, 8, 80))

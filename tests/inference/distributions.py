"""Every PyMC distribution that can be drawn from, with parameters that depend on a variable."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import stats

from exactbayes.inference.graph.function import BatchedFunction

SETTINGS = 0.3, 0.7  # of the variable; the points of a batch alternate between them
RING = np.roll(np.eye(4, dtype=int), 1, axis=0) + np.roll(np.eye(4, dtype=int), -1, axis=0)
GRID = np.linspace(0, 1, 20)


def weights(a):
    return pt.stack([a / 2, a / 2, 1 - a])


def covariance(a, n=3):
    return np.eye(n) + a


def normal(a, **options):
    return pm.Normal.dist(3 * a, 1, **options)


def centred_draws(mu, rng, size):
    """Mix the entries of a parameter, as a user's function may: it must see one point only."""
    return rng.normal(np.mean(mu), 1, size)


ARGUMENTS = {
    "AR": lambda a: {"rho": pt.stack([a, -a / 2]), "init_dist": normal(a, shape=2), "steps": 3},
    "AsymmetricLaplace": lambda a: {"kappa": 2 * a, "mu": a, "b": 2},
    "Bernoulli": lambda a: {"p": a},
    "Beta": lambda a: {"alpha": 4 * a, "beta": 2},
    "BetaBinomial": lambda a: {"alpha": 4 * a, "beta": 2, "n": 7},
    "Binomial": lambda a: {"n": [3, 9], "p": a},
    "CAR": lambda a: {"mu": np.arange(4.0), "W": RING, "alpha": a, "tau": 3 * a},
    "Categorical": lambda a: {"p": weights(a), "shape": 2},
    "Cauchy": lambda a: {"alpha": 3 * a, "beta": a},
    "Censored": lambda a: {"dist": normal(a), "lower": None, "upper": 1},
    "Censored below": lambda a: {"dist": pm.Poisson.dist(5 * a), "lower": 2, "upper": None},
    "ChiSquared": lambda a: {"nu": 5 * a},
    "CustomDist": lambda a: {"*": [a * np.arange(3)], "random": centred_draws},
    "CustomDist symbolic": lambda a: {"*": [a], "dist": lambda a, size: normal(a, size=size) ** 3},
    "DiracDelta": lambda a: {"c": a},
    "Dirichlet": lambda a: {"a": 5 * weights(a)},
    "DirichletMultinomial": lambda a: {"n": 6, "a": 5 * weights(a), "shape": (2, 3)},
    "DiscreteUniform": lambda a: {"lower": 0, "upper": pt.floor(9 * a)},
    "DiscreteWeibull": lambda a: {"q": a, "beta": 0.8},
    "EulerMaruyama": lambda a: {
        "dt": 0.5,
        "sde_fn": lambda x, a: (-a * x, a),
        "sde_pars": (a,),
        "init_dist": normal(a),
        "steps": 3,
    },
    "ExGaussian": lambda a: {"mu": a, "sigma": 1, "nu": 3 * a},
    "Exponential": lambda a: {"lam": a},
    "GARCH11": lambda a: {
        "omega": a,
        "alpha_1": a / 2,
        "beta_1": 0.2,
        "initial_vol": 1,
        "steps": 3,
    },
    "Gamma": lambda a: {"alpha": 4 * a, "beta": 2},
    "GaussianRandomWalk": lambda a: {"mu": a, "sigma": a, "init_dist": normal(a), "steps": 3},
    "Geometric": lambda a: {"p": a},
    "Gumbel": lambda a: {"mu": a, "beta": a},
    "HalfCauchy": lambda a: {"beta": a},
    "HalfNormal": lambda a: {"sigma": a},
    "HalfStudentT": lambda a: {"nu": 4, "sigma": a},
    "HurdleGamma": lambda a: {"psi": a, "alpha": 4 * a, "beta": 2},
    "HurdleLogNormal": lambda a: {"psi": a, "mu": a, "sigma": 1},
    "HurdleNegativeBinomial": lambda a: {"psi": a, "mu": 4 * a, "alpha": 2},
    "HurdlePoisson": lambda a: {"psi": a, "mu": 4 * a, "shape": 3},
    "HyperGeometric": lambda a: {"N": 20, "k": (15 * a).astype(int), "n": 6},
    "Interpolated": lambda a: {"x_points": GRID, "pdf_points": 2 * GRID},
    "InverseGamma": lambda a: {"alpha": 3, "beta": a},
    "KroneckerNormal": lambda a: {"mu": np.zeros(6), "covs": [covariance(a), covariance(a, 2)]},
    "Kumaraswamy": lambda a: {"a": 4 * a, "b": 2},
    "LKJCholeskyCov": lambda a: {
        "n": 3,
        "eta": 3 * a,
        "sd_dist": pm.Exponential.dist(a),
        "compute_corr": False,
    },
    "LKJCorr": lambda a: {"n": 3, "eta": 3 * a},
    "Laplace": lambda a: {"mu": a, "b": a},
    "LogNormal": lambda a: {"mu": a, "sigma": a},
    "Logistic": lambda a: {"mu": a, "s": a},
    "LogitNormal": lambda a: {"mu": a, "sigma": a},
    "MatrixNormal": lambda a: {
        "mu": np.eye(3, 2),
        "rowcov": covariance(a),
        "colcov": a * covariance(a, 2),
    },
    "Mixture": lambda a: {"w": [0.4, 0.6], "comp_dists": [normal(a), pm.Gamma.dist(9, a)]},
    "Moyal": lambda a: {"mu": a, "sigma": a},
    "Multinomial": lambda a: {"n": [4, 9], "p": weights(a)},
    "MvGaussianRandomWalk": lambda a: {
        "mu": weights(a),
        "cov": covariance(a),
        "init_dist": pm.MvNormal.dist(0, np.eye(3)),
        "steps": 2,
    },
    "MvNormal": lambda a: {"mu": weights(a), "cov": covariance(a), "shape": (2, 3)},
    "MvStudentT": lambda a: {"nu": 9 * a, "mu": weights(a), "scale": covariance(a)},
    "MvStudentTRandomWalk": lambda a: {
        "nu": 9 * a,
        "mu": weights(a),
        "scale": covariance(a),
        "init_dist": pm.MvNormal.dist(0, np.eye(3)),
        "steps": 2,
    },
    "NegativeBinomial": lambda a: {"mu": 5 * a, "alpha": 2},
    "Normal": lambda a: {"mu": a * np.arange(3), "sigma": a, "shape": (2, 3)},
    "NormalMixture": lambda a: {"w": weights(a), "mu": [-3, 0, 3], "sigma": a, "shape": 2},
    "OrderedLogistic": lambda a: {"eta": 3 * a, "cutpoints": [0, 2]},
    "OrderedMultinomial": lambda a: {"eta": 3 * a, "cutpoints": [0, 2], "n": 5},
    "OrderedProbit": lambda a: {"eta": 3 * a, "cutpoints": [0, 2]},
    "Pareto": lambda a: {"alpha": 3, "m": a},
    "Poisson": lambda a: {"mu": 5 * a},
    "RandomWalk": lambda a: {
        "init_dist": normal(a),
        "innovation_dist": pm.Laplace.dist(a, a),
        "steps": 3,
    },
    "Rice": lambda a: {"nu": 3 * a, "sigma": a},
    "SkewNormal": lambda a: {"mu": a, "sigma": 1, "alpha": 5 * a},
    "SkewStudentT": lambda a: {"a": 5 * a, "b": 2, "mu": a, "sigma": 1},
    "StickBreakingWeights": lambda a: {"alpha": 3 * a, "K": 2},
    "StudentT": lambda a: {"nu": 9 * a, "mu": a, "sigma": a},
    "Triangular": lambda a: {"lower": 0, "c": a, "upper": 1},
    "Truncated": lambda a: {"dist": pm.Poisson.dist(5 * a), "lower": 1, "upper": 5},
    "Truncated by inversion": lambda a: {"dist": pm.Exponential.dist(a), "lower": 1, "upper": 5},
    "TruncatedNormal": lambda a: {"mu": a, "sigma": a, "lower": 0},
    "Uniform": lambda a: {"lower": -a, "upper": 3 * a},
    "VonMises": lambda a: {"mu": a, "kappa": 5 * a},
    "Wald": lambda a: {"mu": a, "lam": 2},
    "Weibull": lambda a: {"alpha": 2, "beta": a},
    "Wishart": lambda a: {"nu": 5, "V": a * covariance(a)},
    "ZeroInflatedBinomial": lambda a: {"psi": a, "n": 6, "p": a},
    "ZeroInflatedNegativeBinomial": lambda a: {"psi": a, "mu": 4 * a, "alpha": 2},
    "ZeroInflatedPoisson": lambda a: {"psi": a, "mu": 4 * a},
    "ZeroSumNormal": lambda a: {"sigma": a, "shape": 3},
}
LEFT_OUT = {
    **dict.fromkeys(("Flat", "HalfFlat", "ICAR"), "improper, so PyMC cannot draw from it"),
    **dict.fromkeys(
        ("Continuous", "Discrete", "Distribution", "SymbolicRandomVariable"), "a base class"
    ),
    **dict.fromkeys(("DensityDist", "Lognormal", "WishartBartlett"), "another's second name"),
    "PolyaGamma": "needs the package polyagamma",
    "Simulator": "has no density, so it cannot be sampled",
}


def variable(name, a):
    """Return the distribution `name`; a second word in the name only tells cases apart."""
    arguments = ARGUMENTS[name](a)
    return getattr(pm, name.split()[0]).dist(*arguments.pop("*", ()), **arguments)


def smallest_p_value(name, size, mode=None):
    """Compare batched draws with ``pm.draw``: each entry and their sum, at each setting.

    Returns the smallest Kolmogorov-Smirnov p-value times the number of comparisons (Bonferroni),
    and whether the batched function had to be compiled.
    """
    a = pt.dscalar()
    function = BatchedFunction([a], [variable(name, a)], [np.array(0.5)])
    (batch,) = function.checked(2 * size, np.tile(SETTINGS, size), rng=np.random.default_rng(1))
    p_values = []
    for k, setting in enumerate(SETTINGS):
        theirs = pm.draw(variable(name, pt.constant(setting)), size, random_seed=2, mode=mode)
        assert (theirs.shape, theirs.dtype) == (batch[k::2].shape, batch.dtype)
        # Rounding must not tell the two apart where an entry is fixed, or the sum is.
        pair = [x.reshape(size, -1).astype(float) for x in (batch[k::2], theirs)]
        pair = [np.column_stack([x, x.sum(axis=1)]).round(6) for x in pair]
        p_values.extend(stats.ks_2samp(*pair, method="asymp").pvalue)
    return min(p_values) * len(p_values), function.is_compiled

"""Independent routes for the Gaussian process tests: textbook formulas and plain inverses."""

import numpy as np
from scipy import stats

from exactbayes.models import GaussianProcess, kernels


def wiggly(n, seed=0, inputs=1):
    """Return unsorted inputs with one repeat, and a noisy response that is not centred."""
    rng = np.random.default_rng(seed)
    x = rng.uniform(0.5, 10, (n, inputs))
    x[1] = x[0]
    return x, 3 + np.sin(x).sum(axis=1) + 0.3 * rng.normal(size=n)


def matern52(x, other, amplitude, length_scale):
    t = np.sqrt(5) * np.abs(np.reshape(x, (-1, 1)) - np.ravel(other)) / length_scale
    return amplitude**2 * (1 + t + t**2 / 3) * np.exp(-t)


def by_inverse(model, new):
    """Return the log evidence, and the posterior mean and covariance at `new`."""
    x, kernel = model.x, model.kernel
    total = kernel(x) + np.diag(np.broadcast_to(model.noise_sd, len(x)) ** 2)
    gain = kernel(new, x) @ np.linalg.inv(total)
    log_evidence = stats.multivariate_normal(cov=total).logpdf(model.y - model.mean)
    return (
        log_evidence,
        model.mean + gain @ (model.y - model.mean),
        kernel(new) - gain @ kernel(x, new),
    )


def squared_exponential_grid(x, y, amplitudes, length_scales, noise_sds):
    """Return log likelihoods on a grid of the three, by one eigendecomposition per length scale."""
    gaps = np.reshape(x, (-1, 1)) - np.ravel(x)
    layers = []
    for length_scale in length_scales:
        spectrum, axes = np.linalg.eigh(np.exp(-((gaps / length_scale) ** 2) / 2))
        variances = amplitudes[:, None, None] ** 2 * spectrum.clip(0) + noise_sds[:, None] ** 2
        layers.append(-(np.log(2 * np.pi * variances) + (y @ axes) ** 2 / variances).sum(-1) / 2)
    return np.stack(layers, axis=1)


MARKOV = {
    "matern 1/2": kernels.Matern(1.3, 2.0, 0.5),
    "matern 3/2": kernels.Matern(1.3, 2.0, 1.5),
    "matern 5/2": kernels.Matern(1.3, 2.0, 2.5),
    "brownian": kernels.Brownian(0.7, origin=-1),
    "white": kernels.WhiteNoise(0.6),
    "markov sum": kernels.Constant(2)
    + kernels.Linear(0.2, 4)
    + kernels.WhiteNoise(0.1)
    + 2 * kernels.Matern(length_scale=3, nu=0.5),
}
ONE_INPUT = MARKOV | {
    "squared exponential": kernels.SquaredExponential(1.3, 1.1),
    "periodic": kernels.Periodic(1.3, 0.9, 6.1),
    "rational quadratic": kernels.RationalQuadratic(1.3, 1.1, 0.7),
    "product of a sum": (kernels.Matern(1.2, 7, 1.5) + kernels.Linear(0.1))
    * kernels.Periodic(length_scale=1.2, period=5.9),
}
TWO_INPUTS = {
    "a length for each": kernels.Matern(1.3, [2.0, 3.1], 0.5)
    + kernels.RationalQuadratic(0.5, [1, 2], 2),
    "one length for both": kernels.Matern(1.3, 2.0, 2.5) * kernels.Periodic(0.9, [1, 2], 7.0),
    "chosen columns": kernels.Brownian(0.4, columns=1)
    + kernels.Linear(0.3)
    + kernels.SquaredExponential(1, 2, columns=0),
}
KERNELS = ONE_INPUT | TWO_INPUTS


def fixed_model(name, n=25, **options):
    x, y = wiggly(n, inputs=2 if name in TWO_INPUTS else 1)
    return GaussianProcess(
        x, y, **{"kernel": KERNELS[name], "noise_sd": 0.35, "mean": 2.5} | options
    )

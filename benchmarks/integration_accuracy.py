"""How often the integrator's 99% bound covers the truth, and at what cost in evaluations.

Each density integrates to one. It is turned, sheared and rescaled at random in every run, since the
integrator's own seed is fixed.
"""

import numpy as np
from scipy import special

from benchmarks.harness import markdown, publish
from exactbayes.models.numerics.integrate import integrate


def normal(x, mean=0.0, sd=1.0):
    return (-(((x - mean) / sd) ** 2) / 2 - np.log(sd * np.sqrt(2 * np.pi))).sum(axis=1)


def skewed(x, shape=2.0):
    """The logarithms of independent gamma variables."""
    return (shape * x - np.exp(x) - special.gammaln(shape)).sum(axis=1)


def mildly_skewed(x):
    return skewed(x, 30.0)


def banana(x):
    return normal(np.delete(x, 1, axis=1)) + normal(x[:, 1:2], x[:, :1] ** 2 / 2, 0.3)


def funnel(x):
    return normal(x[:, :1]) + normal(x[:, 1:], 0, np.exp(x[:, :1] / 2))


def cliffs(x):
    return normal(x) + (special.log_expit(30 * x) + np.log(2)).sum(axis=1)


def two_modes(x):
    return np.logaddexp(np.log(0.7) + normal(x, 0, 0.1), np.log(0.3) + normal(x, 4, 1))


# Density, dimensions, tolerance, runs.
CASES = [
    (skewed, 3, 1e-3, 50),
    (skewed, 3, 1e-6, 25),
    (skewed, 4, 1e-3, 50),
    (banana, 2, 1e-3, 50),
    (banana, 3, 1e-3, 50),
    (funnel, 3, 1e-3, 50),
    (cliffs, 2, 1e-6, 50),
    (two_modes, 3, 1e-3, 50),
    (two_modes, 8, 1e-2, 25),
    (mildly_skewed, 30, 1e-2, 25),
]


def measure(density, size, tolerance, runs):
    rng, results = np.random.default_rng(1), []
    starts = np.outer([0.1, 3.0] if density is two_modes else [1.0], np.ones(size))
    for _ in range(runs):
        matrix = rng.normal(size=(size, size)) * 10 ** rng.uniform(-2, 2, size)
        log_jacobian = np.linalg.slogdet(matrix)[1]
        result = integrate(
            lambda x, m=matrix, j=log_jacobian: density(x @ m.T) + j,
            np.linalg.solve(matrix, starts.T).T,
            tolerance=tolerance,
        )
        results.append((abs(result.log_integral), result.bound, result.evaluations))
    miss, bound, evaluations = np.transpose(results)
    name = density.__name__.replace("_", " ")
    covered, cost = f"{(miss <= bound).sum()} of {runs}", f"{np.median(evaluations):,.0f}"
    return [name, size, f"{tolerance:.0e}", f"{miss.max():.0e}", covered, cost]


if __name__ == "__main__":
    header = ["density", "dimensions", "tolerance", "worst error", "covered", "median evaluations"]
    table = markdown(header, [measure(*case) for case in CASES])
    print(table)
    publish(
        "methods/integration.md", "coverage", table, "python -m benchmarks.integration_accuracy"
    )

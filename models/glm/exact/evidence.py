"""Integrate prior times likelihood."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial, singledispatch

import numpy as np

from exactbayes.models.core.types import Array
from exactbayes.models.glm.exact.laplace import Posterior
from exactbayes.models.glm.exact.likelihood import Likelihood
from exactbayes.models.glm.exact.series import cheapest_series, nanoseconds_per_row
from exactbayes.models.glm.rows import Rows
from exactbayes.models.numerics.integral import Integral
from exactbayes.models.numerics.integrate import MAX_QUADRATURE_DIMENSIONS, integrate
from exactbayes.models.numerics.peaks import Peak

MAX_COEFFICIENTS = 250  # past this, importance sampling seldom reaches its tolerance
MIN_POINTS = 30_000  # for the quantiles of predictions, and for draws
_WORK_NANOSECONDS = 2e10  # by a fixed estimate of the cost, so that results do not vary by machine
_BLOCK = 2**14  # rows times points held in the cache
_CHECKED_POINTS = 64  # their mean has an eighth of the spread of the series' remainder


def log_kernel(likelihood: Likelihood, rows: Rows, points: Array) -> Array:
    """Return the (m,) sums of the likelihood's kernel over the rows, at (m, p) points."""
    total = np.zeros(len(points))
    for first in range(0, len(rows.y), _BLOCK):
        chunk = rows.pick(slice(first, first + _BLOCK))
        step = _BLOCK // len(chunk.y)
        for start in range(0, len(points), step):
            eta = chunk.offset + points[start : start + step] @ chunk.matrix.T
            total[start : start + step] += likelihood.total(eta, chunk)
    return total


def usual_tolerance(size: int) -> float:
    """Return the 99% bound on the log evidence's error that this many dimensions can afford."""
    return 1e-6 if size <= 3 else 1e-4 if size <= MAX_QUADRATURE_DIMENSIONS else 5e-3


@singledispatch
def integrate_posterior(
    posterior: Posterior, min_points: int = 0, tolerance: float | None = None
) -> Integral:
    """Integrate over u to a 99% bound of `tolerance`, by default that for its dimension.

    A kind of posterior with more parameters than the coefficients registers its own method.
    """
    size, rows = posterior.size, posterior.rows
    tolerance = tolerance or usual_tolerance(size)
    plain = partial(log_kernel, posterior.likelihood)

    def attempt(kernel: Callable, nanoseconds: float) -> Integral:
        return integrate_near_normal(
            lambda u: kernel(u) + posterior.log_prior(u), size, nanoseconds, tolerance, min_points
        )

    # The rows lie along at least `size` directions, whose remainders add as independent errors do.
    if series := cheapest_series(posterior.likelihood, rows, 2 * tolerance * np.sqrt(size)):
        near, far = rows.pick(series.expanded), rows.pick(~series.expanded)
        integral = attempt(lambda u: series(u) + plain(far, u), series.nanoseconds)
        if checked := corrected(integral, lambda u: plain(near, u) - series(u), tolerance):
            return checked
    return attempt(partial(plain, rows), len(rows.y) * nanoseconds_per_row(size))


def corrected(integral: Integral, remainder: Callable, tolerance: float) -> Integral | None:
    """Correct an approximation's integral by the true log density's `remainder` at some draws.

    The approximation so serves as a control variate. Return None if it is too rough.
    """
    draws = np.random.default_rng(0).choice(integral.points, _CHECKED_POINTS, p=integral.weights)
    remainders = remainder(draws)
    if not remainders.std() <= 3 * tolerance:
        return None
    error = float(np.hypot(integral.error, remainders.std(ddof=1) / np.sqrt(_CHECKED_POINTS)))
    return replace(integral, log_integral=integral.log_integral + remainders.mean(), error=error)


def integrate_near_normal(
    log_density: Callable, size: int, nanoseconds: float, tolerance: float, min_points: int
) -> Integral:
    """Integrate a density that is about standard normal, and costs `nanoseconds` a point."""
    nanoseconds += 50.0 * size + 3.0 * size**2  # the integrator's own work on a point
    attempt = partial(
        integrate,
        log_density,
        tolerance=tolerance,
        budget=max(int(_WORK_NANOSECONDS / nanoseconds), MIN_POINTS),
        min_points=min_points,
    )
    if not 3 < size <= MAX_QUADRATURE_DIMENSIONS:
        return attempt([Peak(np.zeros(size), np.eye(size))])
    first = attempt([Peak(np.zeros(size), np.eye(size))], acceptable=np.inf)
    if first.bound <= tolerance:
        return first
    # A skewed posterior can be far wider than the curvature at its mode suggests, and in this many
    # dimensions a lattice on that scale may spend the whole budget on covering it.
    root = np.linalg.cholesky(np.cov(first.points.T, aweights=first.weights))
    return min(first, attempt([Peak(np.zeros(size), root)]), key=lambda integral: integral.error)

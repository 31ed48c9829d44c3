"""Integrate a posterior whose likelihood is too costly for the usual thousands of evaluations.

A polynomial is fitted to the log likelihood at a few hundred points and integrated in its place.
Fresh points, drawn more widely than the resulting posterior, correct the integral by importance
sampling and measure the misfit, from which the errors follow.

It needs variables in which the log likelihood is nearly a polynomial. `emulation` needs none, and
takes several peaks, but spends ten times the evaluations.
"""

from collections.abc import Callable
from dataclasses import replace
from math import comb

import numpy as np
from scipy import special

from exactbayes.models.core.types import Array
from exactbayes.models.numerics.integral import Integral
from exactbayes.models.numerics.peaks import LogDensity, Peak
from exactbayes.models.numerics.polynomials import monomials

_DEGREES = 4, 5, 6, 7  # one for each round of fitting and checking
_MAX_TERMS = 2000  # a fit then takes seconds
_LEAST_CHECKS = 80  # fresh points, which estimate the misfit to about a fifth
_WIDENING = 1.8  # of the first points, in standard deviations at the peak
_DEPTH = 40.0  # nats below the peak, past which a point is of no use to the fit
_GOOD_MISFIT = 3e-3  # root mean square, in nats: the marginals are worth 100,000 draws
_WORST_MISFIT = 0.03  # they are worth 1,000


def integrate_by_surrogate(
    log_likelihood: LogDensity,
    log_prior: LogDensity,
    features: Callable[[Array], Array],
    peak: Peak,
    integrate: Callable[[LogDensity], Integral],
) -> tuple[Integral, float] | None:
    """Return the integral, and the number of draws that the misfit leaves its marginals worth.

    `features` maps (m, d) points to the (m, d) variables of the polynomial, and `integrate` takes
    a cheap log density. Returns None where no polynomial fits.
    """
    rng, d = np.random.default_rng(0), len(peak.location)
    degrees = [degree for degree in _DEGREES if comb(d + degree, d) <= _MAX_TERMS] or [2]
    counts = [3 * comb(d + degree, d) for degree in degrees]
    points = peak.location + _WIDENING * rng.standard_normal((counts[0], d)) @ peak.root.T
    values, found = log_likelihood(points), None
    for degree, wanted in zip(degrees, [*counts[1:], 0], strict=True):
        polynomial = _fit(features(points), values, values + log_prior(points), degree)
        try:
            integral = integrate(lambda x, fit=polynomial: fit(features(x)) + log_prior(x))  # type: ignore[misc]
        except ValueError:
            break
        # Drawing from the square root of the posterior reaches mass that the fit has missed.
        heights = (polynomial(features(integral.points)) + log_prior(integral.points)) / 2
        size, appeal = max(wanted - len(points), _LEAST_CHECKS), np.log(integral.weights) - heights
        chosen = rng.choice(len(heights), size, p=special.softmax(appeal))
        fresh, shares = integral.points[chosen], special.softmax(heights[chosen])
        points, values = np.vstack([points, fresh]), np.r_[values, log_likelihood(fresh)]
        ratios = np.exp(values[-size:] - polynomial(features(fresh)))
        excess = ratios / (shares @ ratios) - 1
        misfit, error = np.sqrt(shares @ excess**2), np.linalg.norm(shares * excess)
        if misfit <= _WORST_MISFIT:
            log_integral = integral.log_integral + float(np.log(shares @ ratios))
            error, bound = float(np.hypot(error, integral.error)), 3 * error + integral.bound
            corrected = replace(integral, log_integral=log_integral, error=error, bound=bound)
            found = replace(corrected, method="importance sampling"), float(misfit**-2)
        if misfit <= _GOOD_MISFIT:
            break
    return found


def _fit(features: Array, values: Array, heights: Array, degree: int) -> LogDensity:
    """Fit a polynomial, most closely where the posterior is high. Far out it falls as a normal."""
    kept = heights > np.nanmax(heights) - _DEPTH
    features, values, weights = features[kept], values[kept], special.softmax(heights[kept] / 4)
    centre, top = weights @ features, values.max()
    whitener = np.linalg.inv(np.linalg.qr((features - centre) * weights[:, None] ** 0.5, mode="r"))
    z = (features - centre) @ whitener
    reach = np.linalg.norm(z, axis=1).max()
    design = monomials(z, degree).T * weights[:, None]
    coefficients = np.linalg.lstsq(design, (values - top) * weights)[0]

    def polynomial(features: Array) -> Array:
        z = (features - centre) @ whitener
        radius = np.maximum(np.linalg.norm(z, axis=1), reach)
        blocks = np.array_split(z * (reach / radius)[:, None], len(z) // 2048 + 1)
        inside = np.concatenate([coefficients @ monomials(block, degree) for block in blocks])
        return top + np.minimum(inside, 1.0) - (radius**2 - reach**2) / 2

    return polynomial

"""Replace the hundreds of nodes of an adaptive quadrature by a few that do as well.

Every marginal and every prediction is a mixture over these nodes, so their number sets its cost.
"""

from collections.abc import Iterator

import numpy as np
from scipy import linalg, special

from exactbayes.models.core.protocol import Array
from exactbayes.models.linear.scales import Rule, Scales

_SIZES = (3, 4, 6, 8, 12, 16, 24, 32, 48, 64)
_TOLERANCE = 1e-9
_PROBE_LEVELS = np.array([1e-4, 0.02, 0.3, 0.7, 0.98, 1 - 1e-4])


def short_rules(scales: Scales) -> Iterator[Rule]:
    """Yield ever longer rules that agree with the full one, and last of all that one.

    The test integrands are the joint density of all coefficients and a new row's noise, at points
    across the posterior. Any marginal varies more slowly with the penalty than they do.
    """
    penalties, weights = scales.rule()
    if scales.line is not None:
        probes = scales.penalty_at(scales.line.line_quantile(_PROBE_LEVELS))
        expected = _log_integrals(scales, probes, penalties, weights)
        # 1 / g is nearly gamma distributed; σ² has heavy tails, but its logarithm has not.
        onto, back = (np.positive, np.positive) if scales.prior.conjugate else (np.log, np.exp)
        for nodes, masses in _gauss_rules(onto(penalties), weights):
            found = _log_integrals(scales, probes, back(nodes), masses)
            if np.abs(found - expected).max() < _TOLERANCE:
                yield Rule(back(nodes), masses)
    yield Rule(penalties, weights)


def _log_integrals(scales: Scales, probes: Array, penalties: Array, weights: Array) -> Array:
    """Integrate the density, at a point typical of each probe penalty, and also σ² itself."""
    probe_means, probe_variances = _moments(scales, probes)
    means, variances = _moments(scales, penalties)
    log_densities = [
        -(((means - mean) ** 2 + variance) / variances + np.log(variances / variance)).sum(0) / 2
        for mean, variance in zip(
            probe_means.T[..., None], probe_variances.T[..., None], strict=True
        )
    ]
    return special.logsumexp([*log_densities, np.log(variances[-1])], b=weights, axis=1)


def _moments(scales: Scales, penalties: Array) -> tuple[Array, Array]:
    """Return the means and variances, (p + 1, K), of the coordinates and of a new row's noise."""
    means = np.vstack([scales.spectrum.means(penalties), np.zeros_like(penalties)])
    variances = np.vstack([scales.spectrum.variances(penalties), np.ones_like(penalties)])
    return means, variances * scales.noise_variance(penalties)


def _gauss_rules(points: Array, weights: Array) -> Iterator[tuple[Array, Array]]:
    """Yield the Gauss rules of a discrete distribution, by Lanczos's method (Golub and Welsch)."""
    centre = points @ weights
    offsets = points - centre
    polynomials = np.sqrt(weights)[None]
    diagonal: list[float] = []
    beside: list[float] = []
    for size in range(1, min(_SIZES[-1], len(points) // 2) + 1):
        following = offsets * polynomials[-1]
        diagonal.append(following @ polynomials[-1])
        if size in _SIZES:
            nodes, vectors = linalg.eigh_tridiagonal(diagonal, beside)
            yield np.clip(nodes + centre, points.min(), points.max()), vectors[0] ** 2
        for _ in range(2):  # a second pass restores the orthogonality that rounding loses
            following -= (polynomials @ following) @ polynomials
        beside.append(float(np.linalg.norm(following)))
        polynomials = np.vstack([polynomials, following / beside[-1]])

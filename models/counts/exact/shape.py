"""The joint posterior of a negative binomial's coefficients and its ``rate_cv``.

The coefficients' spread grows with ``rate_cv``, which makes a funnel when rows are few. So
Laplace's approximation is found along a scan of log ``rate_cv``, and the integral is taken in
coordinates that follow it. The scan only chooses coordinates: the integrand is the true density.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import numpy as np
from numpy.polynomial import chebyshev
from scipy import special

from exactbayes.models.core.types import Array
from exactbayes.models.counts.exact.likelihoods import NegativeBinomial
from exactbayes.models.counts.exact.scan import SmoothQuantiles, scan_shapes, vertex
from exactbayes.models.glm.exact import evidence
from exactbayes.models.glm.exact.laplace import Gaussian, Posterior, merge_repeats
from exactbayes.models.glm.exact.series import cheapest_series, nanoseconds_per_row
from exactbayes.models.glm.rows import Rows
from exactbayes.models.numerics.integral import Integral
from exactbayes.models.priors.scale import ScalePrior

_BLOCK = 2**14  # rows times points held in the cache
_NANOSECONDS = 500.0, 60.0  # the cost of placing a point, and of each distinct count there
_SERIES_MIN_ROWS = 1000  # with fewer, the likelihood is too far from a polynomial in the shape
_SERIES_NODES = 8  # shapes between which many rows' series are interpolated
_SERIES_REACH = 10.0  # sds of rate_cv², beyond which many rows leave no mass


class ShapePosterior(Posterior):
    """Prior times likelihood at points (u, log rate_cv).

    u is that of the `Posterior` given the most probable shape, whose `likelihood` this keeps. Its
    matrices gain a column of zeros, so that they apply to the whole point.
    """

    def __init__(self, rows: Rows, prior: Gaussian, cv_prior: ScalePrior) -> None:
        from scipy.interpolate import PchipInterpolator

        self.cv_prior, rows = cv_prior, merge_repeats(rows)
        nodes, heights, fits = scan_shapes(rows, prior, cv_prior)
        super().__init__(NegativeBinomial(np.exp(-2 * vertex(nodes, heights))), rows, prior)
        to_u = np.linalg.inv(self.scores.root)
        shifts = [to_u @ (fit.point - self.scores.mean) for fit in fits]
        scales = [np.linalg.norm(to_u @ fit.root, axis=1) for fit in fits]
        self._given_cv = PchipInterpolator(nodes, np.stack([shifts, np.log(scales)], axis=1))
        self._grid = np.interp(np.arange(0, len(nodes) - 1, 1 / 16), range(len(nodes)), nodes)
        logs = PchipInterpolator(nodes, heights)(self._grid) + np.log(np.gradient(self._grid))
        self._masses, self._laplace = special.softmax(logs), float(special.logsumexp(logs))
        self._quantiles = SmoothQuantiles(self._grid, self._masses)
        self.rows = self.rows._replace(matrix=_padded(self.rows.matrix))
        self.scores, self.coefficients = (
            Gaussian(mean, _padded(root)) for mean, root in (self.scores, self.coefficients)
        )
        self._log_constant = -np.linalg.slogdet(to_u)[1]

    def likelihood_at(self, points: Array) -> NegativeBinomial:
        return NegativeBinomial(np.exp(-2 * points[:, -1:]))

    def given(self, rows: Rows) -> "ShapePosterior":
        return ShapePosterior(rows, self.prior, self.cv_prior)

    def laplace_log_evidence(self) -> float:
        """Return Laplace's approximation given the shape, summed along the scan."""
        return self._laplace

    def log_prior(self, points: Array) -> Array:
        log_cv = points[:, -1]
        return super().log_prior(points) + self.cv_prior.logpdf(np.exp(log_cv)) + log_cv

    def log_joint(self, points: Array) -> Array:
        """Return the log of prior times likelihood at (m, p + 1) points."""
        rows, total = self._cells, self.log_prior(points)
        counts, place = np.unique(self.rows.y, return_inverse=True)
        tally = np.bincount(place, self.rows.weights)
        step = max(_BLOCK // max(len(rows.y), len(counts)), 1)
        for block in (slice(i, i + step) for i in range(0, len(points), step)):
            likelihood = self.likelihood_at(points[block])
            total[block] += likelihood.total(rows.offset + points[block] @ rows.matrix.T, rows)
            total[block] += likelihood.constant(counts, np.ones_like(counts)) @ tally
        return total

    def integrate(self, min_points: int = 0, tolerance: float | None = None) -> Integral:
        """Integrate over (u, log rate_cv), as `integrate_posterior` does over u."""
        tolerance = tolerance or evidence.usual_tolerance(self.size + 1)

        def attempt(log_joint: Callable, nanoseconds: float) -> Integral:
            def log_density(standard: Array) -> Array:
                points, log_jacobian = self._place(standard)
                return log_joint(points) + log_jacobian

            found = evidence.integrate_near_normal(
                log_density, self.size + 1, nanoseconds, tolerance, min_points
            )
            return replace(found, points=self._place(found.points)[0], grids=())

        nanoseconds = len(self.rows.y) * nanoseconds_per_row(self.size)
        nanoseconds += _NANOSECONDS[0] + _NANOSECONDS[1] * len(np.unique(self.rows.y))
        if cheaper := self._series(tolerance, nanoseconds):
            rough, series = attempt(*cheaper), cheaper[0]
            if found := evidence.corrected(
                rough, lambda points: self.log_joint(points) - series(points), tolerance
            ):
                return found
        return attempt(self.log_joint, nanoseconds)

    @cached_property
    def _cells(self) -> Rows:
        """The kernel is linear in y, so rows with one linear predictor need only their mean."""
        rows = self.rows._replace(y=0 * self.rows.y)
        cells = merge_repeats(rows)
        totals = merge_repeats(rows._replace(weights=rows.weights * self.rows.y)).weights
        return cells._replace(y=totals / np.maximum(cells.weights, 1))

    def _place(self, standard: Array) -> tuple[Array, Array]:
        """Map points that are about standard normal to (u, log rate_cv), with the log Jacobian."""
        log_cv, slope = self._quantiles(standard[:, -1])
        shifts, log_scales = self._given_cv(np.clip(log_cv, *self._grid[[0, -1]])).swapaxes(0, 1)
        u = shifts + np.exp(log_scales) * standard[:, :-1]
        return np.column_stack([u, log_cv]), np.log(slope) + log_scales.sum(axis=1)

    def _series(self, tolerance: float, nanoseconds: float) -> tuple[Callable, float] | None:
        """Approximate `log_joint` by the rows' series at a few shapes, if that is far cheaper."""
        rows, squares = self.rows._replace(matrix=self.rows.matrix[:, :-1]), np.exp(2 * self._grid)
        mean = self._masses @ squares
        reach = _SERIES_REACH * np.sqrt(self._masses @ (squares - mean) ** 2)
        beyond = self._masses @ (np.abs(squares - mean) > reach)
        if len(rows.y) < _SERIES_MIN_ROWS or beyond > tolerance / 100:
            return None
        # In log(rate_cv² + reach) the likelihood is smooth both near Poisson's and far from it.
        ends = np.log([max(mean, reach), mean + 2 * reach])
        nodes, parts, cost = chebyshev.chebpts1(_SERIES_NODES), [], 0.0
        for square in np.exp(np.interp(nodes, [-1, 1], ends)) - reach:
            likelihood = NegativeBinomial(1 / square)
            series = cheapest_series(likelihood, rows, 2 * tolerance * np.sqrt(self.size))
            if not series or series.nanoseconds * _SERIES_NODES > nanoseconds / 2:
                return None
            parts.append((likelihood, series, rows.pick(~series.expanded), likelihood.fixed(rows)))
            cost += series.nanoseconds
        to_nodes = np.linalg.inv(chebyshev.chebvander(nodes, _SERIES_NODES - 1))

        def log_joint(points: Array) -> Array:
            u, square = points[:, :-1], np.exp(2 * points[:, -1])
            x = (2 * np.log(square + reach) - ends.sum()) / np.diff(ends)
            shares = chebyshev.chebvander(np.clip(x, -1, 1), _SERIES_NODES - 1) @ to_nodes
            each = [s(u) + evidence.log_kernel(law, far, u) + c for law, s, far, c in parts]
            total = np.einsum("mk,km->m", shares, each) + self.log_prior(points)
            return np.where(np.abs(square - mean) < reach, total, -np.inf)

        return log_joint, cost


evidence.integrate_posterior.register(ShapePosterior, ShapePosterior.integrate)


def _padded(matrix: Array) -> Array:
    return np.pad(matrix, [(0, 0), (0, 1)])

"""An integral with its error, and the distribution that its weighted points define."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy import special

from exactbayes.models.core.types import Array
from exactbayes.models.numerics.grid import Grid
from exactbayes.models.numerics.line import IDENTITY, LineDensity, Transform
from exactbayes.models.numerics.smoothing import Smoothed, mix, smooth
from exactbayes.models.numerics.thinning import kish_size, resample

_CONFIDENCE = 0.99  # of the bound: work must not stop merely because few replicates chance to agree
_PROBES = 3  # of each kind, as each costs a spline
_SLIGHT_PART = 1e-4  # of the mass: too few points for a spline of their own
_AMPLE_POINTS = 20_000  # five times a usual number of draws, so that ties are few


@dataclass(frozen=True, eq=False, repr=False)
class Integral:
    """The log of an integral over R^d, and weighted points that stand for the integrand.

    Attributes
    ----------
    error, bound
        The standard error of `log_integral`, and a bound on its error with 99% confidence.
    points, weights
        (m, d) and (m,); the weights sum to one.
    replicate
        (m,): which of several independently randomised rules each point belongs to.
    part
        (m,): which peak's share of the integrand each point stands for.
    left_out
        The share of the mass that is estimated to lie beyond the points.
    grids
        For quadrature, the lattice of each part.
    """

    log_integral: float
    error: float
    bound: float
    method: str
    evaluations: int
    points: Array
    weights: Array
    replicate: NDArray[np.integer]
    part: NDArray[np.integer]
    left_out: float = 0.0
    grids: tuple[Grid, ...] = ()

    def marginal(
        self, function: Callable[[Array], Array] | Array, transform: Transform = IDENTITY
    ) -> LineDensity:
        """Return the distribution of ``transform.forward(function(point))``.

        `function` maps (m, d) points to (m,) values, or is those values at `points`. It is most
        accurate on a scale without bounds, which `transform` then turns into the user's.
        """
        values = function(self.points) if callable(function) else function
        return self._smooth(values).density.mapped(transform)

    @cached_property
    def effective_draws(self) -> float:
        """The number of independent draws that would give marginals as accurate as these.

        It is measured between the replicates, on a few coordinates and other functions.
        """
        size = self.points.shape[1]
        axes = np.eye(size)[np.unique(np.linspace(0, size - 1, _PROBES).astype(int))]
        oblique = np.random.default_rng(0).standard_normal((_PROBES, size))
        oblique /= np.sqrt(self.weights @ self._centred**2)
        probes = np.vstack([axes, oblique]) @ self._centred.T
        # Mirrored points favour linear functions, so one probe is bent.
        first, second = probes[-2:] / np.sqrt(probes[-2:] ** 2 @ self.weights)[:, None]
        probes[-1] = first + np.hypot(second, 1)
        variance = max(1 / self._smooth(values).effective_draws for values in probes)
        # The mass that is left out tells most at the far quantiles, such as that at 1%.
        return 1 / (variance + self.left_out**2 / 0.01)

    def draw(self, size: int, rng: np.random.Generator) -> Array:
        """Return (size, d) draws, without evaluating the density again."""
        if not self.grids and kish_size(self.weights) > _AMPLE_POINTS:
            return rng.choice(self.points, size, p=self.weights)
        # The smooth marginals are the most accurate part, so a larger sample gives only the ranks.
        count, columns = max(4 * size, _AMPLE_POINTS), []
        for axis, sampled in zip(self._axes, self._sample(count, rng).T, strict=True):
            ordered = np.sort(sampled)
            ties = [np.searchsorted(ordered, sampled[:size], side) for side in ("left", "right")]
            columns.append(axis.ppf(rng.uniform(*ties) / count))
        return np.column_stack(columns)

    def rule(self, size: int) -> tuple[Array, Array]:
        """Pick at most `size` points and weights, for expectations that cost much per point."""
        return resample(self.points, self.weights, size)

    def _sample(self, size: int, rng: np.random.Generator) -> Array:
        """Draw from between a lattice's nodes, or else from the points themselves."""
        if not self.grids:
            return rng.choice(self.points, size, p=self.weights)
        draws = np.empty((size, self.points.shape[1]))
        masses = np.bincount(self.part, self.weights)
        parts = rng.choice(len(masses), size, p=masses)
        for part, count in zip(*np.unique_counts(parts), strict=True):
            own = self.part == part
            cloud = self.points[own], self.weights[own], self.replicate[own]
            draws[parts == part] = self.grids[part].draw(*cloud, int(count), rng)
        return draws

    def _smooth(self, values: Array) -> Smoothed:
        """Smooth each peak's share alone, as one spline does badly across a gap between modes."""
        masses = np.bincount(self.part, self.weights)
        parts = np.flatnonzero(masses > _SLIGHT_PART)
        if len(parts) == 1:
            return smooth(values, self.weights, self.replicate)
        part = np.where(np.isin(self.part, parts), self.part, masses.argmax())
        pieces, shares = [], []
        for chosen in part == parts[:, None]:
            shares.append(self.weights[chosen].sum())
            pieces.append(
                smooth(values[chosen], self.weights[chosen] / shares[-1], self.replicate[chosen])
            )
        return mix(pieces, np.array(shares))

    @cached_property
    def _axes(self) -> list[LineDensity]:
        return [self.marginal(values) for values in self.points.T]

    @property
    def _centred(self) -> Array:
        return self.points - self.weights @ self.points

    def __repr__(self) -> str:
        return f"Integral(log {self.log_integral:.6f}, error {self.error:.1g}, {self.method})"


def replicate_error(estimates: Array) -> tuple[float, float]:
    """Return the standard error of the mean of independent `estimates`, and Student's bound."""
    count = len(estimates)
    error = float(estimates.std(ddof=1) / np.sqrt(count))
    return error, error * float(special.stdtrit(count - 1, (1 + _CONFIDENCE) / 2))


def log_sum(logs: Array, axis: int = 0) -> Array:
    """Return SciPy's ``logsumexp`` along an axis, at a fraction of its cost."""
    top = np.nan_to_num(logs.max(axis=axis, keepdims=True))
    return top.squeeze(axis) + np.log(np.exp(logs - top).sum(axis=axis))

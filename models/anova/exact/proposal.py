"""An importance proposal for the log g's, with quasi-random points that are the same on every run.

Over log g a posterior is a cliff on one side and a long slope on the other, which no normal or t
fits in many dimensions. So most points come from the product of the posterior's own profiles along
the axes that its curvature at the mode makes uncorrelated, as in Geweke's (1989) split densities.
The rest come from a wide t, which covers the curved ridges of a design with few subjects.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy import special

from exactbayes.models.core.types import Array
from exactbayes.models.numerics.peaks import LogDensity, Peak

_KNOTS = np.sinh(np.linspace(-4, 4, 25))  # in sds: close at the mode, and far into a long slope
_EDGES = np.sinh(np.linspace(-4, 4, 801))  # of the steps of a profile
_DEEPEST = 200.0  # nats; a profile is flat below this
_RATIO = 4  # points from the profiles for each one from the t
_WIDTH = 1.5  # of the t, in sds. It has two degrees of freedom.
_BITS = 30  # in SciPy's Sobol' points


class Proposal(NamedTuple):
    """The mode (d,), the axes as columns of `root` (d, d), and each step's mass (d, n_steps)."""

    mode: Array
    root: Array
    masses: Array

    @classmethod
    def around(cls, peak: Peak, log_density: LogDensity) -> Self:
        """Trace the profiles through a peak."""
        mode, root = peak.location, np.linalg.cholesky(peak.root @ peak.root.T)
        along = mode + _KNOTS[:, None] * root.T[:, None]
        heights = log_density(along.reshape(-1, len(mode))).reshape(len(mode), -1)
        # The signed root of the fall is straight for a normal, and so interpolates well.
        falls = np.minimum(heights.max(axis=1, keepdims=True) - heights, _DEEPEST)
        signs = np.sign(_KNOTS - _KNOTS[heights.argmax(axis=1), None])
        middles = (_EDGES[1:] + _EDGES[:-1]) / 2
        scores = np.array([np.interp(middles, _KNOTS, each) for each in signs * np.sqrt(falls)])
        masses = np.exp(-(scores**2)) * np.diff(_EDGES)
        return cls(mode, root, masses / masses.sum(axis=1, keepdims=True))

    def sample(self, start: int, stop: int, replicates: Sequence[int]) -> tuple[Array, Array]:
        """Return a stretch of each of R replicates, (R K, d), and its log densities, (R K,)."""
        *uniforms, radial = _sobol_points(len(self.mode) + 1, start, stop, replicates)
        below = np.pad(self.masses.cumsum(axis=1), [(0, 0), (1, 0)])
        near = [np.interp(u, each, _EDGES) for u, each in zip(uniforms, below, strict=True)]
        few = np.s_[..., : (stop - start) // _RATIO]
        far = _WIDTH * special.ndtri(np.array(uniforms)[few]) / np.sqrt(-np.log(radial[few]))
        scores = np.concatenate([near, far], axis=-1)
        log_density = self._log_density(scores) - np.log(np.diag(self.root)).sum()
        return self.mode + (self.root @ scores.reshape(len(scores), -1)).T, log_density.ravel()

    def _log_density(self, scores: Array) -> Array:
        """Return the log density of the mixture at stretches' (d, R, K) distances along the axes.

        It is rescaled so that a stretch integrates the profiles' product to exactly one. That is
        a control variate, which removes most of the error where the posterior is near the product.
        """
        size = len(scores)
        steps = np.pad(
            np.log(self.masses / np.diff(_EDGES)), [(0, 0), (1, 1)], constant_values=-np.inf
        )
        places = np.searchsorted(_EDGES, scores)
        near = np.take_along_axis(steps[:, None], places, axis=-1).sum(axis=0)
        far = special.gammaln(size / 2 + 1) - size / 2 * np.log(2 * np.pi * _WIDTH**2)
        far -= (size / 2 + 1) * np.log1p((scores**2).sum(axis=0) / (2 * _WIDTH**2))
        mixture = np.logaddexp(near + np.log(_RATIO), far) - np.log(_RATIO + 1)
        return mixture + np.log(np.exp(near - mixture).mean(axis=-1, keepdims=True))


def _sobol_points(size: int, start: int, stop: int, replicates: Sequence[int]) -> Array:
    """Return (size, R, stop - start) points of shifted Sobol' sequences in the open unit cube."""
    shifts = np.array([np.random.default_rng(k).integers(2**_BITS, size=size) for k in replicates])
    digits = _sobol_digits(size, (stop - 1).bit_length())[start:stop]
    return ((digits.T[:, None] ^ shifts.T[..., None]) + 0.5) / 2**_BITS


@lru_cache(maxsize=32)
def _sobol_digits(size: int, power: int) -> NDArray[np.int32]:
    from scipy.stats import qmc  # slow to import, and a balanced design's table does without

    return (qmc.Sobol(size, bits=_BITS, rng=0).random_base2(power) * 2**_BITS).astype(np.int32)

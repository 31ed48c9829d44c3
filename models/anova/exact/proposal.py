"""An importance proposal for the log g's, with quasi-random points that are the same on every run.

Over log g a posterior is a cliff on one side and a long slope on the other, which no normal or t
fits in many dimensions. So most points come from the product of the posterior's own profiles along
the axes that its curvature at the mode makes uncorrelated, as in Geweke's (1989) split densities.
The rest come from a wide t, which covers the curved ridges of a design with few subjects.
"""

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

    def sample(self, start: int, stop: int, replicate: int) -> tuple[Array, Array]:
        """Return a stretch of one replicate's points, (K, d), and their log densities, (K,)."""
        size = len(self.mode)
        *uniforms, radial = sobol_points(size + 1, stop, replicate, start).T
        below = np.pad(self.masses.cumsum(axis=1), [(0, 0), (1, 0)])
        near = [np.interp(u, each, _EDGES) for u, each in zip(uniforms, below, strict=True)]
        few = slice(len(radial) // _RATIO)
        far = _WIDTH * special.ndtri(np.array(uniforms)[:, few]) / np.sqrt(-np.log(radial[few]))
        scores = np.hstack([near, far])
        log_volume = np.log(np.diag(self.root)).sum()
        return self.mode + (self.root @ scores).T, self._log_density(scores) - log_volume

    def _log_density(self, scores: Array) -> Array:
        """Return the log density of the mixture at a stretch's (d, K) distances along the axes.

        It is rescaled so that the stretch integrates the profiles' product to exactly one. That is
        a control variate, which removes most of the error where the posterior is near the product.
        """
        size = len(scores)
        steps = np.pad(
            np.log(self.masses / np.diff(_EDGES)), [(0, 0), (1, 1)], constant_values=-np.inf
        )
        near = np.take_along_axis(steps, np.searchsorted(_EDGES, scores), axis=1).sum(axis=0)
        far = special.gammaln(size / 2 + 1) - size / 2 * np.log(2 * np.pi * _WIDTH**2)
        far -= (size / 2 + 1) * np.log1p((scores**2).sum(axis=0) / (2 * _WIDTH**2))
        mixture = np.logaddexp(near + np.log(_RATIO), far) - np.log(_RATIO + 1)
        return mixture + np.log(np.exp(near - mixture).mean())


def sobol_points(size: int, stop: int, replicate: int = 0, start: int = 0) -> Array:
    """Return points `start` to `stop` of a Sobol' sequence in the open unit cube of `size` axes."""
    shift = np.random.default_rng(replicate).integers(2**_BITS, size=size)
    return ((_sobol_digits(size, (stop - 1).bit_length())[start:stop] ^ shift) + 0.5) / 2**_BITS


@lru_cache(maxsize=32)
def _sobol_digits(size: int, power: int) -> NDArray[np.int32]:
    from scipy.stats import qmc  # slow to import, and a balanced design's table does without

    return (qmc.Sobol(size, bits=_BITS, rng=0).random_base2(power) * 2**_BITS).astype(np.int32)

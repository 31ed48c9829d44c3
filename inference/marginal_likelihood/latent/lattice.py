"""Randomly shifted lattice rules: quadrature that is unbiased (Cranley and Patterson 1976).

Every node alone is a draw from the rule's density, so the mean weight is an importance sampling
estimate. But the nodes are evenly spread, so that in a few dimensions its variance falls far
faster than one over their number.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

from exactbayes.models.core.types import Array

_N_TUNED = 8  # the leading coordinates of a group, for which the lattice is chosen


class Rule(NamedTuple):
    """A lattice of prime `size`, for a centred logistic or normal density of this scale.

    Normal nodes come with their mirror images, which cancel the skew of a large group. With an
    `inner` size, the leaves of a nested design have a logistic rule of their own at each node.
    """

    size: int
    scale: float = 1.0
    logistic: bool = False
    inner: int = 1

    @property
    def n_nodes(self) -> int:
        return self.inner * (self.size if self.logistic else 2 * self.size)

    def draw(
        self, n_points: int, places: NDArray[np.intp], rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """Return nodes (size, n_points, dim), without images, and the log density of each entry.

        `places` (dim,) counts the coordinates within each group.
        """
        multipliers = _multipliers(self.size, int(places.max()) + 1)[places]
        cells = np.outer(np.arange(self.size), multipliers)[:, None] % self.size / self.size
        u = cells + rng.random((n_points, len(places)))
        u = np.maximum(u - (u >= 1), 1e-300)
        if self.logistic:
            below, above = np.log(u), np.log(1 - u)
            return self.scale * (below - above), below + above - np.log(self.scale)
        z = ndtri(u)
        return self.scale * z, -0.5 * z * z - np.log(self.scale * np.sqrt(2 * np.pi))


@cache
def _multipliers(size: int, dim: int) -> NDArray[np.intp]:
    """Choose the generating vector one component at a time (Sloan, Kuo and Joe 2002)."""
    candidates = np.arange(1, max(size, 2))
    u = np.outer(candidates, np.arange(size)) % size / size
    factors, product, chosen = 1 + 3 * (u * u - u + 1 / 6), np.ones(size), []
    for _ in range(min(dim, _N_TUNED)):
        chosen.append(best := (factors @ product).argmin())
        product = product * factors[best]
    others = np.random.default_rng(0).choice(candidates, dim - len(chosen))
    return np.concatenate([candidates[chosen], others])

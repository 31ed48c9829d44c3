"""The posterior as a finite mixture over the subsets that a survey kept."""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy import special

from exactbayes.models.core.types import Array
from exactbayes.models.numerics.integral import log_sum
from exactbayes.models.numerics.line import EXP, LineDensity, integrate_line
from exactbayes.models.selection.exact.reservoir import Reservoir
from exactbayes.models.selection.exact.space import SUBSET, SubsetSpace

_BLOCK = 2**20  # numbers in one working array
_SUBSETS_AT_ONCE = 1024  # with a few hundred nodes each, they fill a working array
_COMPONENT = np.dtype([*SUBSET.descr, ("g", float), ("variance", float)])  # a subset at one node


class Components:
    """Weighted components, each a subset with one value of its slab's scales."""

    def __init__(self, space: SubsetSpace, subsets: NDArray) -> None:
        self._space, self._subsets = space, subsets
        self._slab, self._coordinates = space.slab, space.coordinates

    @property
    def records(self) -> NDArray:
        """(n_components,) records."""
        return self._thinned[0]

    @cached_property
    def weights(self) -> Array:
        """(n_components,), adding up to 1."""
        return special.softmax(self.records["log_weight"])

    def size_and_draws(self) -> tuple[int, float]:
        """Bound the number of components, and the independent draws that they are worth."""
        if not self._slab.has_nodes:
            return len(self._subsets), np.inf
        if len(self._subsets) > _SUBSETS_AT_ONCE:  # the components would take long to build
            return self._space.capacity, self._space.capacity
        return len(self.records), self._thinned[1]

    def project(self, rows: Array) -> tuple[Array, Array]:
        """Return the location and squared scale of ``rows @ beta``, each (n_rows, n_components)."""
        working = rows @ self._coordinates.basis
        flat = self._slab.scales.n_flat * self._coordinates.intercept_leverage(working)
        loc, squared = np.empty((2, len(self.records), len(rows)))
        for fits in self._coordinates.fits(self._space.columns, self.records["number"], len(rows)):
            shrink, noise = _shrink_and_noise(self.records[fits.where])
            fitted, leverage, unseen = fits.at(working)
            loc[fits.where] = shrink * fitted
            seen = shrink * leverage + (1 - shrink) * flat
            squared[fits.where] = noise * seen + self._slab.unseen_variance * unseen
        return (loc + rows @ self._coordinates.shift).T.copy(), squared.T.copy()

    def draw(self, size: int, rng: np.random.Generator) -> tuple[NDArray, Array, Array]:
        """Draw components (size,), coefficients (size, p) and noise sds (size,)."""
        records = self.records[rng.choice(len(self.records), size, p=self.weights)]
        for block in np.array_split(records, size // _SUBSETS_AT_ONCE + 1):
            block["g"], block["variance"] = self._slab.draw_scales(block, rng)
        working = np.empty((size, len(self._coordinates.shift)))
        for fits in self._coordinates.fits(self._space.columns, records["number"], 1):
            shrink, noise = _shrink_and_noise(records[fits.where])
            seen, unseen = (np.vecmat(rng.standard_normal(x.shape[:2]), x) for x in fits[2:])
            working[fits.where] = shrink * fits.coefficients + np.sqrt(shrink * noise) * seen
            working[fits.where] += np.sqrt(self._slab.unseen_variance) * unseen
        sd = np.sqrt(records["variance"])
        if self._slab.scales.n_flat:
            working[:, self._coordinates.intercept] = sd * rng.standard_normal(size)
        return records, self._coordinates.shift + working @ self._coordinates.basis.T, sd

    def noise_sd(self) -> LineDensity:
        """Return the posterior of σ."""
        log_weights = special.log_softmax(self.records["log_weight"])

        def log_density(log_sd: Array) -> Array:
            blocks = np.array_split(log_sd[:, None], len(log_sd) * len(log_weights) // _BLOCK + 1)
            each = (self._slab.log_noise_densities(x, self.records) + log_weights for x in blocks)
            return np.concatenate([log_sum(block, axis=1) for block in each])

        centre = self.weights @ np.log(self.records["variance"]) / 2
        return integrate_line(log_density, centre, 2 / np.sqrt(self._slab.scales.n)).mapped(EXP)

    @cached_property
    def _thinned(self) -> tuple[NDArray, float]:
        reservoir = Reservoir(self._space.capacity)
        # Subsets of one rank need much the same quadrature nodes.
        by_rank = self._subsets[np.argsort(self._subsets["rank"], kind="stable")]
        for subsets in np.array_split(by_rank, len(by_rank) // _SUBSETS_AT_ONCE + 1):
            log_evidence, g, variance = self._slab.conditionals(subsets)
            records = np.empty(log_evidence.shape, _COMPONENT, order="F")
            records[list(SUBSET.names or ())] = subsets
            records["log_weight"] += special.log_softmax(log_evidence, axis=0)
            records["g"], records["variance"] = g, variance
            reservoir.add(records.ravel(order="F"))
        return reservoir.finish()


def _shrink_and_noise(records: NDArray) -> tuple[Array, Array]:
    return 1 / (1 + 1 / records["g"][:, None]), records["variance"][:, None]

"""The posterior as a finite mixture over the subsets that the enumeration kept."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special

from exactbayes.models.core.protocol import Array
from exactbayes.models.numerics.integral import log_sum
from exactbayes.models.numerics.line import EXP, LineDensity, integrate_line
from exactbayes.models.selection.condense import COARSE, EFFECTIVE_DRAWS, POINTS
from exactbayes.models.selection.enumeration import SUBSET, Enumeration
from exactbayes.models.selection.reservoir import Reservoir
from exactbayes.models.selection.slabs import MixedSlab

CAPACITY = 2**15
_BLOCK = 2**20  # numbers in one working array
_SUBSETS_AT_ONCE = 1024

_COMPONENT = np.dtype([*SUBSET.descr, ("g", float), ("variance", float)])


class Fits(NamedTuple):
    """Least-squares fits of m subsets of k columns each, in working coefficients."""

    where: NDArray[np.intp]  # (m,), positions among the subsets asked for
    coefficients: Array  # (m, p)
    root: Array  # (m, k, p), whose rows' outer products add up to the inverse of R'R
    unseen: Array  # (m, k or 0, p), unit rows along which no row informs the subset, or zero rows


class Components:
    """Weighted components, each a subset with one value of its slab's scales."""

    def __init__(self, enumeration: Enumeration, subsets: NDArray) -> None:
        self._enumeration, self._subsets = enumeration, subsets
        self._slab, self._coordinates = enumeration.slab, enumeration.coordinates

    @property
    def records(self) -> NDArray:
        """(n_components,) records."""
        return self._thinned[0]

    @cached_property
    def _thinned(self) -> tuple[NDArray, float]:
        reservoir = Reservoir(CAPACITY)
        # Subsets of one rank need much the same quadrature nodes.
        by_rank = self._subsets[np.argsort(self._subsets["rank"], kind="stable")]
        for subsets in np.array_split(by_rank, len(by_rank) // _SUBSETS_AT_ONCE + 1):
            log_evidence, g, variance = self._slab.conditionals(
                subsets["rank"], subsets["residual"], subsets["log_det"]
            )
            records = np.empty(log_evidence.shape, _COMPONENT, order="F")
            for name in SUBSET.names or ():
                records[name] = subsets[name]
            records["log_weight"] += special.log_softmax(log_evidence, axis=0)
            records["g"], records["variance"] = g, variance
            reservoir.add(records.ravel(order="F"))
        return reservoir.finish()

    @cached_property
    def weights(self) -> Array:
        """(n_components,), adding up to 1."""
        return special.softmax(self.records["log_weight"])

    def effective_draws(self, of_subsets: float) -> float:
        """Lower the accuracy of the kept subsets by that of thinning and condensing components."""
        variance, count = 1 / of_subsets, len(self._subsets)
        if isinstance(self._slab, MixedSlab):
            if count > _SUBSETS_AT_ONCE:  # a bound, as the components take long to build
                return 1 / (variance + 1 / CAPACITY)
            variance, count = variance + 1 / self._thinned[1], len(self.records)
        if count > POINTS * COARSE:
            variance += 1 / EFFECTIVE_DRAWS
        return 1 / variance if variance > 1e-20 else np.inf

    def project(self, rows: Array) -> tuple[Array, Array]:
        """Return the location and squared scale of ``rows @ beta``, each (n_rows, n_components)."""
        working = rows @ self._coordinates.basis
        loc, squared = np.empty((2, len(self.records), len(rows)))
        for fits in self._fits(self.records["bits"], len(rows)):
            shrink, noise = self._shrink_and_noise(self.records[fits.where])
            loc[fits.where] = shrink * (fits.coefficients @ working.T)
            squared[fits.where] = shrink * noise * _squared_lengths(fits.root, working)
            squared[fits.where] += self._slab.unseen_variance * _squared_lengths(
                fits.unseen, working
            )
            if self._slab.flat_intercept:
                squared[fits.where] += (
                    (1 - shrink) * noise * working[:, self._enumeration.intercept] ** 2
                )
        return (loc + rows @ self._coordinates.shift).T.copy(), squared.T.copy()

    def draw(self, size: int, rng: np.random.Generator) -> tuple[NDArray, Array, Array]:
        """Draw components (size,), coefficients (size, p) and noise sds (size,)."""
        records = self.records[rng.choice(len(self.records), size, p=self.weights)]
        for block in np.array_split(records, size // _SUBSETS_AT_ONCE + 1):
            block["g"], block["variance"] = self._slab.draw_scales(block, rng)
        working = np.empty((size, len(self._coordinates.shift)))
        for fits in self._fits(records["bits"], 1):
            shrink, noise = self._shrink_and_noise(records[fits.where])
            working[fits.where] = (
                shrink * fits.coefficients
                + np.sqrt(shrink * noise) * _random_sum(fits.root, rng)
                + np.sqrt(self._slab.unseen_variance) * _random_sum(fits.unseen, rng)
            )
        sd = np.sqrt(records["variance"])
        if self._slab.flat_intercept:
            working[:, self._enumeration.intercept] = sd * rng.standard_normal(size)
        return records, self._coordinates.shift + working @ self._coordinates.basis.T, sd

    def noise_sd(self) -> LineDensity:
        """Return the posterior of σ."""
        log_weights = special.log_softmax(self.records["log_weight"])

        def log_density(log_sd: Array) -> Array:
            blocks = np.array_split(log_sd[:, None], len(log_sd) * len(log_weights) // _BLOCK + 1)
            each = (self._slab.log_noise_densities(x, self.records) + log_weights for x in blocks)
            return np.concatenate([log_sum(block, axis=1) for block in each])

        centre = self.weights @ np.log(self.records["variance"]) / 2
        return integrate_line(log_density, centre, 2 / np.sqrt(self._enumeration.n)).mapped(EXP)

    @staticmethod
    def _shrink_and_noise(records: NDArray) -> tuple[Array, Array]:
        return 1 / (1 + 1 / records["g"][:, None]), records["variance"][:, None]

    def _fits(self, bits: NDArray[np.int64], n_rows: int) -> Iterator[Fits]:
        """Fit subsets in blocks of one size, small enough to be multiplied by `n_rows` rows."""
        columns = self._enumeration.subsets.columns_of(self._enumeration.indicators(bits))
        sizes, width = columns.sum(axis=1), max(columns.shape[1], n_rows)
        order = np.argsort(bits, kind="stable")
        for size in np.unique(sizes):
            group = order[sizes[order] == size]
            step = _BLOCK // ((size + 1) * width) + 1
            for where in np.split(group, np.arange(step, len(group), step)):
                _, first, again = np.unique(bits[where], return_index=True, return_inverse=True)
                yield Fits(where, *(part[again] for part in self._solve(columns[where[first]])))

    def _solve(self, columns: NDArray[np.bool_]) -> tuple[Array, Array, Array]:
        """Return the arrays of `Fits` for (m, p) indicators with equally many columns."""
        triangle, tolerance = self._coordinates.triangles[0], self._coordinates.tolerance
        chosen = np.nonzero(columns)[1].reshape(len(columns), -1)
        stack = triangle.T[np.column_stack([chosen, np.full(len(chosen), -1)])].mT
        factor = np.linalg.qr(stack, mode="r")
        square, target = factor[:, :-1, :-1], factor[:, :-1, -1]
        if tolerance:
            left, singular, right = np.linalg.svd(square)
            seen = (singular > tolerance)[..., None]
            root, unseen = right / np.where(seen, singular[..., None], np.inf), right * ~seen
            root *= triangle[:, chosen].any(axis=0)[:, None]  # exact zeros for a constant column
            target = np.vecmat(target, left)
        else:
            root, unseen = np.linalg.inv(square).mT, square[:, :0]
        place = np.eye(columns.shape[1])[chosen]
        return np.vecmat(np.vecmat(target, root), place), root @ place, unseen @ place


def _squared_lengths(stack: Array, rows: Array) -> Array:
    """Return |stack[i] @ rows[j]|² for a (m, k, p) stack, by one matrix product."""
    products = (stack.reshape(-1, rows.shape[1]) @ rows.T).reshape(*stack.shape[:2], len(rows))
    return np.einsum("mkr,mkr->mr", products, products)


def _random_sum(stack: Array, rng: np.random.Generator) -> Array:
    return np.vecmat(rng.standard_normal(stack.shape[:2]), stack)

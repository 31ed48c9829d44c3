"""Interpolate a slab's integrals, so that millions of subsets need a few thousand of them.

For each rank they are smooth functions of the residual alone. They are tabulated against
``log(1 - n log(1 - R²))``, which resolves both R² of order 1/n and R² next to 1.
"""

import numpy as np

from exactbayes.models.core.types import Array
from exactbayes.models.selection.exact.slab import Fit, Slab

_TOLERANCE = 1e-8  # of the table before its last halving, which divides the error by about 16
_FIRST_CELLS, _MOST_CELLS = 64, 2**14  # the fewest that show a bend; enough for any R²


class AveragesTable:
    """`Slab.averages` by cubic splines, for `ranks` and residuals down to `least`."""

    def __init__(self, slab: Slab, ranks: range, least: float) -> None:
        from scipy.interpolate import CubicSpline

        self._slab, self._ranks = slab, ranks
        self._span = np.log1p(slab.scales.n * max(np.log(slab.total / least), 1.0))
        self.error = 0.0
        pieces, cells = [], _FIRST_CELLS
        for rank in ranks:
            knots = np.linspace(0, 1, cells + 1)
            values = self._compute(rank, knots)
            rounding = 100 * np.spacing(
                slab.scales.n * np.log(slab.total / least) + abs(values[0, 0])
            )
            miss = np.inf
            while miss > _TOLERANCE + rounding and len(knots) <= _MOST_CELLS:
                middles, where = (knots[:-1] + knots[1:]) / 2, np.arange(1, len(knots))
                fresh = self._compute(rank, middles)
                miss = np.abs(CubicSpline(knots, values)(middles) - fresh).max()
                knots, values = np.insert(knots, where, middles), np.insert(values, where, fresh, 0)
            self.error = max(self.error, miss)
            cells = max(len(knots) // 2, _FIRST_CELLS)  # the next rank needs about as many
            pieces.append(CubicSpline(np.arange(len(knots)), values).c.transpose(0, 2, 1))
        self._cells = np.array([piece.shape[-1] for piece in pieces])
        self._starts = self._cells.cumsum() - self._cells
        self._coefficients = np.concatenate(pieces, axis=-1)  # (4, 6, all cells)

    def averages(self, subsets: Fit) -> list[Array]:
        """Return what `Slab.averages` does."""
        rank, gain = subsets["rank"], np.maximum(np.log(self._slab.total / subsets["residual"]), 0)
        row = rank.astype(np.intp) - self._ranks.start
        cells = self._cells[row]
        place = np.log1p(self._slab.scales.n * gain) / self._span * cells
        cell = np.minimum(place.astype(np.intp), cells - 1)
        place -= cell
        cell += self._starts[row]
        values = self._coefficients[0].take(cell, axis=1, mode="clip")
        for coefficients in self._coefficients[1:]:
            values *= place
            values += coefficients.take(cell, axis=1, mode="clip")
        shrink, spread, *noise = np.exp(values[1:], out=values[1:])
        log_evidence = values[0] + (self._slab.scales.n - rank) / 2 * gain
        return [log_evidence, shrink, spread, *noise]

    def _compute(self, rank: int, places: Array) -> Array:
        """Return the (m, 6) values to interpolate: logs, less the evidence's leading term."""
        slab = self._slab
        gain = np.expm1(places * self._span) / slab.scales.n
        fit = {"rank": np.full(gain.shape, rank), "residual": slab.total * np.exp(-gain)}
        log_evidence, shrink, spread, *noise = slab.averages(fit | {"log_det": 0 * gain})
        leading = (slab.scales.n - rank) / 2 * gain
        return np.column_stack([log_evidence - leading, *np.log([shrink, spread, *noise])])

"""The rows of a mixed model, in the arrays that the engine takes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy import linalg

from exactbayes.models.core.types import Array
from exactbayes.models.data.design import Design
from exactbayes.models.gaussian_linear.exact.variance_components import VarianceComponents
from exactbayes.models.gaussian_linear.grouping import Grouping

EXACT_FIT = (
    "the coefficients and group effects fit y exactly, or so nearly that rounding hides the "
    "noise. Is y constant within groups, or is each row repeated?"
)
WORST_ROUNDING = 0.01  # of a log likelihood
_RESOLUTION = 1e-13  # of the largest response: some hundreds of its last digit
_LADDER = np.exp(np.arange(-2.0, 14.0, 0.5))  # group sds, in standard errors of a group's effect


@dataclass(frozen=True, eq=False)
class Rows:
    """n rows, of which row i stands for ``counts[i]`` with the noise sd ``sigma * noise[i]``.

    `terms` has one grouping for each group term, and `factors` the places of each factor's terms.
    A sigma below `resolution` is the rounding of the responses as they were given. It is zero
    where the noise is known, since an exact fit then does no harm.
    """

    X: Array
    y: Array
    terms: tuple[Grouping, ...]
    factors: tuple[tuple[int, ...], ...]
    counts: Array
    noise: Array
    resolution: float

    @classmethod
    def of(cls, design: Design, y: Array, weights: Array | None, noise_sd: Array | None) -> Self:
        """Take the rows of a design, with any offset taken off `y`."""
        terms = tuple(Grouping(t.codes, t.matrix, len(t.levels)) for t in design.groups)
        names = [term.factor for term in design.groups]
        factors = dict.fromkeys(tuple(j for j, x in enumerate(names) if x == own) for own in names)
        counts, noise = (np.ones(len(y)) if each is None else each for each in (weights, noise_sd))
        resolution = _RESOLUTION * (noise_sd is None) * (np.abs(y[counts > 0]).max() or 1.0)
        y = y if design.offset is None else y - design.offset
        return cls(design.matrix, y, terms, tuple(factors), counts, noise, resolution)

    def at(self, design: Design, new: Any) -> Self:
        """Return new rows of the same design. Their `y` is their offset."""
        X = design.transform(new)
        terms = tuple(Grouping(*term.at(new), len(term.levels)) for term in design.groups)
        ones = np.ones(len(X))
        y = ones * design.offset_at(new)
        return replace(self, X=X, y=y, terms=terms, counts=ones, noise=ones)

    def take(self, rows: NDArray[Any] | slice) -> Self:
        """Return some of the rows. Every factor keeps all its levels."""
        terms = tuple(Grouping(t.levels[rows], t.columns[rows], t.n_levels) for t in self.terms)
        X, y, counts, noise = (each[rows] for each in (self.X, self.y, self.counts, self.noise))
        return replace(self, X=X, y=y, terms=terms, counts=counts, noise=noise)

    @property
    def n(self) -> int:
        """The number of observations."""
        return int(self.counts.sum())

    @property
    def precision(self) -> Array:
        """(n,) weights of the rows in the sum of squares."""
        return self.counts / self.noise**2

    @cached_property
    def log_det_shift(self) -> float:
        """What turns the engine's log determinant, of single rows, into that of repeated ones."""
        used = self.counts > 0
        return float(np.log(self.precision[used]).sum() + 2 * self.counts @ np.log(self.noise))

    @property
    def groupings(self) -> list[Grouping]:
        """One grouping for each factor, with its terms side by side."""
        of_factors = ([self.terms[j] for j in places] for places in self.factors)
        return [ts[0]._replace(columns=np.hstack([t.columns for t in ts])) for ts in of_factors]

    def locate(self, term: int) -> tuple[int, slice]:
        """Return a term's factor, and the place of its columns among that factor's."""
        factor = next(f for f, places in enumerate(self.factors) if term in places)
        start = sum(self.terms[j].columns.shape[1] for j in self.factors[factor] if j < term)
        return factor, slice(start, start + self.terms[term].columns.shape[1])

    def by_factor(self, roots: Sequence[Array]) -> list[Array]:
        """Join each term's (K, k, k) roots into a block-diagonal one for each factor."""
        ends = [self.locate(places[-1])[1].stop for places in self.factors]
        joined = [np.zeros((len(roots[0]), k, k)) for k in ends]
        for term, root in enumerate(roots):
            factor, place = self.locate(term)
            joined[factor][:, place, place] = root
        return joined

    def engine(self, n_flat: int, mean: Array | None = None) -> VarianceComponents:
        """Reduce the rows that count. The last `n_flat` columns have a flat prior."""
        rows, floor = self.take(self.counts > 0), float(self.resolution == 0)
        options: dict[str, Any] = {"n_flat": n_flat, "weights": rows.precision, "mean": mean}
        return VarianceComponents(rows.X, rows.y, rows.groupings, floor=floor, **options)

    def unit_root(self, term: int, correlated: bool) -> Array:
        """Return the (k, k) Λ of effects as large as their errors in an average group."""
        _, columns, n_levels = self.terms[term]
        scaled = columns * np.sqrt(self.precision / n_levels)[:, None]
        if correlated:
            return linalg.solve_triangular(np.linalg.qr(scaled, mode="r"), np.eye(len(scaled.T)))
        return np.diag(1 / np.linalg.norm(scaled, axis=0).clip(np.finfo(float).tiny ** 0.25))

    def rough_sizes(self, known_sigma: float | None) -> tuple[Array, float]:
        """Fit each term alone, for a start: return its multiple of `unit_root`, and sigma."""
        sizes, variances = [], []
        for place, term in enumerate(self.terms):
            alone = replace(self, X=self.X[:, :0], terms=(term,), factors=((0,),))
            roots = _LADDER[:, None, None] * self.unit_root(place, correlated=False)
            fit = alone.engine(0).integrate(np.zeros((len(roots), 0)), [roots])
            variance = fit.squares / self.n if known_sigma is None else known_sigma**2 + 0 * _LADDER
            deviance = fit.log_det + self.n * np.log(variance) + fit.squares / variance
            best = np.nan_to_num(deviance, nan=np.inf).argmin()
            sizes.append(_LADDER[best])
            variances.append(variance[best])
        total = self.precision @ self.y**2 / self.n
        return np.array(sizes), known_sigma or float(np.sqrt(min(variances, default=total)))

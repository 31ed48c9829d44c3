"""One pass over every subset of a model, in bounded memory."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray
from scipy import special

from exactbayes.models.core.protocol import Array
from exactbayes.models.linear.reduction import RANK_TOLERANCE, Reduction, reduce_rows
from exactbayes.models.priors.coefficients import JZSPrior, NormalInverseGamma, NormalPrior
from exactbayes.models.priors.linear import UnitInformationPrior
from exactbayes.models.selection import slabs, tree
from exactbayes.models.selection.coordinates import Coordinates
from exactbayes.models.selection.subset_prior import SubsetPrior
from exactbayes.models.selection.table import AveragesTable

if TYPE_CHECKING:
    from exactbayes.models.selection.model import SpikeSlabRegression

type Keeper = Callable[[NDArray], None]

MAX_TERMS = 28
_WORTH_A_TABLE = 2**13  # subsets
_LOW_BITS = MAX_TERMS // 2
_NO_RESIDUAL = 1e-30  # of the total: it stands for zero where a subset has a column for each row

SUBSET = np.dtype(
    [("bits", np.int64)]
    + [(name, float) for name in ("log_weight", "log_evidence", "rank", "residual", "log_det")]
)


class Averages(NamedTuple):
    """Posterior averages over every subset."""

    log_evidence: float
    inclusion: Array  # (n_terms,)
    mean: Array  # (p,), of the working coefficients
    covariance: Array  # (p, p)
    noise_variance: float
    noise_sd: float


class Enumeration:
    """The subsets of a model. Bit j of a subset stands for the term ``order[j]``."""

    def __init__(self, model: SpikeSlabRegression) -> None:
        self.subsets, self.intercept = model.subsets, model.candidates.intercept
        self.recoding = model.candidates.recoding
        self.n = len(model.y)
        widths, free = self.subsets.members.sum(axis=1), np.flatnonzero(self.subsets.free)
        # A term is decided after its lower terms. Apart from that, most nodes are near the leaves,
        # so the wide terms are cheapest near the root.
        self.order = free[np.lexsort((-widths[free], self.subsets.needs.sum(axis=1)[free]))]
        self._widths = widths[self.order].tolist()
        _check_size(self._widths, self.subsets)
        data = reduce_rows(model.candidates.matrix, model.y, self.intercept)
        self.coordinates, self.slab = _read_prior(model, data)
        self._rank, self._rss = data.rank, data.rss
        self._rounding = (RANK_TOLERANCE * np.linalg.norm(model.y)) ** 2 if data.rss == 0 else -1.0

    def run(self, keepers: Sequence[Keeper]) -> Averages:
        """Visit every subset, handing them to each keeper in batches of `SUBSET` records."""
        forced = np.flatnonzero(self.subsets.columns_of(self.subsets.inclusion == 1))
        columns = np.concatenate([forced, np.nonzero(self.subsets.members[self.order])[1]])
        needs = self.subsets.needs[np.ix_(self.order, self.order)] @ 2 ** np.arange(len(self.order))
        walk = tree.Walk(
            self._widths,
            needs.tolist(),
            self.coordinates.tolerance,
            lambda x: self._score(x, keepers),
        )
        start = tree.root(self.coordinates.triangles, columns)
        log_weight, mean, covariance, averages = (
            part[..., 0] for part in tree.sum_subsets(start, len(forced), walk)
        )
        inclusion = self.subsets.inclusion.copy()
        inclusion[self.order] = np.minimum(averages[:2:-1], 1)
        place = np.eye(len(self.coordinates.shift))[:, columns]
        mean, covariance = place @ mean[:-1], place @ covariance[:-1, :-1] @ place.T
        if self.slab.flat_intercept:
            covariance[self.intercept, self.intercept] = averages[1]
        return Averages(float(log_weight), inclusion, mean, covariance, *averages[1:3])

    def indicators(self, bits: NDArray[np.int64]) -> NDArray[np.bool_]:
        """Turn (m,) subsets into (m, n_terms) indicators."""
        included = np.tile(self.subsets.inclusion == 1, (len(bits), 1))
        included[:, self.order] = _unpack(bits, len(self.order))
        return included

    def null_log_evidence(self) -> float:
        """Return the log evidence of the model with no term but any intercept."""
        columns = np.flatnonzero(~self.subsets.members.any(axis=0))
        null, _ = tree.include(tree.root(self.coordinates.triangles, columns), len(columns), 0.0)
        return self.slab.averages(null.rank, self._residual(null), null.log_det)[0].item()

    @property
    def table_error(self) -> float:
        """A bound on what interpolation adds to the error of any log evidence."""
        return self._table.error if self._table else 0.0

    @cached_property
    def _table(self) -> AveragesTable | None:
        if not isinstance(self.slab, slabs.MixedSlab) or self.subsets.count < _WORTH_A_TABLE:
            return None
        ranks = range(int(self.intercept is not None), self._rank + 1)
        return AveragesTable(self.slab, ranks, self._rss or _NO_RESIDUAL * self.slab.total)

    @cached_property
    def _log_prior_parts(self) -> tuple[Array, Array, Array]:
        """Tables that add up to the log prior: by the low bits, the high bits and the size."""
        log_odds, by_size = self.subsets.log_probability
        low, high = (
            _unpack(np.arange(2 ** len(part)), len(part)) @ part
            for part in np.split(log_odds[self.order], [_LOW_BITS])
        )
        return low, high, by_size

    def _score(self, leaves: tree.Nodes, keepers: Sequence[Keeper]) -> tree.Totals:
        bits, fit = leaves.subset, (leaves.rank, self._residual(leaves), leaves.log_det)
        log_evidence, shrink, spread, *noise = (self._table or self.slab.averages)(*fit)
        low, high, by_size = self._log_prior_parts
        log_prior = low[bits & 2**_LOW_BITS - 1] + high[bits >> _LOW_BITS]
        log_weight = log_evidence + log_prior + by_size[np.bitwise_count(bits)]
        records = np.rec.fromarrays([bits, log_weight, log_evidence, *fit], SUBSET)
        for keep in keepers:
            keep(records.view(SUBSET, np.ndarray))
        averages = np.array(noise) * _moment_ratios(self.slab.df)
        return tree.Totals(log_weight, shrink[None], spread[None, None], averages)

    def _residual(self, leaves: tree.Nodes) -> Array:
        residual = leaves.residual
        if not isinstance(self.slab, slabs.MixedSlab):
            return residual
        saturated = leaves.rank >= self.n
        exact = ~saturated & (residual <= self._rounding)
        if exact.any():
            smallest = self.indicators(leaves.subset[exact][[leaves.rank[exact].argmin()]])[0]
            terms = [
                term for term, is_in in zip(self.subsets.terms, smallest, strict=True) if is_in
            ]
            raise ValueError(
                f"the terms {terms} fit the response exactly, so their evidence is infinite under "
                "this prior: use GPrior, or a prior that states the noise"
            )
        return np.where(saturated, _NO_RESIDUAL * self.slab.total, residual)


def _check_size(widths: list[int], subsets: SubsetPrior) -> None:
    remedy = "force or drop some terms, or draw from the posterior with sample(model)"
    if len(widths) > MAX_TERMS:
        raise ValueError(
            f"{len(widths)} free terms are too many predictors to enumerate: the limit is "
            f"{MAX_TERMS}; {remedy}"
        )
    if tree.work(widths) * subsets.count / 2 ** len(widths) > 2**MAX_TERMS:
        raise ValueError(
            f"{len(widths)} free terms with {sum(widths)} columns are too many to enumerate: the "
            f"limit is the work of {MAX_TERMS} one-column predictors; {remedy}"
        )


def _read_prior(model: SpikeSlabRegression, data: Reduction) -> tuple[Coordinates, slabs.Slab]:
    prior, n, intercept = model.prior, data.n, model.candidates.intercept
    if isinstance(prior, NormalPrior):
        noise_sd = cast(float, prior.noise_sd)
        coordinates = Coordinates.with_prior_rows(data, prior.mean, np.diag(noise_sd / prior.sd))
        return coordinates, slabs.KnownNoiseSlab(n, noise_sd)
    if isinstance(prior, NormalInverseGamma):
        precision = prior.precision if prior.precision.ndim == 2 else np.diag(prior.precision)
        root = np.linalg.cholesky(precision, upper=True)
        coordinates = Coordinates.with_prior_rows(data, prior.mean, root)
        return coordinates, slabs.InverseGammaSlab(n, prior.shape, prior.scale)
    centre = prior.centre if isinstance(prior, UnitInformationPrior) else float(model.y.mean())
    coordinates = Coordinates.centred(data, intercept, centre)
    total = float(np.sum(coordinates.triangles[0, :, -1] ** 2))
    if isinstance(prior, UnitInformationPrior):
        return coordinates, slabs.UnitInformationSlab(n, total, prior.spread)
    if isinstance(prior, JZSPrior):
        return coordinates, slabs.JZSSlab(n, total, prior.scale, intercept is not None)
    return coordinates, slabs.ZellnerSlab(n, total, prior.g or n, intercept is not None)


def _moment_ratios(df: float) -> Array:
    """Turn means of a t's squared scale (twice) and scale into means of σ² and σ, as (3, 1).

    With two or fewer degrees of freedom there is no variance, and the moments go unused.
    """
    if not 2 < df < np.inf:
        return np.ones((3, 1))
    return np.c_[[df / (df - 2), df / (df - 2), np.sqrt(df / 2) / special.poch((df - 1) / 2, 0.5)]]


def _unpack(bits: NDArray[np.int64], count: int) -> NDArray[np.int64]:
    return bits[:, None] >> np.arange(count) & 1

"""One pass over every subset of a model, in bounded memory."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special

from exactbayes.models.core.types import Array
from exactbayes.models.gaussian_linear.exact.prior import gram_multiple, precision_root
from exactbayes.models.gaussian_linear.exact.reduction import reduce_rows
from exactbayes.models.gaussian_linear.exact.scales import Scales
from exactbayes.models.numerics.qr import RANK_TOLERANCE
from exactbayes.models.priors.linear import LinearPrior, StatedPrior, UnitInformationPrior
from exactbayes.models.selection.candidates import Candidates
from exactbayes.models.selection.exact import tree
from exactbayes.models.selection.exact.coordinates import Coordinates
from exactbayes.models.selection.exact.interpolation import AveragesTable
from exactbayes.models.selection.exact.slab import Fit, Slab
from exactbayes.models.selection.exact.subsets import count_by_size, log_prior_parts
from exactbayes.models.selection.subset_prior import SubsetPrior

type Keeper = Callable[[NDArray], None]

MAX_TERMS = 28  # a pass then takes about a minute
_WORTH_A_TABLE = 2**13  # subsets: about as many integrals as a table takes
_LOW_BITS = MAX_TERMS // 2  # the log prior is looked up in two small tables, not one huge one
_NO_RESIDUAL = 1e-30  # of the total: it stands for zero where a subset has a column for each row

# The record of one subset.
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

    def __init__(
        self,
        candidates: Candidates,
        y: Array,
        prior: LinearPrior,
        subsets: SubsetPrior,
        weights: Array | None = None,
    ) -> None:
        self.candidates, self.y, self.prior, self.subsets = candidates, y, prior, subsets
        self.weights = np.ones(len(y)) if weights is None else weights
        widths, free = subsets.members.sum(axis=1), np.flatnonzero(subsets.free)
        # A term is decided after its lower terms. Apart from that, most nodes are near the leaves,
        # so the wide terms are cheapest near the root.
        self.order = free[np.lexsort((-widths[free], subsets.needs.sum(axis=1)[free]))]
        self._widths = widths[self.order].tolist()
        self.count = _count_within_limits(self._widths, subsets)
        self.reduction = data = reduce_rows(candidates.matrix, y, candidates.intercept, weights)
        self.scales = scales = Scales.of(prior, data.n, candidates.intercept is not None)
        self._rounding = RANK_TOLERANCE**2 * (self.weights @ y**2) if data.rss == 0 else -1.0
        if isinstance(prior, StatedPrior):
            root = precision_root(prior) * np.sqrt(scales.fixed_penalty or np.nan)
            self.coordinates = Coordinates.with_prior_rows(data, prior.mean, root)
            self.slab = Slab(scales)
        else:
            mean = float(np.average(y, weights=weights))
            centre = prior.centre if isinstance(prior, UnitInformationPrior) else mean
            self.coordinates = Coordinates.centred(data, centre)
            total = float(np.sum(self.coordinates.triangles[0, :, -1] ** 2))
            self.slab = Slab(scales, gram_multiple(prior, data.n), total)

    def run(self, keepers: Sequence[Keeper]) -> Averages:
        """Visit every subset, handing them to each keeper in batches of `SUBSET` records."""
        forced = np.flatnonzero(self.subsets.columns_of(self.subsets.inclusion == 1))
        columns = np.concatenate([forced, np.nonzero(self.subsets.members[self.order])[1]])
        needs = self.subsets.needs[np.ix_(self.order, self.order)] @ 2 ** np.arange(len(self.order))
        score = partial(self._score, keepers)
        walk = tree.Walk(self._widths, needs.tolist(), self.coordinates.tolerance, score)
        totals = tree.sum_subsets(tree.root(self.coordinates.triangles, columns), len(forced), walk)
        log_weight, mean, covariance, averages = (part[..., 0] for part in totals)
        inclusion = self.subsets.inclusion.copy()
        inclusion[self.order] = np.minimum(averages[:2:-1], 1)
        place = np.eye(len(self.coordinates.shift))[:, columns]
        mean, covariance = place @ mean[:-1], place @ covariance[:-1, :-1] @ place.T
        if self.scales.n_flat:
            covariance[self.candidates.intercept, self.candidates.intercept] = averages[1]
        return Averages(float(log_weight), inclusion, mean, covariance, *averages[1:3])

    def indicators(self, bits: NDArray[np.int64]) -> NDArray[np.bool_]:
        """Turn (m,) subsets into (m, n_terms) indicators."""
        included = np.tile(self.subsets.inclusion == 1, (len(bits), 1))
        included[:, self.order] = _unpack(bits, len(self.order))
        return included

    def columns(self, bits: NDArray[np.int64]) -> NDArray[np.bool_]:
        """Turn (m,) subsets into (m, p) indicators of the candidates' columns."""
        return self.subsets.columns_of(self.indicators(bits))

    def null_log_evidence(self) -> float:
        """Return the log evidence of the model with no term but any intercept."""
        columns = np.flatnonzero(~self.subsets.members.any(axis=0))
        null, _ = tree.include(tree.root(self.coordinates.triangles, columns), len(columns), 0.0)
        return self.slab.averages(self._fit(null))[0].item()

    @cached_property
    def table(self) -> AveragesTable | None:
        """The interpolation of the slab's integrals, where there are enough of them."""
        if not self.slab.has_nodes or self.count < _WORTH_A_TABLE:
            return None
        ranks = range(int(self.candidates.intercept is not None), self.reduction.rank + 1)
        return AveragesTable(self.slab, ranks, self.reduction.rss or _NO_RESIDUAL * self.slab.total)

    @cached_property
    def _log_prior_tables(self) -> tuple[Array, Array, Array]:
        """Tables that add up to the log prior: by the low bits, the high bits and the size."""
        log_odds, by_size = log_prior_parts(self.subsets)
        halves = np.split(log_odds[self.order], [_LOW_BITS])
        low, high = (_unpack(np.arange(2 ** len(half)), len(half)) @ half for half in halves)
        return low, high, by_size

    def _score(self, keepers: Sequence[Keeper], leaves: tree.Nodes) -> tree.Totals:
        bits, fit = leaves.subset, self._fit(leaves)
        log_evidence, shrink, spread, *noise = (self.table or self.slab).averages(fit)
        low, high, by_size = self._log_prior_tables
        log_prior = low[bits & 2**_LOW_BITS - 1] + high[bits >> _LOW_BITS]
        log_weight = log_evidence + log_prior + by_size[np.bitwise_count(bits)]
        records = np.rec.fromarrays([bits, log_weight, log_evidence, *fit.values()], SUBSET)
        for keep in keepers:
            keep(records.view(SUBSET, np.ndarray))
        averages = np.array(noise) * _moment_ratios(self.scales.df)
        return tree.Totals(log_weight, shrink[None], spread[None, None], averages)

    def _fit(self, leaves: tree.Nodes) -> Fit:
        residual = leaves.residual
        if self.slab.has_nodes:
            saturated = leaves.rank >= self.scales.n
            if (exact := ~saturated & (residual <= self._rounding)).any():
                smallest = self.indicators(leaves.subset[exact][[leaves.rank[exact].argmin()]])[0]
                raise ValueError(
                    f"the terms {np.array(self.subsets.terms)[smallest].tolist()} fit the response "
                    "exactly, so their evidence is infinite under this prior: use GPrior, or a "
                    "prior that states the noise"
                )
            residual = np.where(saturated, _NO_RESIDUAL * self.slab.total, residual)
        return {"rank": leaves.rank, "residual": residual, "log_det": leaves.log_det}


def _count_within_limits(widths: list[int], subsets: SubsetPrior) -> float:
    remedy = "force or drop some terms, or draw from the posterior with sample(model)"
    if len(widths) > MAX_TERMS:
        raise ValueError(
            f"{len(widths)} free terms are too many predictors to enumerate: the limit is "
            f"{MAX_TERMS}; {remedy}"
        )
    count = float(count_by_size(subsets).sum())
    if tree.work(widths) * count / 2 ** len(widths) > 2**MAX_TERMS:
        raise ValueError(
            f"{len(widths)} free terms with {sum(widths)} columns are too many to enumerate: the "
            f"limit is the work of {MAX_TERMS} one-column predictors; {remedy}"
        )
    return count


def _moment_ratios(df: float) -> Array:
    """Turn means of a t's squared scale (twice) and scale into means of σ² and σ, as (3, 1).

    With two or fewer degrees of freedom there is no variance, and the moments go unused.
    """
    if not 2 < df < np.inf:
        return np.ones((3, 1))
    return np.c_[[df / (df - 2), df / (df - 2), np.sqrt(df / 2) / special.poch((df - 1) / 2, 0.5)]]


def _unpack(bits: NDArray[np.int64], count: int) -> NDArray[np.int64]:
    return bits[:, None] >> np.arange(count) & 1

"""The subsets of a model with normal noise, whether they are enumerated or sampled."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from exactbayes.models.core.types import Array
from exactbayes.models.gaussian_linear.exact.prior import gram_multiple, precision_root
from exactbayes.models.gaussian_linear.exact.reduction import reduce_rows
from exactbayes.models.gaussian_linear.exact.scales import Scales
from exactbayes.models.numerics.qr import RANK_TOLERANCE
from exactbayes.models.priors.linear import LinearPrior, StatedPrior, UnitInformationPrior
from exactbayes.models.selection.candidates import Candidates
from exactbayes.models.selection.exact import tree
from exactbayes.models.selection.exact.coordinates import Coordinates
from exactbayes.models.selection.exact.slab import Fit, Slab
from exactbayes.models.selection.subset_prior import SubsetPrior

BEST_KEPT = 500  # as many as R's BMS keeps
_NO_RESIDUAL = 1e-30  # of the total: it stands for zero where a subset has a column for each row

# The record of one subset, which `SubsetSpace.indicators` knows by its number.
SUBSET = np.dtype(
    [("number", np.int64)]
    + [(name, float) for name in ("log_weight", "log_evidence", "rank", "residual", "log_det")]
)


class Moments(NamedTuple):
    """Posterior moments over every subset."""

    mean: Array  # (p,), of the working coefficients
    covariance: Array  # (p, p)
    noise_variance: float
    noise_sd: float


class Survey(NamedTuple):
    """What a sum over the subsets, or a sample of them, has found."""

    method: str
    log_evidence: float | None
    error: float
    inclusion: Array  # (n_terms,)
    inclusion_error: Array
    best: NDArray  # `SUBSET` records, the most probable first
    kept: NDArray  # records whose weights make them stand for the posterior
    effective_draws: float  # of `kept`
    moments: Moments | None = None


class SubsetSpace(ABC):
    """The data and the slab, reduced to what gives any subset's evidence."""

    capacity: int  # components that the result keeps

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
        self.least_residual = data.rss or _NO_RESIDUAL * self.slab.total

    @abstractmethod
    def survey(self) -> Survey:
        """Find the inclusion probabilities, the evidence, and the subsets that a result needs."""

    @abstractmethod
    def indicators(self, numbers: NDArray[np.int64]) -> NDArray[np.bool_]:
        """Turn the numbers of (m,) subsets into (m, n_terms) indicators."""

    def columns(self, numbers: NDArray[np.int64]) -> NDArray[np.bool_]:
        """Turn (m,) subsets into (m, p) indicators of the candidates' columns."""
        return self.subsets.columns_of(self.indicators(numbers))

    def log_evidence_of(self, included: NDArray[np.bool_], number: int = 0) -> float:
        """Return the log evidence of the subset with these (n_terms,) indicators."""
        columns = np.flatnonzero(self.subsets.columns_of(included))
        start = tree.root(self.coordinates.triangles, columns)._replace(subset=np.array([number]))
        leaf, _ = tree.include(start, len(columns), self.coordinates.tolerance)
        return self.slab.averages(self._fit(leaf))[0].item()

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

"""Selection in which each subset is a logistic or a Poisson regression."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from exactbayes.models.core.checks import check_known
from exactbayes.models.counts.exact.likelihoods import pearson_dispersion
from exactbayes.models.counts.exact.result import describe_dispersion
from exactbayes.models.counts.model import PoissonRegression
from exactbayes.models.glm.model import GeneralisedLinearModel
from exactbayes.models.glm.priors import DesignScaledPrior, Prior
from exactbayes.models.logistic.model import LogisticRegression
from exactbayes.models.selection.candidates import Candidates
from exactbayes.models.selection.exact.glm_fits import SubsetFitter
from exactbayes.models.selection.exact.glm_result import GLMSelectionExact
from exactbayes.models.selection.exact.glm_sum import Subsets
from exactbayes.models.selection.subset_prior import SubsetPrior

if TYPE_CHECKING:
    from exactbayes.models.selection.sampled.glm import GLMStatement

REGRESSIONS = {"logistic": LogisticRegression, "poisson": PoissonRegression}


def choose_family(family: str | None, y: Any, success: Any) -> str:
    """Return the family that was named, or else logistic for two values, labels or two counts."""
    if family is None:
        table = pd.DataFrame(y.to_pandas() if hasattr(y, "to_pandas") else np.atleast_1d(y))
        values = pd.Series(table.to_numpy().ravel()).dropna().unique()
        labelled = pd.to_numeric(pd.Series(values), errors="coerce").isna().all() and len(values)
        binary = len(values) == 2 or table.shape[1] == 2 or labelled or success is not None
        family = "logistic" if binary else "normal"
    check_known("family", family, ["normal", *REGRESSIONS])
    if success is not None and family != "logistic":
        raise ValueError(f"success names a label of a logistic response, but family is {family!r}")
    return family


@dataclass(frozen=True, eq=False)
class GLMSelection:
    """The subsets of the `full` regression.

    `prior` is that of every subset, but for the scale where `is_default`. Each subset then has the
    scale that its own regression has, on the response of `scaled_to` if that is given.
    """

    full: GeneralisedLinearModel
    candidates: Candidates
    subsets: SubsetPrior
    prior: Prior
    is_default: bool
    scaled_to: SubsetFitter | None = None

    @classmethod
    def of(cls, full: GeneralisedLinearModel, candidates: Candidates, subsets: SubsetPrior) -> Self:
        """Centre the prior as `full` does."""
        stated = full._stated_prior
        prior = full._resolve(stated or DesignScaledPrior(), full._rows, full.design)
        return cls(full, candidates, subsets, prior, stated is None)

    def with_observed(self, observed: Mapping[str, NDArray]) -> Self:
        """Return the selection for another response, under the very same priors."""
        full = self.full._replace(prior=self.prior).with_observed(observed)
        matrix = self.candidates.matrix[self.full._rows.observations]
        scaled_to = (self.scaled_to or self._fitter) if self.is_default else None
        candidates = self.candidates._replace(matrix=matrix)
        return replace(self, full=full, candidates=candidates, scaled_to=scaled_to)

    def describe(self) -> list[str]:
        """State the likelihood and the slab."""
        likelihood = self.full._replace(prior=self.prior).describe().splitlines()[1:-1]
        wider = ", wider in any subset whose data reject that scale" * self.is_default
        return [*likelihood, f"beta ~ {self.prior}{wider}"]

    def exact(self) -> GLMSelectionExact:
        """Sum over the subsets."""
        full, fitter, caveat = self.full, self._fitter, ""
        if isinstance(full, PoissonRegression):
            rank = int(np.linalg.matrix_rank(fitter.rows.matrix))
            pearson = pearson_dispersion(fitter.rows, fitter.full_fit, rank)
            caveat = f"with every term, {describe_dispersion(*pearson)}"
        parts = self.candidates.recoding, self._fitted, full._scale.meaning, caveat
        return GLMSelectionExact.of(full.design, full._rows, *parts)

    def log_evidence(self, subsets: SubsetPrior) -> float:
        """Return the log evidence under another prior over the subsets."""
        return self._fitted.under(subsets).total().log_evidence

    def statement(self) -> GLMStatement:
        """Return what the PyMC side needs."""
        from exactbayes.models.selection.sampled.glm import GLMStatement

        full, settings = self.full, (self.candidates, self.subsets, self.prior, self._scales)
        return GLMStatement(full._pymc_likelihood(), full._rows, full.design, *settings)

    @cached_property
    def _scales(self) -> NDArray[np.float64]:
        usual = np.full(1, getattr(self.prior, "scale", 1.0))
        if not self.is_default:
            return usual
        fitter, free = self.scaled_to or self._fitter, self.subsets.free
        included = Subsets.listed(fitter, self.subsets)
        scales = usual.repeat(2 ** free.sum())
        index = included[:, free] @ 2 ** np.arange(free.sum())
        scales[index] = fitter.scales(self.subsets.columns_of(included))
        return scales if np.ptp(scales) else scales[:1]

    @cached_property
    def _fitter(self) -> SubsetFitter:
        rows = self.full._rows._replace(matrix=self.candidates.matrix)
        widens = self.scaled_to or self.is_default
        return SubsetFitter(
            self.full._likelihood, rows, self.candidates.intercept, self.prior, widens
        )

    @cached_property
    def _fitted(self) -> Subsets:
        return Subsets.of(self._fitter, self.subsets)

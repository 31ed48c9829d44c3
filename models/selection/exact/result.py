"""The posterior of a spike-and-slab regression, under normal noise."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from exactbayes.models.core.checks import as_count
from exactbayes.models.core.predictive import Predictive
from exactbayes.models.core.result import Marginal
from exactbayes.models.core.types import Array, Draws
from exactbayes.models.data.design import Design
from exactbayes.models.data.frames import indexed_like
from exactbayes.models.gaussian_linear.exact.prior import restrict_prior
from exactbayes.models.gaussian_linear.exact.ridge import RidgePosterior
from exactbayes.models.selection.exact.average import ModelAverage
from exactbayes.models.selection.exact.enumeration import Enumeration
from exactbayes.models.selection.exact.leave_one_out import leave_each_out
from exactbayes.models.selection.exact.reservoir import Heaviest
from exactbayes.models.selection.exact.space import BEST_KEPT, SUBSET, SubsetSpace
from exactbayes.models.selection.exact.subsets import InclusionExact, subset_table

if TYPE_CHECKING:
    from exactbayes.models.core.loo import LeaveOneOut


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class SelectionExact(InclusionExact):
    """Marginals of ``included``, of the model-averaged ``beta``, and of ``sigma`` unless known.

    Its `effective_draws` apply to quantiles and draws, and for sampled subsets to moments too.
    """

    _space: SubsetSpace
    _best: NDArray
    _average: ModelAverage

    @classmethod
    def of(cls, design: Design, space: SubsetSpace) -> Self:
        """Survey the subsets, and keep what the result needs."""
        average = ModelAverage(space, survey := space.survey())
        return cls._labelled(
            design,
            space.subsets.terms,
            survey,
            average.marginals(design.columns),
            method=survey.method,
            effective_draws=average.effective_draws(),
            arbitrary_constant=space.scales.arbitrary_constant,
            _space=space,
            _best=survey.best,
            _average=average,
        )

    def best_models(self, count: int = 10) -> pd.DataFrame:
        """Tabulate the `count` most probable subsets, best first.

        The columns are ``terms`` (a tuple), ``probability``, and ``log_bf10`` and ``bf10`` against
        the model with no term but the intercept. Asking for more than 500 repeats an enumeration.
        Of sampled subsets, these are the best that were visited; their probabilities are NaN where
        the evidence is not known.
        """
        count, space = as_count("count", count), self._space
        best = self._best[:count]
        if count > len(best) == BEST_KEPT and isinstance(space, Enumeration):
            heaviest = Heaviest(count, SUBSET)
            space.run([heaviest.add])
            best = heaviest.records
        return subset_table(
            space.subsets.terms,
            space.indicators(best["number"]),
            np.exp(best["log_weight"] - np.array(self.log_evidence, float)),
            best["log_evidence"] - space.log_evidence_of(np.zeros(len(self.inclusion), bool)),
        )

    def map(self) -> pd.Series:
        """Return the coefficients at the posterior mode of the most probable subset."""
        space, candidates = self._space, self._space.candidates
        kept = np.flatnonzero(space.columns(self._best["number"][:1]))
        data = space.reduction.of_columns(kept)
        if space.scales.noise is None:  # Zellner's priors need independent columns
            kept = kept[np.sort(data.order[: data.rank])]
            data = space.reduction.of_columns(kept)
        beta = np.zeros(candidates.matrix.shape[1])
        if kept.size:
            constant = None if data.intercept is None else np.eye(len(kept))[data.intercept]
            prior = restrict_prior(space.prior, kept)
            beta[kept] = RidgePosterior.of(data, prior, constant).mode[0]
        return pd.Series(candidates.recoding @ beta, index=list(self.design.columns))

    def predictive(self, new: Any) -> Predictive:
        """Return the model-averaged distributions of the mean and of an observation at new rows."""
        return self._average.predictive(*self._rows_and_offsets(new))

    def predict(self, new: Any, prob: float = 0.95) -> pd.DataFrame:
        """Tabulate model-averaged predictions, with intervals of mass `prob`."""
        return indexed_like(new, self._average.predict(*self._rows_and_offsets(new), prob))

    def loo(self) -> LeaveOneOut:
        """Return each observation's model-averaged predictive given the others."""
        from exactbayes.models.core.loo import leave_one_out

        if not isinstance(self._space, Enumeration):
            raise ValueError("leave-one-out needs every subset: force or drop some terms")
        parts = leave_each_out(self._space, self._best[:1])
        weights, offset = self._space.weights.astype(np.intp), self.design.offset
        parts = {name: values.repeat(weights[weights > 0]) for name, values in parts.items()}
        if offset is not None:
            parts["mean"] += offset.repeat(weights)
        return leave_one_out(**parts, index=self.design.index.repeat(weights))

    def joint_draws(self, size: int, rng: np.random.Generator) -> Draws:
        """Draw ``included``, ``beta`` and, unless it is known, ``sigma``."""
        records, beta, sigma = self._average.components.draw(size, rng)
        included = self._space.indicators(records["number"]).astype(int)
        draws = {"included": included, "beta": beta @ self._space.candidates.recoding.T}
        return draws | ({"sigma": sigma} if "sigma" in self.marginals else {})

    def _combination(self, row: Array) -> Marginal:
        return self._average.predictive(row[None], np.zeros(1)).latent

    def _rows_and_offsets(self, new: Any) -> tuple[Array, Array]:
        rows = self.design.transform(new)
        return rows, np.broadcast_to(self.design.offset_at(new), len(rows))

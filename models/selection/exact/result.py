"""The posterior of a spike-and-slab regression, summed over every subset."""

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
from exactbayes.models.questions.result import Questions
from exactbayes.models.selection.exact.average import ModelAverage
from exactbayes.models.selection.exact.components import CAPACITY, Components
from exactbayes.models.selection.exact.enumeration import SUBSET, Enumeration
from exactbayes.models.selection.exact.leave_one_out import leave_each_out
from exactbayes.models.selection.exact.reservoir import Heaviest, Reservoir
from exactbayes.models.selection.exact.subsets import indicator_marginals, subset_table

if TYPE_CHECKING:
    from exactbayes.models.core.loo import LeaveOneOut

_BEST_KEPT = 500  # as many as R's BMS keeps
_RULE_ERROR = 1e-12  # of the trapezoid rule, at the slab's step


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class SelectionExact(Questions):
    """Marginals of ``included``, of the model-averaged ``beta``, and of ``sigma`` unless known.

    Attributes
    ----------
    inclusion
        Posterior inclusion probabilities by term.
    effective_draws
        Applies to quantiles and draws. The evidence and all probabilities sum over every subset.
    """

    inclusion: pd.Series
    design: Design
    _tests_contrasts = False  # a contrast is zero when its term is out, so the term's test serves
    _enumeration: Enumeration
    _best: NDArray
    _average: ModelAverage

    @classmethod
    def of(cls, design: Design, enumeration: Enumeration) -> Self:
        """Run the enumeration, and keep what the result needs."""
        terms, table = list(enumeration.subsets.terms), enumeration.table
        best, reservoir = Heaviest(_BEST_KEPT, SUBSET), Reservoir(CAPACITY)
        totals = enumeration.run([best.add, reservoir.add])
        kept, effective_draws = reservoir.finish()
        average = ModelAverage(enumeration, totals, Components(enumeration, kept))
        rounding = np.spacing(abs(totals.log_evidence) + enumeration.scales.n)
        error = _RULE_ERROR + rounding + (table.error if table else 0.0)
        indicators = indicator_marginals(terms, totals.inclusion)
        return cls(
            marginals=indicators | average.marginals(design.columns),
            log_evidence=totals.log_evidence,
            method="quadrature" if enumeration.slab.has_nodes else "closed form",
            error=error if enumeration.slab.has_nodes else 0.0,
            effective_draws=average.effective_draws(effective_draws),
            arbitrary_constant=enumeration.scales.arbitrary_constant,
            dims={"included": ["term"], "beta": ["coefficient"]},
            coords={"term": terms, "coefficient": list(design.columns)},
            inclusion=pd.Series(totals.inclusion, pd.Index(terms, name="term"), name="inclusion"),
            design=design,
            _enumeration=enumeration,
            _best=best.records,
            _average=average,
        )

    def best_models(self, count: int = 10) -> pd.DataFrame:
        """Tabulate the `count` most probable subsets, best first.

        The columns are ``terms`` (a tuple), ``probability``, and ``log_bf10`` and ``bf10`` against
        the model with no term but the intercept. Asking for more than 500 repeats the enumeration.
        """
        count, enumeration = as_count("count", count), self._enumeration
        best = self._best[:count]
        if count > len(best) == _BEST_KEPT:
            heaviest = Heaviest(count, SUBSET)
            enumeration.run([heaviest.add])
            best = heaviest.records
        return subset_table(
            enumeration.subsets.terms,
            enumeration.indicators(best["bits"]),
            np.exp(best["log_weight"] - self.log_evidence),
            best["log_evidence"] - enumeration.null_log_evidence(),
        )

    def map(self) -> pd.Series:
        """Return the coefficients at the posterior mode of the most probable subset."""
        enumeration, candidates = self._enumeration, self._enumeration.candidates
        kept = np.flatnonzero(enumeration.columns(self._best["bits"][:1]))
        data = enumeration.reduction.of_columns(kept)
        if enumeration.scales.noise is None:  # Zellner's priors need independent columns
            kept = kept[np.sort(data.order[: data.rank])]
            data = enumeration.reduction.of_columns(kept)
        beta = np.zeros(candidates.matrix.shape[1])
        if kept.size:
            constant = None if data.intercept is None else np.eye(len(kept))[data.intercept]
            prior = restrict_prior(enumeration.prior, kept)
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

        parts = leave_each_out(self._enumeration, self._best[:1])
        weights, offset = self._enumeration.weights.astype(np.intp), self.design.offset
        parts = {name: values.repeat(weights[weights > 0]) for name, values in parts.items()}
        if offset is not None:
            parts["mean"] += offset.repeat(weights)
        return leave_one_out(**parts, index=self.design.index.repeat(weights))

    def joint_draws(self, size: int, rng: np.random.Generator) -> Draws:
        """Draw ``included``, ``beta`` and, unless it is known, ``sigma``."""
        records, beta, sigma = self._average.components.draw(size, rng)
        included = self._enumeration.indicators(records["bits"]).astype(int)
        noise = {"sigma": sigma} if "sigma" in self.marginals else {}
        return {
            "included": included,
            "beta": beta @ self._enumeration.candidates.recoding.T,
        } | noise

    def _combination(self, row: Array) -> Marginal:
        return self._average.predictive(row[None], np.zeros(1)).latent

    def _rows_and_offsets(self, new: Any) -> tuple[Array, Array]:
        rows = self.design.transform(new)
        return rows, np.broadcast_to(self.design.offset_at(new), len(rows))

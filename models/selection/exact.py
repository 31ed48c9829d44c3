"""The posterior of a spike-and-slab regression, summed over every subset."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from exactbayes.models.core.checks import as_count
from exactbayes.models.core.exact import Exact
from exactbayes.models.core.predictive import Predictive
from exactbayes.models.core.protocol import Draws
from exactbayes.models.data.design import Design
from exactbayes.models.data.frames import indexed_like
from exactbayes.models.linear.hierarchy import NOISE_CONSTANT
from exactbayes.models.priors.coefficients import ZELLNER_CONSTANT, GPrior, JZSPrior
from exactbayes.models.selection import slabs
from exactbayes.models.selection.average import ModelAverage
from exactbayes.models.selection.components import CAPACITY, Components
from exactbayes.models.selection.enumeration import SUBSET, Enumeration
from exactbayes.models.selection.reservoir import Heaviest, Reservoir

if TYPE_CHECKING:
    from exactbayes.models.selection.model import SpikeSlabRegression

_BEST_KEPT = 500


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class SelectionExact(Exact):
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
    _enumeration: Enumeration
    _best: NDArray
    _average: ModelAverage

    @classmethod
    def of(cls, model: SpikeSlabRegression) -> Self:
        """Enumerate the subsets of `model`."""
        enumeration = Enumeration(model)
        slab, terms = enumeration.slab, list(model.subsets.terms)
        best, reservoir = Heaviest(_BEST_KEPT, SUBSET), Reservoir(CAPACITY)
        totals = enumeration.run([best.add, reservoir.add])
        kept, effective_draws = reservoir.finish()
        average = ModelAverage(enumeration, totals, Components(enumeration, kept))
        mixed = isinstance(slab, slabs.MixedSlab)
        rounding = 10 * np.spacing(abs(totals.log_evidence) + len(model.y))
        improper = ZELLNER_CONSTANT if model.design.has_constant else NOISE_CONSTANT
        return cls(
            marginals=average.marginals(model.design.columns),
            log_evidence=totals.log_evidence,
            method="quadrature" if mixed else "closed form",
            error=enumeration.table_error + rounding + 1e-11 if mixed else 0.0,
            effective_draws=average.components.effective_draws(effective_draws),
            arbitrary_constant=improper if isinstance(model.prior, GPrior | JZSPrior) else None,
            dims={"included": ["term"], "beta": ["coefficient"]},
            coords={"term": terms, "coefficient": list(model.design.columns)},
            inclusion=pd.Series(totals.inclusion, pd.Index(terms, name="term"), name="inclusion"),
            design=model.design,
            _enumeration=enumeration,
            _best=best.records,
            _average=average,
        )

    def best_models(self, count: int = 10) -> pd.DataFrame:
        """Tabulate the `count` most probable subsets, best first.

        The columns are ``terms`` (a tuple), ``probability``, and ``log_bf10`` against the model
        with no term but the intercept. Asking for more than 500 repeats the enumeration.
        """
        count, enumeration = as_count("count", count), self._enumeration
        best = self._best[:count]
        if count > len(best) == _BEST_KEPT:
            heaviest = Heaviest(count, SUBSET)
            enumeration.run([heaviest.add])
            best = heaviest.records
        terms = self.inclusion.index.to_numpy(object)
        return pd.DataFrame(
            {
                "terms": [tuple(terms[row]) for row in enumeration.indicators(best["bits"])],
                "probability": np.exp(best["log_weight"] - self.log_evidence),
                "log_bf10": best["log_evidence"] - enumeration.null_log_evidence(),
            }
        )

    def predictive(self, new: Any) -> Predictive:
        """Return the model-averaged distributions of the mean and of an observation at new rows."""
        return self._average.predictive(self.design.transform(new))

    def predict(self, new: Any, prob: float = 0.95) -> pd.DataFrame:
        """Tabulate model-averaged predictions, with intervals of mass `prob`."""
        return indexed_like(new, self._average.predict(self.design.transform(new), prob))

    def joint_draws(self, size: int, rng: np.random.Generator) -> Draws:
        """Draw ``included``, ``beta`` and, unless it is known, ``sigma``."""
        records, beta, sigma = self._average.components.draw(size, rng)
        included = self._enumeration.indicators(records["bits"]).astype(int)
        noise = {"sigma": sigma} if "sigma" in self.marginals else {}
        return {"included": included, "beta": beta @ self._enumeration.recoding.T} | noise

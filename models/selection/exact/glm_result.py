"""The posterior of a logistic or Poisson spike-and-slab regression."""

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import special

from exactbayes.models.core.checks import as_count
from exactbayes.models.core.predictive import Predictive
from exactbayes.models.core.result import labels
from exactbayes.models.core.types import Array, Draws
from exactbayes.models.data.design import Design
from exactbayes.models.data.frames import indexed_like
from exactbayes.models.glm.exact.predictive import tabulate
from exactbayes.models.glm.rows import Rows
from exactbayes.models.numerics.lazy import Lazy
from exactbayes.models.numerics.mixture import Mixture
from exactbayes.models.numerics.smoothing import smooth
from exactbayes.models.numerics.thinning import kish_size
from exactbayes.models.selection.exact.glm_sum import REPLICATES, Subsets, Sum
from exactbayes.models.selection.exact.subsets import InclusionExact, subset_table

if TYPE_CHECKING:
    from exactbayes.models.glm.exact.loo import GLMLeaveOneOut

_ENOUGH_TO_SMOOTH = 200  # effective points; a term with fewer is too rare for its shape to tell
_RUNNERS_UP = 10  # subsets integrated beyond those asked for, as Laplace's order is not quite right


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class GLMSelectionExact(InclusionExact):
    """Marginals of ``included``, and of the model-averaged ``beta`` on the scale of the link.

    Attributes
    ----------
    estimand
        What the coefficients add up to, such as the log odds of a label.
    caveat
        For counts, their dispersion about the fit with every term.
    """

    estimand: str
    caveat: str
    _rows: Rows
    _subsets: Subsets
    _sum: Sum
    _basis: Array  # from working coefficients to the design's
    _weights: Array  # of the sum's points

    @classmethod
    def of(
        cls,
        design: Design,
        rows: Rows,
        recoding: Array,
        subsets: Subsets,
        estimand: str,
        caveat: str,
    ) -> Self:
        """Sum over the subsets, and label the result."""
        total, basis, prior = subsets.total(), recoding @ subsets.fitter.basis, subsets.prior
        weights, marginals = special.softmax(total.points["log_weight"]), {}
        has_constant = recoding[:, ~prior.members.any(axis=0)].any(axis=1)
        for j, label in enumerate(labels("beta", design.columns)):
            chance = 1.0 if has_constant[j] else total.inclusion[prior.members[:, j]].prod()
            marginals[label] = Lazy(
                partial(_coefficient, total.points, weights, basis[j], float(chance))
            )
        return cls._labelled(
            design,
            prior.terms,
            total,
            marginals,
            method="importance sampling",
            effective_draws=_effective_draws(total.points, weights),
            estimand=estimand,
            caveat=caveat,
            _rows=rows,
            _subsets=subsets,
            _sum=total,
            _basis=basis,
            _weights=weights,
        )

    def best_models(self, count: int = 10) -> pd.DataFrame:
        """Tabulate the `count` most probable subsets, best first, each integrated afresh.

        The columns are ``terms`` (a tuple), ``probability``, ``log_bf10`` and ``bf10`` against the
        model with no term but the intercept, and the standard ``error`` of ``log_bf10``.
        """
        count, subsets, probability = as_count("count", count), self._subsets, self._sum.probability
        log_prior = subsets.log_prior()
        by_laplace = np.argsort(-subsets.rough - log_prior)[: count + _RUNNERS_UP]
        best = np.union1d(by_laplace, np.argsort(-probability)[:count])
        included = subsets.included[best]
        both = np.vstack([included, np.zeros_like(included[0])])
        distinct, which = np.unique(both, axis=0, return_inverse=True)
        log_evidence, error = (each[which] for each in subsets.log_evidence_of(distinct))
        log_weights = log_evidence[:-1] + log_prior[best]
        shares = special.softmax(log_weights) * min(probability[best].sum(), 1)
        log_bf10 = log_evidence[:-1] - log_evidence[-1]
        table = subset_table(subsets.prior.terms, included, shares, log_bf10)
        table["error"] = np.hypot(error[:-1], error[-1]) * included.any(axis=1)
        return table.iloc[np.argsort(-log_weights)[:count]].reset_index(drop=True)

    def map(self) -> pd.Series:
        """Return the coefficients at the posterior mode of the most probable subset."""
        prior = self._subsets.prior
        included = np.isin(prior.terms, self.best_models(1)["terms"][0])
        fits = next(self._subsets.fitter.fits(prior.columns_of(included[None])))
        working = fits.mean[0] + fits.normals.centre[0] @ fits.root[0]
        return pd.Series(self._basis[:, fits.columns[0]] @ working, list(self.design.columns))

    def predictive(self, new: Any) -> Predictive:
        """Return the averaged distributions of one observation at new rows, and of its mean."""
        rows, likelihood = self.design.transform(new) @ self._basis, self._subsets.fitter.likelihood
        rule = self._sum.points["coefficients"], self._weights
        means = tabulate(self.design.offset_at(new), rows, *rule, likelihood.inverse_link)
        return likelihood.predictive(means)

    def predict(self, new: Any, prob: float = 0.95) -> pd.DataFrame:
        """Tabulate model-averaged predictions, with intervals of mass `prob`."""
        return indexed_like(new, self.predictive(new).table(prob))

    def _combination(self, row: Array) -> Mixture:
        points, working = self._sum.points, row @ self._basis
        absent = self._weights @ (points["coefficients"] @ working == 0)
        return _coefficient(points, self._weights, working, 1 - absent)

    def loo(self) -> "GLMLeaveOneOut":
        """Predict each observation from all the others, which also reweigh the subsets."""
        from exactbayes.models.glm.exact.loo import BATCHES, from_reweighting, reweighted

        rows, points = self._rows._replace(matrix=self._rows.matrix @ self._basis), self._sum.points
        estimates, likelihood = [], self._subsets.fitter.likelihood
        for own in points["replicate"] % BATCHES == np.arange(BATCHES)[:, None]:
            weights = self._weights[own] / self._weights[own].sum()
            estimates.append(reweighted(likelihood, rows, points["coefficients"][own], weights))
        return from_reweighting(np.array(estimates), rows, self.design.index)

    def joint_draws(self, size: int, rng: np.random.Generator) -> Draws:
        """Draw ``included`` and ``beta``."""
        points = rng.choice(self._sum.points, size, p=self._weights)
        included = self._subsets.included[points["subset"]].astype(int)
        return {"included": included, "beta": points["coefficients"] @ self._basis.T}

    @property
    def notes(self) -> list[str]:
        """The coefficients' scale and any caveat, to print with the result."""
        return [f"The coefficients add up to the {self.estimand}.", *self.caveat.splitlines()]


def _coefficient(points: NDArray, weights: Array, row: Array, inclusion: float) -> Mixture:
    """Return an atom at zero, and the smoothed values of the points that have the coefficient."""
    values = points["coefficients"] @ row
    if not (present := (values != 0) & (weights > 0)).any():
        return Mixture(0.0, 0.0)
    values, weights = values[present], weights[present] / weights[present].sum()
    mean = weights @ values
    slab: Any = Mixture(mean, np.sqrt(weights @ (values - mean) ** 2))
    if kish_size(weights) > _ENOUGH_TO_SMOOTH:
        slab = smooth(values, weights, points["replicate"][present]).density
    parts = [slab, Mixture(0.0, 0.0)][: 1 + int(inclusion < 1)]
    return Mixture.average(parts, [inclusion, 1 - inclusion][: len(parts)])


def _effective_draws(points: NDArray, weights: Array) -> float:
    """Measure between replicates the mass below each mean; a mirrored pair counts once at most."""
    below = points["coefficients"] < weights @ points["coefficients"]
    mass = weights @ below
    deviations = (below - mass).T * weights
    each = np.array([np.bincount(points["replicate"], x, REPLICATES) for x in deviations])
    return float(min(kish_size(weights) / 2, mass @ (1 - mass) / np.sum(each**2)))

"""The reference posterior and evidence of a generalised linear model."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from exactbayes.models.core.predictive import Predictive
from exactbayes.models.core.result import labels
from exactbayes.models.core.types import Array, Draws
from exactbayes.models.data.design import Design
from exactbayes.models.data.frames import indexed_like
from exactbayes.models.glm.exact.evidence import MIN_POINTS, integrate_posterior, log_kernel
from exactbayes.models.glm.exact.laplace import Posterior
from exactbayes.models.glm.exact.predictive import LinearForms
from exactbayes.models.glm.rows import Rows
from exactbayes.models.glm.scale import CoefficientScale, HasRatios
from exactbayes.models.numerics.integral import Integral
from exactbayes.models.numerics.lazy import LazyMarginals
from exactbayes.models.numerics.line import LineDensity, Transform
from exactbayes.models.questions.result import Questions

if TYPE_CHECKING:
    from exactbayes.models.glm.exact.loo import GLMLeaveOneOut

_ROWS_PER_BLOCK = 10_000  # each new row holds a table of quantiles while it is summarised


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class GLMExact(Questions, HasRatios):
    """The posterior of the coefficients ``beta``, and the evidence."""

    design: Design
    scale: CoefficientScale
    _rows: Rows
    _posterior: Posterior
    _integral: Integral  # over the posterior's coordinates u

    @classmethod
    def solve(
        cls, posterior: Posterior, rows: Rows, design: Design, scale: CoefficientScale
    ) -> Self:
        """Integrate the posterior and label the result."""
        integral = integrate_posterior(posterior, MIN_POINTS)
        forms = zip(labels("beta", design.columns), *posterior.coefficients, strict=True)
        builders = {name: partial(_marginal, integral, mean, row) for name, mean, row in forms}
        return cls(
            marginals=LazyMarginals(builders | cls._other_marginals(integral)),
            log_evidence=integral.log_integral,
            method=integral.method,
            error=integral.error,
            effective_draws=integral.effective_draws,
            dims={"beta": ["coefficient"]},
            coords={"coefficient": design.columns},
            design=design,
            scale=scale,
            _rows=rows,
            _posterior=posterior,
            _integral=integral,
        )

    def map(self) -> pd.Series:
        """Return the posterior mode of the coefficients."""
        return self._posterior.laplace(self.design.columns).map

    def predictive(self, new: Any) -> Predictive:
        """Return the distributions of one trial at each new row, and of its mean.

        ``latent`` is that mean, on the response's scale: a probability or an expected count.
        """
        return self._predictive_at(*self._read(new))

    def predict(self, new: Any, prob: float = 0.95) -> pd.DataFrame:
        """Tabulate `predictive`, with intervals of mass `prob`."""
        rows, offset = self._read(new)
        blocks = np.array_split(np.arange(len(rows)), 1 + len(rows) // _ROWS_PER_BLOCK)
        tables = [self._predictive_at(rows[each], offset[each]).table(prob) for each in blocks]
        return indexed_like(new, pd.concat(tables, ignore_index=True))

    def loo(self) -> GLMLeaveOneOut:
        """Predict each observation from all the others, under the same prior."""
        from exactbayes.models.glm.exact.loo import leave_out_each

        return leave_out_each(self._posterior, self._integral, self._rows, self.design.index)

    def log_density(self, draws: Draws) -> Array:
        """Return the (m,) log posterior density at ``draws["beta"]``, (m, p)."""
        posterior, (mean, root) = self._posterior, self._posterior.coefficients
        u = np.linalg.solve(root, (np.atleast_2d(draws["beta"]) - mean).T).T
        joint = posterior.log_prior(u) + log_kernel(posterior.likelihood, posterior.rows, u)
        return joint - np.linalg.slogdet(root)[1] - self._integral.log_integral

    def joint_draws(self, size: int, rng: np.random.Generator) -> Draws:
        mean, root = self._posterior.coefficients
        return {"beta": mean + self._integral.draw(size, rng) @ root.T}

    @staticmethod
    def _other_marginals(integral: Integral) -> dict[str, Callable[[], LineDensity]]:
        """Return what builds the marginal of each parameter of the likelihood's own."""
        return {}

    def _combination(self, row: Array) -> LineDensity:
        mean, root = self._posterior.coefficients
        return _marginal(self._integral, float(row @ mean), row @ root)

    def _read(self, new: Any) -> tuple[Array, Array]:
        rows = self.design.transform(new)
        return rows, np.broadcast_to(self.design.offset_at(new), len(rows))

    def _predictive_at(self, rows: Array, offset: Array) -> Predictive:
        (mean, root), likelihood = self._posterior.coefficients, self._posterior.likelihood
        means = self._forms.distribution(offset + rows @ mean, rows @ root, likelihood.inverse_link)
        return likelihood.predictive(means)

    @cached_property
    def _forms(self) -> LinearForms:
        return LinearForms(self._integral)


def _marginal(integral: Integral, mean: float, row: Array) -> LineDensity:
    # Smoothed about zero, so that a mean far larger than the sd costs no digits.
    shift = Transform(partial(np.add, mean), partial(np.add, -mean), np.ones_like)
    return integral.marginal(integral.points @ row, shift)

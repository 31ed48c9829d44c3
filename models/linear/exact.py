"""The posterior of a linear regression: a normal or t, or a one-dimensional mixture of them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self, cast

import numpy as np
import pandas as pd

from exactbayes.models.core.predictive import Predictive
from exactbayes.models.core.result import Marginal, labels
from exactbayes.models.core.types import Array, Draws
from exactbayes.models.data.design import Design
from exactbayes.models.data.frames import indexed_like
from exactbayes.models.data.frequencies import observations, repeated
from exactbayes.models.gaussian_linear.exact.leave_one_out import leave_each_out
from exactbayes.models.gaussian_linear.exact.ridge import RidgePosterior
from exactbayes.models.gaussian_linear.exact.variables import layout, name_draws, read_draws
from exactbayes.models.numerics.distributions import InverseChi
from exactbayes.models.numerics.line import EXP
from exactbayes.models.numerics.mixture import Mixture
from exactbayes.models.numerics.thinning import Rule
from exactbayes.models.questions.result import Questions

if TYPE_CHECKING:
    from exactbayes.models.core.loo import LeaveOneOut

_BLOCK = 100_000  # numbers in one working array


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class LinearExact(Questions):
    """Marginals of ``beta``, of ``sigma`` unless it is known, and of ``g`` under the JZS prior."""

    design: Design
    y: Array
    _weights: Array | None
    _posterior: RidgePosterior
    _rule: Rule

    @classmethod
    def of(cls, design: Design, y: Array, weights: Array | None, posterior: RidgePosterior) -> Self:
        """Assemble the result from the engine's posterior."""
        rule, scales, line = next(posterior.short_rules()), posterior.scales, posterior.line
        batch = cast(Mixture, posterior.predictive(np.eye(len(design.columns)), rule).latent)
        marginals: dict[str, Marginal] = {
            label: Mixture(batch.loc[j], batch.scale[j], scales.df, rule.weights)
            for j, label in enumerate(labels("beta", design.columns))
        }
        if scales.conjugate:
            penalties, shares = posterior.rule()
            sizes = np.sqrt(scales.df * posterior.noise_variance(penalties))
            marginals["sigma"] = Mixture.of(InverseChi(scales.df, sizes), shares)
        if line is not None:
            marginals["g" if scales.conjugate else "sigma"] = line.mapped(EXP)
        dims, coords = layout(design, scales)
        return cls(
            marginals=marginals,
            log_evidence=posterior.log_evidence,
            method="closed form" if line is None else "quadrature",
            error=0.0 if line is None else line.error,
            arbitrary_constant=scales.arbitrary_constant,
            dims=dims,
            coords=coords,
            design=design,
            y=y,
            _weights=weights,
            _posterior=posterior,
            _rule=rule,
        )

    @property
    def mean(self) -> pd.Series:
        """The posterior means of the coefficients."""
        means = [self.marginals[label].mean() for label in labels("beta", self.design.columns)]
        return pd.Series(means, index=list(self.design.columns), dtype=float)

    @property
    def cov(self) -> pd.DataFrame:
        """The posterior covariance of the coefficients."""
        df, (penalties, weights) = self._posterior.scales.df, self._rule
        if df <= 2:
            raise ValueError(f"the posterior has no covariance: it has {df:g} df, too few")
        spectrum, columns = self._posterior.spectrum, list(self.design.columns)
        noise = self._posterior.noise_variance(penalties) / (1 - 2 / df)
        within = np.sqrt(spectrum.variances(penalties) @ (weights * noise))
        means = spectrum.means(penalties)
        between = (means - (means @ weights)[:, None]) * np.sqrt(weights)
        root = np.hstack([spectrum.basis * within, spectrum.basis @ between])
        return pd.DataFrame(root @ root.T, index=columns, columns=columns)

    def map(self) -> pd.Series:
        """Return the coefficients at the joint posterior mode: a ridge estimate.

        With known noise and N(0, v²) coefficients its penalty is noise_sd² / v².
        """
        return pd.Series(self._posterior.mode[0], index=list(self.design.columns))

    def predictive(self, new: Any) -> Predictive:
        """Return the posterior distributions of the mean and of a new observation at new rows."""
        return self._posterior.predictive(
            self.design.transform(new), self._rule, self.design.offset_at(new)
        )

    def plug_in_predictive(self, new: Any) -> Predictive:
        """Return the predictive that takes the posterior mode for the truth, and is too narrow."""
        beta, variance = self._posterior.mode
        mean = (self.design.transform(new) @ beta + self.design.offset_at(new))[:, None]
        return Predictive(Mixture(mean, 0.0), Mixture(mean, np.sqrt(variance)))

    def predict(self, new: Any, prob: float = 0.95) -> pd.DataFrame:
        """Tabulate `predictive`: see `Predictive.table` for the columns."""
        rows = self.design.transform(new)
        count = len(rows) * len(self._rule.weights) // _BLOCK + 1
        offsets = np.broadcast_to(self.design.offset_at(new), len(rows))
        blocks = zip(np.array_split(rows, count), np.array_split(offsets, count), strict=True)
        tables = [self._posterior.predictive(x, self._rule, at).table(prob) for x, at in blocks]
        return indexed_like(new, pd.concat(tables, ignore_index=True))

    def loo(self) -> LeaveOneOut:
        """Return each observation's predictive given the others, under this very prior."""
        from exactbayes.models.core.loo import leave_one_out

        design, y = repeated(self.design, self._weights), self.y[observations(self._weights)]
        offset = 0.0 if design.offset is None else design.offset
        parts = leave_each_out(design.matrix, y - offset, self._posterior)
        parts["mean"] += offset
        return leave_one_out(**parts, index=design.index)

    def joint_draws(self, size: int, rng: np.random.Generator) -> Draws:
        """Draw the variables of the PyMC model: the scales, then the coefficients given them."""
        beta, variance, penalty = self._posterior.draw(size, rng)
        return name_draws(self.design, self._posterior.scales, beta, variance, 1 / penalty)

    def log_density(self, draws: Draws) -> Array:
        """Return the joint log posterior of the PyMC model's free variables, (m,).

        `draws` holds them by name, each with a leading axis of m points or as a single point.
        """
        scales = self._posterior.scales
        beta, variance, g, log_jacobian = read_draws(self.design, scales, draws)
        penalty = 1 / g if scales.conjugate else variance
        return self._posterior.log_density(beta, variance, penalty) + log_jacobian

    def _combination(self, row: Array) -> Marginal:
        return self._posterior.predictive(row[None], self._rule).latent

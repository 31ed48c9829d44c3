"""The posterior of a linear regression: a normal or t, or a one-dimensional mixture of them."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from exactbayes.models.core.exact import Exact, Marginal, labels
from exactbayes.models.core.predictive import Predictive
from exactbayes.models.core.protocol import Array, Draws
from exactbayes.models.data.design import Design
from exactbayes.models.data.frames import indexed_like
from exactbayes.models.linear.noise_sd import RootInverseGamma
from exactbayes.models.linear.scales import Rule, Scales
from exactbayes.models.linear.short_rule import short_rules
from exactbayes.models.numerics.line import EXP
from exactbayes.models.numerics.mixture import Mixture

if TYPE_CHECKING:
    from exactbayes.models.core.loo import LeaveOneOut

_BLOCK_SIZE = 100_000  # numbers in one working array


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class LinearExact(Exact):
    """Marginals of ``beta``, of ``sigma`` unless it is known, and of ``g`` under the JZS prior."""

    design: Design
    y: Array
    _scales: Scales
    _rule: Rule

    @classmethod
    def of(cls, design: Design, y: Array, scales: Scales) -> Self:
        """Assemble the result from the posterior of the scales."""
        rule = next(short_rules(scales))
        batch = _predictive(scales, rule, np.eye(len(design.columns))).latent
        marginals: dict[str, Marginal] = {
            label: Mixture(batch.loc[j], batch.scale[j], scales.df, rule.weights)
            for j, label in enumerate(labels("beta", design.columns))
        }
        dims, coords = scales.prior.dims_and_coords(design.columns)
        return cls(
            marginals=marginals | _scale_marginals(scales),
            log_evidence=scales.log_evidence,
            method="closed form" if scales.line is None else "quadrature",
            error=0.0 if scales.line is None else scales.line.error,
            arbitrary_constant=scales.prior.arbitrary_constant,
            dims=dims,
            coords=coords,
            design=design,
            y=y,
            _scales=scales,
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
        scales, (penalties, weights) = self._scales, self._rule
        if scales.df <= 2:
            raise ValueError(f"the posterior has no covariance: it has {scales.df:g} df, too few")
        spectrum, columns = scales.spectrum, list(self.design.columns)
        noise = scales.noise_variance(penalties) / (1 - 2 / scales.df)
        within = np.sqrt(spectrum.variances(penalties) @ (weights * noise))
        means = spectrum.means(penalties)
        between = (means - (means @ weights)[:, None]) * np.sqrt(weights)
        root = np.hstack([spectrum.basis * within, spectrum.basis @ between])
        return pd.DataFrame(root @ root.T, index=columns, columns=columns)

    def map(self) -> pd.Series:
        """Return the coefficients at the joint posterior mode: a ridge estimate.

        With known noise and N(0, v²) coefficients its penalty is noise_sd² / v².
        """
        spectrum = self._scales.spectrum
        beta = self._scales.prior.mean + spectrum.basis @ spectrum.means(self._mode[0])[:, 0]
        return pd.Series(beta, index=list(self.design.columns))

    def predictive(self, new: Any) -> Predictive:
        """Return the posterior distributions of the mean and of a new observation at new rows."""
        return _predictive(self._scales, self._rule, self.design.transform(new))

    def plug_in_predictive(self, new: Any) -> Predictive:
        """Return the predictive that takes the posterior mode for the truth, and is too narrow."""
        mean = (self.design.transform(new) @ self.map().to_numpy())[:, None]
        return Predictive(Mixture(mean, 0.0), Mixture(mean, np.sqrt(self._mode[1])))

    def predict(self, new: Any, prob: float = 0.95) -> pd.DataFrame:
        """Tabulate `predictive`: see `Predictive.table` for the columns."""
        rows = self.design.transform(new)
        blocks = np.array_split(rows, len(rows) * len(self._rule.weights) // _BLOCK_SIZE + 1)
        tables = [_predictive(self._scales, self._rule, block).table(prob) for block in blocks]
        return indexed_like(new, pd.concat(tables, ignore_index=True))

    def loo(self) -> LeaveOneOut:
        """Return each observation's predictive given the others, under this very prior."""
        from exactbayes.models.linear.leave_one_out import leave_each_out

        return leave_each_out(self.design.matrix, self.y, self._scales, self.design.index)

    def joint_draws(self, size: int, rng: np.random.Generator) -> Draws:
        """Draw the scales, then the coefficients given them."""
        prior, spectrum = self._scales.prior, self._scales.spectrum
        penalty, variance = self._scales.draw(size, rng)
        w = rng.standard_normal((len(prior.mean), size))
        w *= np.sqrt(variance * spectrum.variances(penalty))
        w += spectrum.means(penalty)
        return prior.name_draws(prior.mean + w.T @ spectrum.basis.T, np.sqrt(variance), 1 / penalty)

    def log_density(self, draws: Draws) -> Array:
        """Return the joint log posterior of the PyMC model's free variables, (m,).

        `draws` holds them by name, each with a leading axis of m points or as a single point.
        """
        scales, spectrum = self._scales, self._scales.spectrum
        beta, variance, g = scales.prior.read_draws(draws)
        penalty = 1 / g if scales.prior.conjugate else variance
        w = np.linalg.solve(spectrum.basis, (beta - scales.prior.mean).T)
        variances = variance * spectrum.variances(penalty)
        terms = (w - spectrum.means(penalty)) ** 2 / variances + np.log(2 * np.pi * variances)
        given_scales = -terms.sum(axis=0) / 2 - np.linalg.slogdet(spectrum.basis).logabsdet
        return given_scales + scales.log_density(penalty, variance) + scales.prior.log_jacobian

    @cached_property
    def _mode(self) -> tuple[Array, Array]:
        return self._scales.mode()


def _predictive(scales: Scales, rule: Rule, rows: Array) -> Predictive:
    """Return the distribution of ``rows @ beta``, without the noise and with it."""
    penalties, weights = rule
    loc, relative = scales.fit_at(rows, penalties)
    noise = scales.noise_variance(penalties)
    return Predictive(
        Mixture(loc, np.sqrt(noise * relative), scales.df, weights),
        Mixture(loc, np.sqrt(noise * (relative + 1)), scales.df, weights),
    )


def _scale_marginals(scales: Scales) -> dict[str, Marginal]:
    if not scales.prior.conjugate:
        return {} if scales.line is None else {"sigma": scales.line.mapped(EXP)}
    penalties, weights = scales.rule()
    shape = scales.df / 2
    sigma = RootInverseGamma(shape, shape * scales.noise_variance(penalties), weights)
    if scales.line is None:
        return {"sigma": sigma}
    return {"sigma": sigma, "g": scales.line.mapped(EXP)}

"""The posterior of a linear mixed model: mixtures of normals over a few integrated scales."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from exactbayes.models.core.checks import as_probability, check_known
from exactbayes.models.core.predictive import Predictive
from exactbayes.models.core.result import Exact, Marginal
from exactbayes.models.core.types import Array, Draws
from exactbayes.models.data.design import Design
from exactbayes.models.data.frames import indexed_like
from exactbayes.models.data.frequencies import observations
from exactbayes.models.gaussian_linear.exact.leave_one_out import check_rows
from exactbayes.models.gaussian_linear.exact.variables import layout, name_draws, read_draws
from exactbayes.models.mixed.exact import covariance
from exactbayes.models.mixed.exact.leave_out import leave_out
from exactbayes.models.mixed.exact.marginals import Marginals
from exactbayes.models.mixed.exact.posterior import MixedPosterior
from exactbayes.models.mixed.noise import noise_at
from exactbayes.models.mixed.specification import Specification
from exactbayes.models.numerics.mixture import Mixture
from exactbayes.models.questions.result import Questions

if TYPE_CHECKING:
    from exactbayes.models.core.loo import LeaveOneOut

_BLOCK = 1000  # rows whose quantiles are found at once


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class MixedExact(Questions):
    """Marginals of ``beta``, ``sigma``, and each factor's ``sd_``, ``corr_`` and ``effect_``."""

    design: Design
    y: Array
    _specification: Specification
    _posterior: MixedPosterior
    _marginals: Marginals

    @classmethod
    def of(cls, specification: Specification, posterior: MixedPosterior) -> Self:
        """Integrate over the scales. Each marginal is built when it is first used."""
        solution, marginals = posterior.solution, Marginals(posterior, specification.design.columns)
        dims, coords = layout(specification.design, posterior.scales)
        return cls(
            marginals=marginals.by_label(),
            log_evidence=solution.log_evidence,
            method=solution.integral.method if solution.integral else "closed form",
            error=solution.error,
            effective_draws=marginals.effective_draws,
            arbitrary_constant=posterior.scales.arbitrary_constant,
            dims=dims | specification.dims,
            coords=coords | specification.coords,
            design=specification.design,
            y=specification.y,
            _specification=specification,
            _posterior=posterior,
            _marginals=marginals,
        )

    def summary(self, prob: float = 0.95) -> pd.DataFrame:
        """Tabulate the coefficients, sds and correlations. `effects` has each group's effects."""
        shown = {k: self.marginals[k] for k in self.marginals if not k.startswith("effect_")}
        return Exact(marginals=shown).summary(prob)

    def effects(self, prob: float = 0.95) -> pd.DataFrame:
        """Tabulate how far each group's coefficients lie from ``beta``, as in `summary`."""
        tail, rows = (1 - as_probability("prob", prob)) / 2, [np.zeros((0, 5))]
        for term in range(len(self._posterior.groups)):
            mean, sd = self._marginals.effects(term)
            for start in range(0, len(mean), _BLOCK):
                some = slice(start, start + _BLOCK)
                part = Mixture(
                    mean[some], sd[some], weights=self._marginals.rule_of_effects.weights
                )
                quantiles = part.ppf(np.array([[0.5], [tail], [1 - tail]]))
                rows.append(np.column_stack([part.mean(), part.std(), *quantiles]))
        index = [label for label in self.marginals if label.startswith("effect_")]
        return pd.DataFrame(np.vstack(rows), index, ["mean", "sd", "median", "lower", "upper"])

    @property
    def mean(self) -> pd.Series:
        """The posterior means of the coefficients."""
        posterior = self._posterior
        z = posterior.rule.weights @ self._marginals.coordinates[0]
        return pd.Series(posterior.origin + posterior.root @ z, list(self.design.columns))

    @property
    def cov(self) -> pd.DataFrame:
        """The posterior covariance of the coefficients."""
        (means, within), weights = self._marginals.coordinates, self._posterior.rule.weights
        between, columns = means - weights @ means, list(self.design.columns)
        total = np.tensordot(weights, within, 1) + between.T * weights @ between
        root = self._posterior.root
        return pd.DataFrame(root @ total @ root.T, columns, columns)

    def map(self) -> pd.Series:
        """Return the most probable coefficients, given the most probable log scales.

        The joint mode of effects and sds is of no use: it has every group sd at zero.
        """
        posterior = self._posterior
        _, conditional = next(posterior.conditionals(posterior.peaks[0].location[None]))
        beta = posterior.origin + posterior.root @ conditional.coefficients()[0][0]
        return pd.Series(beta, list(self.design.columns))

    def predictive(self, new: Any, *, noise_sd: ArrayLike | str | None = None) -> Predictive:
        """Return the posterior distributions of the mean and of a new observation at new rows.

        A level that was not fitted, or a table without the factor, means a new group. Where the
        noise is known, `noise_sd` is that of the new rows; by default, see `noise_at`.
        """
        return self._predictive(*self._fit(new, noise_sd))

    def predict(
        self, new: Any, prob: float = 0.95, *, noise_sd: ArrayLike | str | None = None
    ) -> pd.DataFrame:
        """Tabulate `predictive`: see `Predictive.table` for the columns."""
        fit = self._fit(new, noise_sd)
        blocks = np.array_split(fit, fit.shape[1] // _BLOCK + 1, axis=1)
        tables = [self._predictive(*block).table(prob) for block in blocks]
        return indexed_like(new, pd.concat(tables, ignore_index=True))

    def loo(self, by: str | None = None) -> LeaveOneOut:
        """Predict each observation from the others; or each whole group of the factor `by`.

        By row the question is a new row of a known group, and by group it is a new group. A
        group's ``mean`` and ``sd`` are those of its average response.
        """
        from exactbayes.models.core.loo import leave_one_out

        check_rows(self._posterior.scales)
        index = self.design.index[each := observations(self._specification.weights)]
        rows = replace(self._posterior.rows.take(each), counts=np.ones(len(index)))
        blocks = np.arange(len(index))
        if by is not None:
            terms = {term.factor: term for term in self.design.groups}
            check_known("grouping factor", by, terms)
            present, blocks = np.unique_inverse(terms[by].codes[each])
            index = pd.Index(terms[by].levels, name=by)[present]
        log_density, error, sd, fitted = leave_out(self._posterior, rows, blocks)
        mean = np.bincount(blocks, self.y[each]) / np.bincount(blocks) - error
        return leave_one_out(
            log_density=log_density, mean=mean, sd=sd, fitted_log_density=fitted, index=index
        )

    def joint_draws(self, size: int, rng: np.random.Generator) -> Draws:
        """Draw the scales, then the coefficients and effects given each draw of them."""
        posterior, integral = self._posterior, self._posterior.solution.integral
        points = integral.draw(size, rng) if integral else np.zeros((size, 0))
        parts = [each.draw(sigma[:, None], rng) for sigma, each in posterior.conditionals(points)]
        beta = posterior.origin + np.concatenate([z[:, 0] for z, _ in parts]) @ posterior.root.T
        sigma, g, roots = posterior.settings(points)
        draws = dict(name_draws(self.design, posterior.scales, beta, sigma**2, g))
        for term, (group, part) in enumerate(
            zip(posterior.groups, posterior.split(points)[0], strict=True)
        ):
            (factor, place), name = posterior.rows.locate(term), group.name
            effects = np.concatenate([each[factor][:, 0, :, place] for _, each in parts])
            draws[group.scale_name], chol_corr = covariance.factors_at(group, part)
            draws[f"sd_{name}"], fisher = covariance.sds_and_correlations(roots[term])
            if group.pairs:
                draws |= {f"corr_{name}": np.tanh(fisher), f"chol_corr_{name}": chol_corr}
            draws[f"effect_{name}"] = effects
            draws[f"z_{name}"] = effects @ np.linalg.inv(roots[term]).mT
        return draws

    def log_density(self, draws: Draws) -> Array:
        """Return the joint log posterior, (m,), of the PyMC model's free variables.

        `draws` holds them by name, each with a leading axis of m points or as a single point.
        """
        posterior, rows, scales = self._posterior, self._posterior.rows, self._posterior.scales
        beta, variance, g, log_jacobian = read_draws(self.design, scales, draws)
        z = np.linalg.solve(posterior.root, (beta - posterior.origin).T).T
        spread = (variance * g if scales.conjugate else np.ones(len(z)))[:, None]
        total = _log_normal(z[:, : len(posterior.z_mean)] - posterior.z_mean, spread).sum(axis=1)
        total += log_jacobian - np.linalg.slogdet(posterior.root)[1]
        if not scales.known_noise:
            stated: Any = variance if scales.on_variance else np.sqrt(variance)
            total += -np.log(stated) if scales.noise is None else scales.noise.logpdf(stated)  # type: ignore[union-attr]
        total += 0.0 if scales.mixing is None else scales.mixing.logpdf(g)
        residual = rows.y - z @ rows.X.T
        for group, (levels, columns, n_levels) in zip(posterior.groups, rows.terms, strict=True):
            (m, k), name = (len(z), len(group.sd)), group.name
            sd = np.reshape(draws[group.scale_name], (m, k))
            chol_corr = np.reshape(
                draws[f"chol_corr_{name}"] if group.pairs else np.eye(k), (-1, k, k)
            )
            normals = np.reshape(draws[f"z_{name}"], (m, n_levels, k))
            total += covariance.log_prior_of_factors(group, sd, chol_corr)
            total += _log_normal(normals, np.ones(1)).sum(axis=(1, 2))
            effects = normals @ covariance.root_of(group, sd, chol_corr).mT
            residual -= np.vecdot(effects[:, levels], columns)
        total += _log_normal(residual, np.outer(variance, rows.noise**2)) @ rows.counts
        return total - posterior.solution.log_evidence

    def _combination(self, row: Array) -> Marginal:
        return self._marginals.combination(row)

    def _fit(self, new: Any, noise_sd: ArrayLike | str | None) -> Array:
        """Return (3, n_new, K): the mean, its variance and the noise variance at each node."""
        posterior = self._posterior
        rows = posterior.rows.at(self.design, new)
        noise = noise_at(
            new, noise_sd, self._specification.noise_sd, posterior.rows.counts, len(rows.y)
        )
        known, X, parts = rows.y + rows.X @ posterior.origin, rows.X @ posterior.root, []
        for sigma, conditional in posterior.conditionals(posterior.rule.points):
            (mean, variance), unit = conditional.fit_at(X, rows.groupings), sigma[:, None] ** 2
            parts.append([known + mean, unit * variance, unit * noise**2])
        return np.concatenate(parts, axis=1).mT

    def _predictive(self, mean: Array, variance: Array, noise: Array) -> Predictive:
        sds, weights = np.sqrt([variance, variance + noise]), self._posterior.rule.weights
        return Predictive(*(Mixture(mean, sd, weights=weights) for sd in sds))


def _log_normal(residual: Array, variance: Array) -> Array:
    return -(residual**2 / variance + np.log(2 * np.pi * variance)) / 2

"""Maximum likelihood and REML for a linear mixed model, as lme4's ``lmer`` gives them.

The coefficients and sigma are profiled out (Bates, Mächler, Bolker and Walker 2015). The entries of
each term's Cholesky factor may take either sign, so a zero sd is an ordinary, smooth minimum.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy import special

from exactbayes.models.core.checks import as_probability
from exactbayes.models.core.result import labels
from exactbayes.models.core.types import Array
from exactbayes.models.data.design import Design
from exactbayes.models.data.frames import indexed_like
from exactbayes.models.gaussian_linear.exact.variance_components import (
    ConditionalPosterior,
    VarianceComponents,
)
from exactbayes.models.mixed.exact.covariance import sds_and_correlations
from exactbayes.models.mixed.exact.rows import EXACT_FIT, WORST_ROUNDING, Rows
from exactbayes.models.mixed.noise import noise_at
from exactbayes.models.numerics.peaks import differences
from exactbayes.models.priors.groups import GroupPrior

_STEP = 1e-3  # of the differences: it moves the minimum by 1e-7, and rounding by less
_CONVERGED = 1e-9  # of the deviance that Newton's method could still gain
_ZERO = 1e-4  # an sd, in standard errors of a group's effect, below which the fit is singular


@dataclass(frozen=True, eq=False, repr=False)
class MixedFit:
    """The ML or REML fit. As in lme4, its standard errors take the fitted sds for the truth.

    `_groups` serves for its names alone: no prior enters.
    """

    design: Design
    reml: bool
    _rows: Rows
    _groups: tuple[GroupPrior, ...]
    _noise_sd: Array | None

    def __post_init__(self) -> None:
        fit = self._engine.integrate(*self._arguments(self._optimum[None]))
        rounding = self._rows.n * fit.rounding[0]
        if not (rounding < WORST_ROUNDING and self._unit > self._rows.resolution):
            raise ValueError(f"the likelihood has no maximum: {EXACT_FIT}")

    @property
    def coef(self) -> pd.Series:
        """The coefficients, by design column."""
        return pd.Series(self._fit.coefficients()[0][0], list(self.design.columns), name="coef")

    @property
    def cov(self) -> pd.DataFrame:
        """The coefficients' covariance."""
        columns = list(self.design.columns)
        return pd.DataFrame(self._unit**2 * self._fit.coefficients()[1][0], columns, columns)

    @property
    def se(self) -> pd.Series:
        """The coefficients' standard errors."""
        return pd.Series(np.sqrt(np.diag(self.cov)), list(self.design.columns), name="se")

    @property
    def sigma(self) -> float | None:
        """The noise sd, or None where it is known."""
        return self._unit if self._noise_sd is None else None

    @cached_property
    def log_likelihood(self) -> float:
        """The maximised log likelihood, restricted under REML."""
        return float(-self._deviance(self._optimum[None])[0] / 2)

    @property
    def aic(self) -> float:
        """Akaike's criterion, counting the sds and correlations as parameters."""
        return -2 * self.log_likelihood + 2 * self._n_parameters

    @property
    def bic(self) -> float:
        """Schwarz's criterion, with the number of rows for n, as in lme4."""
        return -2 * self.log_likelihood + np.log(self._rows.n) * self._n_parameters

    @property
    def group_sd(self) -> pd.Series:
        """The sds of the effects, labelled as ``sd_g[x]``."""
        names = [x for g in self._groups for x in labels(f"sd_{g.name}", g.term.columns)]
        values = [
            x for root in self._roots(self._optimum[None]) for x in np.hypot.reduce(root[0].T)
        ]
        return self._unit * pd.Series(values, names, float).abs()

    @property
    def group_corr(self) -> pd.Series:
        """The correlations of the effects, labelled as ``corr_g[Intercept, x]``."""
        found: dict[str, float] = {}
        for group, root in zip(self._groups, self._roots(self._optimum[None]), strict=True):
            values = np.tanh(sds_and_correlations(root)[1][0])
            found.update(zip(labels(f"corr_{group.name}", group.pairs), values, strict=False))
        return pd.Series(found, dtype=float)

    @property
    def effects(self) -> pd.Series:
        """Each group's predicted effects (lme4's ``ranef``), labelled as ``effect_g[level, x]``."""
        found: dict[str, float] = {}
        for term, group in enumerate(self._groups):
            factor, place = self._rows.locate(term)
            names = labels(f"effect_{group.name}", group.term.levels, group.term.columns)
            found.update(zip(names, self._fit.effects(factor)[0][0, :, place].ravel(), strict=True))
        return pd.Series(found, dtype=float)

    @property
    def singular(self) -> bool:
        """Whether an sd is fitted as zero, or a correlation as ±1."""
        return any(np.linalg.svdvals(x).min() < _ZERO for x in self._lower(self._optimum[None]))

    def summary(self, prob: float = 0.95) -> pd.DataFrame:
        """Tabulate ``coef``, ``se``, ``t`` and Wald's interval ``lower``, ``upper``."""
        coef, se, quantile = self.coef, self.se, _quantile(prob)
        bounds = {"lower": coef - quantile * se, "upper": coef + quantile * se}
        return pd.DataFrame({"coef": coef, "se": se, "t": coef / se} | bounds)

    def predict(
        self, new: Any, prob: float = 0.95, *, noise_sd: ArrayLike | str | None = None
    ) -> pd.DataFrame:
        """Predict at new rows, of known or new groups, with the columns of least squares' table."""
        rows = self._rows.at(self.design, new)
        (mean,), (variance,) = self._fit.fit_at(rows.X, rows.groupings)
        noise = noise_at(new, noise_sd, self._noise_sd, self._rows.counts, len(mean))
        table = wald_table(mean + rows.y, variance, noise**2, self._unit, _quantile(prob))
        return indexed_like(new, table)

    def __repr__(self) -> str:
        scales = {**self.group_sd, **self.group_corr}
        scales |= {"sigma": self.sigma} if self.sigma else {}
        lines = [self.summary().to_string(), *(f"{k} {v:.4g}" for k, v in scales.items())]
        lines += [f"{'restricted ' * self.reml}log likelihood {self.log_likelihood:.4f}"]
        return "\n".join(lines + ["singular fit: an sd is 0, or a correlation ±1"] * self.singular)

    @cached_property
    def _engine(self) -> VarianceComponents:
        return self._rows.engine(len(self.design.columns))

    @cached_property
    def _units(self) -> list[Array]:
        return [self._rows.unit_root(j, bool(g.pairs)) for j, g in enumerate(self._groups)]

    @cached_property
    def _free(self) -> list[NDArray[np.bool_]]:
        """Each term's (k, k) mask of the entries of its Cholesky factor that are fitted."""
        return [(np.tri if g.pairs else np.eye)(len(g.sd), dtype=bool) for g in self._groups]

    @cached_property
    def _optimum(self) -> Array:
        if not self._groups:
            return np.zeros(0)
        rows, basis = self._rows, self._engine.basis
        residuals = replace(rows, y=rows.y + rows.X @ basis[:-1, -1])
        with np.errstate(all="ignore"):
            sizes = residuals.rough_sizes(None if self._noise_sd is None else 1.0)[0].clip(0.5)
            starts = [
                (x * np.eye(len(free)))[free] for x, free in zip(sizes, self._free, strict=True)
            ]
            return _minimise(self._deviance, np.arcsinh(np.concatenate(starts)))

    @cached_property
    def _fit(self) -> ConditionalPosterior:
        return self._engine.posterior(*self._arguments(self._optimum[None]))

    @cached_property
    def _unit(self) -> float:
        if self._noise_sd is not None:
            return 1.0
        return float(np.sqrt(self._fit.squares[0] / self._df))

    @property
    def _df(self) -> int:
        return self._rows.n - self.reml * len(self.design.columns)

    @property
    def _n_parameters(self) -> int:
        return len(self.design.columns) + len(self._optimum) + (self._noise_sd is None)

    def _lower(self, points: Array) -> list[Array]:
        """Fill the Cholesky factors. The sinh makes large entries move as logarithms do."""
        parts = np.hsplit(
            np.sinh(points), np.cumsum([free.sum() for free in self._free], dtype=int)
        )
        factors: list[Array] = [np.zeros((len(points), *free.shape)) for free in self._free]
        for factor, free, part in zip(factors, self._free, parts, strict=False):
            factor[:, free] = part
        return factors

    def _roots(self, points: Array) -> list[Array]:
        return list(map(np.matmul, self._units, self._lower(points)))

    def _arguments(self, points: Array) -> tuple[Array, list[Array]]:
        return np.zeros((len(points), 0)), self._rows.by_factor(self._roots(points))

    def _deviance(self, points: Array) -> Array:
        fit, df = self._engine.integrate(*self._arguments(points)), self._df
        log_det = (fit.log_det if self.reml else fit.log_det_given_beta) + self._rows.log_det_shift
        if self._noise_sd is not None:
            return log_det + df * np.log(2 * np.pi) + fit.squares
        return log_det + df * (1 + np.log(2 * np.pi * fit.squares / df))


def wald_table(mean: Array, variance: Array, noise: Any, sigma: float, z: float) -> pd.DataFrame:
    """Tabulate (m,) fits ± z standard errors, from their variances and the noise's over σ²."""
    errors = {"latent": sigma * np.sqrt(variance), "observed": sigma * np.sqrt(variance + noise)}
    columns = {"mean": mean} | {f"se_{name}": se for name, se in errors.items()}
    for name, se in errors.items():
        columns |= {f"{name}_lower": mean - z * se, f"{name}_upper": mean + z * se}
    return pd.DataFrame(columns)


def _minimise(deviance: Callable[[Array], Array], point: Array) -> Array:
    """Run Newton's method on central differences, each stencil in one batch."""
    value, unit = deviance(point[None])[0], np.eye(len(point))
    for _ in range(200):
        slope, curvature = differences(deviance, point, value, unit, _STEP)
        if not np.isfinite(curvature).all():
            return point
        curvatures, axes = np.linalg.eigh(-curvature)
        along = -(slope @ axes) / np.abs(curvatures).clip(1e-6)
        # A saddle, such as a zero sd that the data contradict, has no slope to follow.
        along += np.where(curvatures < -1e-3, np.copysign(0.1, along), 0.0)
        step = axes @ along / max(1.0, np.abs(along).max())
        for _ in range(20):
            if (lower := deviance((point + step)[None])[0]) < value:
                break
            if np.abs(step := step / 3).max() < _STEP**2:
                return point
        point, gain, value = point + step, value - lower, lower
        if gain < _CONVERGED or (np.abs(step).max() < _STEP / 10 and gain < _CONVERGED**0.5):
            return point
    raise ValueError("the search for the maximum of the likelihood did not converge")


def _quantile(prob: float) -> float:
    return float(-special.ndtri((1 - as_probability("prob", prob)) / 2))

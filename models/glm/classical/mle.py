"""The maximum-likelihood fit, with what R's ``glm`` reports."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from exactbayes.models.core.checks import as_probability
from exactbayes.models.core.types import Array
from exactbayes.models.data.design import Design
from exactbayes.models.data.frames import indexed_like
from exactbayes.models.glm.classical.separation import SeparationError, find_separation
from exactbayes.models.glm.exact.likelihood import Likelihood
from exactbayes.models.glm.exact.newton import Ascent, chunks, first_guess, maximise, whitened_sums
from exactbayes.models.glm.exact.span import span
from exactbayes.models.glm.rows import Rows
from exactbayes.models.glm.scale import CoefficientScale, HasRatios

_USUAL_STEPS = 15  # more than these suggest separation
_MAX_STEPS = 200  # enough for the slightest overlap that the test for separation can see
_PILOT_ROWS_PER_COLUMN = 1000  # their fit is about three Newton steps from that of all the rows
_MAX_ETA = 700.0  # stands for infinity, without overflowing exp


class ChiSquaredTest(NamedTuple):
    """A Wald test. For one coefficient `statistic` is the square of z."""

    statistic: float
    df: int
    p_value: float


class GLMMaximumLikelihood(HasRatios, ABC):
    """The maximum of a likelihood. Building one raises ValueError if there is no single maximum."""

    def __init__(
        self, likelihood: Likelihood, rows: Rows, design: Design, scale: CoefficientScale
    ) -> None:
        self.design, self.scale, self._likelihood, self._rows = design, scale, likelihood, rows
        top = self._climb(rows, self._pilot() or self._start(rows, design.intercept), _USUAL_STEPS)
        # A small last step proves that a maximum exists, unless it comes so late that
        # rounding has hidden a row.
        if not top.converged:
            self._refuse_separation()
            top = self._climb(rows, top, _MAX_STEPS)
        if not top.converged:
            raise ValueError(
                "the maximum likelihood estimate was not found: the data are all but separated"
            )
        self._top = self._with_expected_information(top)

    @abstractmethod
    def _limited(self) -> tuple[np.ndarray, np.ndarray]:
        """Mark the rows whose likelihood vanishes as eta falls, and as it rises; each (n,)."""

    @abstractmethod
    def _cause_of_separation(self, columns: list[str]) -> str:
        """Say in the family's words what a combination of these columns does."""

    @property
    def coef(self) -> pd.Series:
        """The coefficients, by design column."""
        return pd.Series(self._top.point, list(self.design.columns), name="coef")

    @property
    def se(self) -> pd.Series:
        """Standard errors, from the inverse of the expected information at the maximum."""
        lengths = np.hypot.reduce(self._top.root, axis=1, initial=0)
        return pd.Series(lengths, self.coef.index, name="se")

    @property
    def cov(self) -> pd.DataFrame:
        """The inverse of the information at the maximum."""
        return pd.DataFrame(self._top.root @ self._top.root.T, self.coef.index, self.coef.index)

    @property
    def fitted(self) -> pd.Series:
        """The fitted mean of one trial, by the data's index."""
        means = self._likelihood.inverse_link.forward(self._top.eta)
        return pd.Series(means, self.design.index, name="fitted")

    @cached_property
    def log_likelihood(self) -> float:
        """The maximised log likelihood, with its constants."""
        kernel = self._likelihood.total(self._top.eta, self._rows)
        return float(kernel + self._likelihood.fixed(self._rows))

    @property
    def deviance(self) -> float:
        """Twice the log likelihood by which a mean for each row would beat the fit."""
        return self._deviance(self._top.eta)

    @cached_property
    def null_deviance(self) -> float:
        """The deviance of an intercept alone; of no coefficient if the design has no constant."""
        if not self.design.has_constant:
            return self._deviance(self._rows.offset)
        rows = self._rows._replace(matrix=np.ones((len(self.design), 1)))
        return self._deviance(self._climb(rows, self._start(rows, 0), _MAX_STEPS).eta)

    @property
    def df_resid(self) -> int:
        """The number of observations that have trials, less the number of coefficients."""
        return int(self._rows.weights @ (self._rows.trials > 0)) - len(self.design.columns)

    @property
    def aic(self) -> float:
        """Akaike's criterion."""
        return -2 * self.log_likelihood + 2 * self._n_parameters

    @property
    def bic(self) -> float:
        """Schwarz's criterion. Its n is the number of trials, however they are grouped."""
        n_trials = self._rows.weights @ self._rows.trials
        return -2 * self.log_likelihood + np.log(n_trials) * self._n_parameters

    def summary(self, prob: float = 0.95) -> pd.DataFrame:
        """Tabulate ``coef``, ``se``, ``z``, ``p_value`` and the Wald ``lower`` and ``upper``."""
        return wald_table(self.coef, self.se, prob)

    def wald_test(self, term: str) -> ChiSquaredTest:
        """Test that all the coefficients of a term are zero."""
        columns = list(self.design.terms[self.design.term(term)])
        factor = np.linalg.qr(self._top.root[columns].T, mode="r")
        scores = np.linalg.solve(factor.T, self._top.point[columns])
        statistic = float(scores @ scores)
        return ChiSquaredTest(statistic, len(columns), special.chdtrc(len(columns), statistic))

    def predict(self, new: Any, prob: float = 0.95) -> pd.DataFrame:
        """Tabulate the fitted mean of one trial at new rows, as ``mean``.

        ``se_latent`` is its delta-method standard error. ``latent_lower`` and ``latent_upper`` are
        the Wald interval of the linear predictor, put through the inverse link.
        """
        rows, (to_mean, _, slope) = self.design.transform(new), self._likelihood.inverse_link
        eta = self.design.offset_at(new) + rows @ self._top.point
        se = np.linalg.norm(rows @ self._top.root, axis=1)
        margin = _normal_quantile(prob) * se
        table = pd.DataFrame({"mean": to_mean(eta), "se_latent": se * slope(eta)})
        table["latent_lower"], table["latent_upper"] = to_mean(eta - margin), to_mean(eta + margin)
        return indexed_like(new, table)

    def __repr__(self) -> str:
        return (
            f"{self.scale.meaning}\n{self.summary().to_string()}\n"
            f"deviance {self.deviance:.5g} on {self.df_resid} degrees of freedom "
            f"(null {self.null_deviance:.5g}), AIC {self.aic:.5g}"
        )

    @property
    def _n_parameters(self) -> int:
        return len(self.design.columns)

    def _with_expected_information(self, top: Ascent) -> Ascent:
        if (expected := self._likelihood.expected_information) is None:
            return top

        def derivatives(eta: Array, rows: Rows) -> tuple[Array, Array]:
            return 0 * eta, rows.weights * expected(eta, rows.trials)

        # The observed information has whitened the columns, so squaring them loses no digits.
        information = whitened_sums(derivatives, self._rows, top.eta, top.root)[1]
        factor = np.linalg.cholesky(information, upper=True)
        return top._replace(root=top.root @ np.linalg.inv(factor))

    def _deviance(self, eta: Array) -> float:
        likelihood, rows = self._likelihood, self._rows
        with np.errstate(divide="ignore"):
            own = likelihood.inverse_link.inverse(rows.y / np.maximum(rows.trials, 1))
        saturated = likelihood.total(np.clip(own, -_MAX_ETA, _MAX_ETA), rows)
        return 2 * float(saturated - likelihood.total(eta, rows))

    def _climb(self, rows: Rows, start: Ascent, max_steps: int) -> Ascent:
        return maximise(self._likelihood, rows, start, 0.0, max_steps)

    def _start(self, rows: Rows, intercept: int | None) -> Ascent:
        basis, rank = span(rows, intercept)
        if rank < len(basis):
            raise ValueError(
                "the maximum likelihood estimate is not unique: the columns "
                f"{self._columns_along(basis[:, rank:])[:20]} are collinear in these "
                f"{len(rows.y)} row(s). Drop some, or use exact()"
            )
        guess = first_guess(self._likelihood, rows._replace(matrix=rows.matrix @ basis), 0.0)
        point = basis @ guess.point
        return Ascent(point, rows.offset + rows.matrix @ point, basis @ guess.root)

    def _pilot(self) -> Ascent | None:
        """Start from the fit to a sample of many rows, which saves most of the passes over them."""
        rows, size = self._rows, _PILOT_ROWS_PER_COLUMN * len(self.design.columns)
        if len(rows.y) < 4 * size:
            return None
        sample = rows.pick(np.sort(np.random.default_rng(0).integers(len(rows.y), size=size)))
        intercept = self.design.intercept
        if not sample.trials @ sample.weights or span(sample, intercept)[1] < rows.matrix.shape[1]:
            return None
        top = self._climb(sample, self._start(sample, intercept), _USUAL_STEPS)
        if not top.converged:
            return None
        point, root = top.point, top.root * np.sqrt(size / len(rows.y))
        eta = rows.offset + rows.matrix @ point
        # The sample's curvature serves two steps on all the rows, at a fraction of Newton's cost.
        for _ in range(2):
            gradient = sum(
                self._likelihood.weighted_derivatives(eta[some], rows.pick(some))[0]
                @ rows.matrix[some]
                for some in chunks(len(eta))
            )
            move = rows.matrix @ (step := root @ (gradient @ root))
            if np.abs(move).max() < 1:  # or else the sample lacks some influential rows
                point, eta = point + step, eta + move
        return Ascent(point, eta, root)

    def _refuse_separation(self) -> None:
        basis = span(self._rows, self.design.intercept)[0]
        whitened = self._rows.matrix @ basis
        below, above = (side & (self._rows.weights > 0) for side in self._limited())
        if found := find_separation(np.vstack([whitened[below], -whitened[above]])):
            cause = self._cause_of_separation(self._columns_along(basis @ found[0][:, None]))
            raise SeparationError(
                f"the maximum likelihood estimate does not exist: {cause} ({found[1]} separation). "
                "The posterior does exist: use exact()"
            )

    def _columns_along(self, directions: Array) -> list[str]:
        """Name the columns that take part in any of the (p, k) directions."""
        sizes = np.abs(self._rows.matrix).max(axis=0)
        parts = np.abs(directions) * np.where(sizes > 0, sizes, 1.0)[:, None]
        involved = np.flatnonzero((parts > 1e-6 * parts.max(axis=0)).any(axis=1))
        return [self.design.columns[j] for j in involved]


def wald_table(coef: pd.Series, se: pd.Series, prob: float) -> pd.DataFrame:
    """Tabulate estimates with their z tests and their intervals of level `prob`."""
    table = pd.concat([coef, se], axis=1)
    table["z"] = table.coef / table.se
    table["p_value"] = 2 * special.ndtr(-table.z.abs())
    margin = _normal_quantile(prob) * table.se
    return table.assign(lower=table.coef - margin, upper=table.coef + margin)


def _normal_quantile(prob: float) -> float:
    return -special.ndtri((1 - as_probability("prob", prob)) / 2)

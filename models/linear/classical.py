"""Ordinary least squares, with what R's ``summary.lm`` and ``predict.lm`` report."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import linalg, special

from exactbayes.models.core.checks import as_array, as_probability, as_vector, check_same_rows
from exactbayes.models.core.types import Array
from exactbayes.models.data.design import Design
from exactbayes.models.data.frames import indexed_like
from exactbayes.models.data.labelled import by_name, weights_by_column
from exactbayes.models.gaussian_linear.exact.reduction import Reduction
from exactbayes.models.mixed.classical import wald_table
from exactbayes.models.numerics.qr import RANK_TOLERANCE


class WaldTest(NamedTuple):
    """An F test. With one restriction `statistic` is the square of the t statistic."""

    statistic: float
    df: int
    df_resid: int
    p_value: float


@dataclass(frozen=True, eq=False, repr=False)
class LeastSquares:
    """The least-squares fit, which under normal noise is also the maximum-likelihood one."""

    design: Design
    y: Array
    _reduction: Reduction
    weights: Array | None = None

    def __post_init__(self) -> None:
        self._reduction.check_full_rank(self.design.columns, "least squares")
        if self.df_resid == 0:
            raise ValueError(
                f"least squares cannot estimate the noise: {self._reduction.n} row(s) and as many "
                "coefficients leave no residual degrees of freedom"
            )

    @property
    def coef(self) -> pd.Series:
        """The coefficients, by design column."""
        return self._by_column(self._reduction.solve(self._reduction.target), "coef")

    @property
    def se(self) -> pd.Series:
        """The coefficients' standard errors."""
        return self._by_column(self.sigma * np.linalg.norm(self._inverse_factor, axis=1), "se")

    @property
    def cov(self) -> pd.DataFrame:
        """The coefficients' covariance, sigma² (X'X)⁻¹."""
        root, columns = self.sigma * self._inverse_factor, list(self.design.columns)
        return pd.DataFrame(root @ root.T, index=columns, columns=columns)

    @property
    def rss(self) -> float:
        """The residual sum of squares; exactly zero where the residuals are mere rounding."""
        return self._reduction.rss

    @property
    def df_resid(self) -> int:
        """The residual degrees of freedom, n - p."""
        return self._reduction.n - len(self.design.columns)

    @property
    def sigma(self) -> float:
        """The root of the unbiased estimate of the noise variance, RSS / (n - p)."""
        return float(np.sqrt(self.rss / self.df_resid))

    @property
    def sigma_mle(self) -> float:
        """The maximum-likelihood noise sd, the root of RSS / n."""
        return float(np.sqrt(self.rss / self._reduction.n))

    @property
    def log_likelihood(self) -> float:
        """The maximised log likelihood; infinite for an exact fit."""
        n = self._reduction.n
        return -n / 2 * (np.log(2 * np.pi * self.rss / n) + 1) if self.rss else np.inf

    @property
    def aic(self) -> float:
        """Akaike's criterion, counting the noise as a parameter, as R does."""
        return -2 * self.log_likelihood + 2 * (len(self.design.columns) + 1)

    @property
    def bic(self) -> float:
        """Schwarz's criterion, counting the noise as a parameter, as R does."""
        return -2 * self.log_likelihood + np.log(self._reduction.n) * (len(self.design.columns) + 1)

    @property
    def r_squared(self) -> float:
        """The explained share of the squares of y about its mean (about zero if no constant)."""
        explained = self._explained @ self._explained
        return float(explained / (explained + self.rss)) if explained + self.rss else np.nan

    @property
    def adj_r_squared(self) -> float:
        """R² with each sum of squares divided by its degrees of freedom."""
        return 1 - (1 - self.r_squared) * (1 + self._explained.size / self.df_resid)

    @property
    def f_test(self) -> WaldTest:
        """The test against a constant mean, or a mean of zero if the columns span no constant."""
        return self._f_test(self._explained)

    @property
    def fitted(self) -> pd.Series:
        """X coef plus any offset, by the data's index."""
        offset = 0.0 if self.design.offset is None else self.design.offset
        return self._by_row(offset + self.design.matrix @ self.coef.to_numpy(), "fitted")

    @property
    def residuals(self) -> pd.Series:
        """y less `fitted`, by the data's index."""
        return self._by_row(self.y - self.fitted.to_numpy(), "residuals")

    @property
    def leverage(self) -> pd.Series:
        """The diagonal of X (X'X)⁻¹ X', which is Var(fitted) / sigma², by the data's index."""
        return self._by_row(self._leverage(self.design.matrix), "leverage")

    def project(self, values: ArrayLike) -> pd.Series:
        """Project (n,) values orthogonally on the columns of X; `y` goes to `fitted`."""
        vector = as_vector("values", values)
        check_same_rows(values=values, y=self.design)
        orthonormal = self._whiten(self.design.matrix)
        vector = vector if self.weights is None else self.weights * vector
        return self._by_row((orthonormal @ vector) @ orthonormal, "projection")

    def wald_test(self, restrictions: Any, value: Any = 0.0) -> WaldTest:
        """Test ``restrictions @ beta = value`` for (q, p) weights, or a term's coefficients.

        Weights in a dict, a Series or a frame go by the coefficients' names, and are 0 for the
        rest. A labelled `value` goes by the frame's index, or by the term's coefficients.
        """
        columns = self.design.columns
        if isinstance(restrictions, str):
            tested = [columns[j] for j in self.design.terms[self.design.term(restrictions)]]
            restrictions = pd.DataFrame(np.eye(len(tested)), tested, tested)
        weights = weights_by_column("restrictions", restrictions, columns)
        if np.linalg.matrix_rank(weights) < len(weights):
            raise ValueError(f"restrictions must be independent rows of {len(columns)} weights")
        rows = restrictions.index if isinstance(restrictions, pd.DataFrame) else range(len(weights))
        value = as_array("value", by_name("value", value, rows))
        if value.shape not in ((), (len(weights),)):
            raise ValueError(f"value must be one number, or one for each of {len(weights)} rows")
        excess = weights @ self.coef.to_numpy() - value
        root = np.linalg.qr(self._whiten(weights), mode="r")
        return self._f_test(linalg.solve_triangular(root, excess, trans="T"))

    def summary(self, prob: float = 0.95) -> pd.DataFrame:
        """Tabulate ``coef``, ``se``, ``t``, ``p_value`` and the interval ``lower``, ``upper``."""
        table = pd.concat([self.coef, self.se], axis=1)
        distances = table.coef.abs() / np.linalg.norm(self._inverse_factor, axis=1)
        table["t"] = (table.coef / table.se).mask(distances < self._rounding)
        table["p_value"] = 2 * special.stdtr(self.df_resid, -table.t.abs())
        margin = self._t_quantile(prob) * table.se
        return table.assign(lower=table.coef - margin, upper=table.coef + margin)

    def predict(self, new: Any, prob: float = 0.95) -> pd.DataFrame:
        """Predict at new rows, with t intervals for the mean and for a new observation.

        The columns are ``mean``, ``se_latent``, ``se_observed``, ``latent_lower``,
        ``latent_upper``, ``observed_lower`` and ``observed_upper``.
        """
        rows = self.design.transform(new)
        mean = rows @ self.coef.to_numpy() + self.design.offset_at(new)
        table = wald_table(mean, self._leverage(rows), 1.0, self.sigma, self._t_quantile(prob))
        return indexed_like(new, table)

    def __repr__(self) -> str:
        by_weight: Any = {"weights": self.weights, "method": "inverted_cdf"}
        options = {} if self.weights is None else by_weight
        quartiles = np.quantile(self.residuals, np.linspace(0, 1, 5), **options)
        lines = [
            self.summary().to_string(),
            f"residual quartiles, least to greatest: {', '.join(f'{q:.4g}' for q in quartiles)}",
            f"sigma {self.sigma:.4g} on {self.df_resid} degrees of freedom",
        ]
        if (test := self.f_test).df:
            lines.append(
                f"R² {self.r_squared:.4g} (adjusted {self.adj_r_squared:.4g}), "
                f"F({test.df}, {test.df_resid}) = {test.statistic:.4g}, p = {test.p_value:.3g}"
            )
        return "\n".join(lines)

    @cached_property
    def _inverse_factor(self) -> Array:
        return self._reduction.solve(np.eye(self._reduction.rank))

    @property
    def _rounding(self) -> float:
        """In an exact fit, a change of y below this is rounding, and its test is 0/0; else 0."""
        lengths = np.linalg.norm(self._reduction.factor, axis=0)
        return 0.0 if self.rss else float(RANK_TOLERANCE * self.coef.abs().to_numpy() @ lengths)

    @property
    def _explained(self) -> Array:
        """The fit along orthonormal directions other than the constant's."""
        target = self._reduction.target
        if self.design.intercept is not None or self.design.constant is None:
            return target[self.design.intercept is not None :]
        constant = self._reduction.factor @ self.design.constant
        return target @ linalg.null_space(constant[None])

    def _whiten(self, rows: Array) -> Array:
        """Return (p, m) vectors whose inner products are ``rows (X'X)⁻¹ rows'``."""
        ordered = rows[:, self._reduction.order].T
        return linalg.solve_triangular(self._reduction.triangle, ordered, trans="T")

    def _leverage(self, rows: Array) -> Array:
        whitened = self._whiten(rows)
        return np.einsum("ij,ij->j", whitened, whitened)

    def _f_test(self, whitened: Array) -> WaldTest:
        with np.errstate(divide="ignore", invalid="ignore"):
            statistic = float(whitened @ whitened / whitened.size / self.sigma**2)
        if np.linalg.norm(whitened) < self._rounding:
            statistic = np.nan
        p_value = special.fdtrc(whitened.size, self.df_resid, statistic)
        return WaldTest(statistic, whitened.size, self.df_resid, float(p_value))

    def _t_quantile(self, prob: float) -> float:
        return -special.stdtrit(self.df_resid, (1 - as_probability("prob", prob)) / 2)

    def _by_column(self, values: Array, name: str) -> pd.Series:
        return pd.Series(values, index=list(self.design.columns), name=name)

    def _by_row(self, values: Array, name: str) -> pd.Series:
        return pd.Series(values, index=self.design.index, name=name)

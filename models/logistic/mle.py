"""Maximum likelihood for logistic regression, with what R's ``glm`` reports."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from exactbayes.models.core.checks import as_probability
from exactbayes.models.core.protocol import Array
from exactbayes.models.data.design import Design
from exactbayes.models.data.frames import indexed_like
from exactbayes.models.logistic.columns import columns_along, span
from exactbayes.models.logistic.newton import Ascent, Rows, maximise
from exactbayes.models.logistic.response import Response
from exactbayes.models.logistic.separation import refuse_separation

_USUAL_STEPS = 15  # more than these suggest separation
_MAX_STEPS = 200
_PILOT_ROWS_PER_COLUMN = 1000


class ChiSquaredTest(NamedTuple):
    """A Wald test. For one coefficient `statistic` is the square of z."""

    statistic: float
    df: int
    p_value: float


@dataclass(frozen=True, eq=False, repr=False)
class LogisticMLE:
    """The maximum-likelihood fit. Coefficients are log odds of the label `success`."""

    design: Design
    _response: Response
    _top: Ascent

    @property
    def success(self) -> str:
        """The label whose probability is modelled."""
        return self._response.success

    @property
    def coef(self) -> pd.Series:
        """The coefficients, by design column."""
        return pd.Series(self._top.point, list(self.design.columns), name="coef")

    @property
    def se(self) -> pd.Series:
        """Standard errors, from the inverse of the information at the maximum."""
        return pd.Series(
            np.hypot.reduce(self._top.root, axis=1, initial=0), self.coef.index, name="se"
        )

    @property
    def cov(self) -> pd.DataFrame:
        """The inverse of the information at the maximum."""
        return pd.DataFrame(self._top.root @ self._top.root.T, self.coef.index, self.coef.index)

    @property
    def fitted(self) -> pd.Series:
        """The fitted probabilities, by the data's index."""
        return pd.Series(special.expit(self._top.log_odds), self.design.index, name="fitted")

    @cached_property
    def log_likelihood(self) -> float:
        """The maximised log likelihood, with the binomial coefficients of counts."""
        return self._rows.log_likelihood(self._top.log_odds) + self._response.log_choices()

    @property
    def deviance(self) -> float:
        """Twice the log likelihood by which a probability for each row would beat the fit."""
        return self._deviance(self._top.log_odds)

    @property
    def null_deviance(self) -> float:
        """The deviance of one common probability; of even odds if the design has no constant."""
        rate = self._rows.successes.sum() / self._rows.trials.sum()
        log_odds = special.logit(rate) if self.design.has_constant else 0.0
        return self._deviance(np.full(len(self.design), log_odds))

    @property
    def df_resid(self) -> int:
        """The number of rows that have trials, less the number of coefficients."""
        return int(np.count_nonzero(self._rows.trials)) - len(self.design.columns)

    @property
    def aic(self) -> float:
        """Akaike's criterion."""
        return -2 * self.log_likelihood + 2 * len(self.design.columns)

    @property
    def bic(self) -> float:
        """Schwarz's criterion. Its n is the number of trials, however they are grouped."""
        return -2 * self.log_likelihood + np.log(self._rows.trials.sum()) * len(self.design.columns)

    def summary(self, prob: float = 0.95) -> pd.DataFrame:
        """Tabulate ``coef``, ``se``, ``z``, ``p_value`` and the Wald ``lower`` and ``upper``."""
        table = pd.concat([self.coef, self.se], axis=1)
        table["z"] = table.coef / table.se
        table["p_value"] = 2 * special.ndtr(-table.z.abs())
        margin = _normal_quantile(prob) * table.se
        return table.assign(lower=table.coef - margin, upper=table.coef + margin)

    def odds_ratios(self, prob: float = 0.95) -> pd.DataFrame:
        """Tabulate exp(coef) as ``odds_ratio``, with its Wald ``lower`` and ``upper``."""
        table = self.summary(prob)[["coef", "lower", "upper"]]
        with np.errstate(over="ignore"):
            return np.exp(table.rename(columns={"coef": "odds_ratio"}))

    def wald_test(self, term: str) -> ChiSquaredTest:
        """Test that all the coefficients of a term are zero."""
        columns = list(self.design.terms[self.design.term(term)])
        factor = np.linalg.qr(self._top.root[columns].T, mode="r")
        scores = np.linalg.solve(factor.T, self._top.point[columns])
        statistic = float(scores @ scores)
        return ChiSquaredTest(statistic, len(columns), special.chdtrc(len(columns), statistic))

    def predict(self, new: Any, prob: float = 0.95) -> pd.DataFrame:
        """Tabulate the fitted probability at new rows, as ``mean``.

        ``se_latent`` is its delta-method standard error. ``latent_lower`` and ``latent_upper`` are
        the Wald interval of the log odds, turned into probabilities.
        """
        rows, quantile = self.design.transform(new), _normal_quantile(prob)
        log_odds, se = rows @ self._top.point, np.linalg.norm(rows @ self._top.root, axis=1)
        mean = special.expit(log_odds)
        columns = {
            "mean": mean,
            "se_latent": se * mean * special.expit(-log_odds),
            "latent_lower": special.expit(log_odds - quantile * se),
            "latent_upper": special.expit(log_odds + quantile * se),
        }
        return indexed_like(new, pd.DataFrame(columns))

    def __repr__(self) -> str:
        return (
            f"log odds of {self.success!r}\n{self.summary().to_string()}\n"
            f"deviance {self.deviance:.5g} on {self.df_resid} degrees of freedom "
            f"(null {self.null_deviance:.5g}), AIC {self.aic:.5g}"
        )

    @property
    def _rows(self) -> Rows:
        return Rows(self.design.matrix, self._response.successes, self._response.trials)

    def _deviance(self, log_odds: Array) -> float:
        successes, trials = self._rows.successes, self._rows.trials
        saturated = (
            special.entr(trials) - special.entr(successes) - special.entr(trials - successes)
        )
        return 2 * float(saturated.sum() - self._rows.log_likelihood(log_odds))


def fit_mle(design: Design, response: Response) -> LogisticMLE:
    """Maximise the likelihood, or say why it has no single maximum."""
    rows = Rows(design.matrix, response.successes, response.trials)
    start = _pilot(rows, design.intercept) or _even_odds(rows, design.intercept)
    if start is None:
        basis, rank = span(rows.matrix, rows.trials, design.intercept)
        names = columns_along(basis[:, rank:], rows.matrix, design.columns)
        raise ValueError(
            f"the maximum likelihood estimate is not unique: the columns {names[:20]} are "
            f"collinear in these {len(design)} row(s). Drop some, or use exact()"
        )
    top = maximise(rows, start, 0.0, _USUAL_STEPS)
    # A small last step proves that a maximum exists, unless after so many that rounding hid a row.
    if not top.converged:
        refuse_separation(
            rows, span(rows.matrix, rows.trials, design.intercept).basis, design.columns
        )
        top = maximise(rows, top, 0.0, _MAX_STEPS)
    if not top.converged:
        raise ValueError(
            "the maximum likelihood estimate was not found: the data are all but separated"
        )
    return LogisticMLE(design, response, top)


def _even_odds(rows: Rows, intercept: int | None) -> Ascent | None:
    """Start from zero; None if the columns are collinear."""
    basis, rank = span(rows.matrix, rows.trials, intercept)
    if rank < len(basis):
        return None
    return Ascent(np.zeros(rank), np.zeros(len(rows.matrix)), basis)


def _pilot(rows: Rows, intercept: int | None) -> Ascent | None:
    """Start from the fit to a sample of many rows, which saves most of the passes over them."""
    n_rows, size = rows.matrix.shape
    if n_rows < 4 * _PILOT_ROWS_PER_COLUMN * size:
        return None
    chosen = np.random.default_rng(0).integers(n_rows, size=_PILOT_ROWS_PER_COLUMN * size)
    sample = rows.pick(np.sort(chosen))
    start = _even_odds(sample, intercept) if sample.trials.any() else None
    if start is None or not (top := maximise(sample, start, 0.0, _USUAL_STEPS)).converged:
        return None
    return Ascent(top.point, rows.matrix @ top.point, top.root)


def _normal_quantile(prob: float) -> float:
    return -special.ndtri((1 - as_probability("prob", prob)) / 2)

"""Maximum likelihood for counts, as R's ``glm`` and ``MASS::glm.nb`` report it."""

from functools import cache, cached_property

import numpy as np
import pandas as pd
from scipy import special

from exactbayes.models.core.types import Array
from exactbayes.models.counts.exact.likelihoods import NegativeBinomial, Poisson, pearson_dispersion
from exactbayes.models.counts.exact.result import HasDispersion
from exactbayes.models.data.design import Design
from exactbayes.models.glm.classical.mle import GLMMaximumLikelihood
from exactbayes.models.glm.exact.newton import Ascent
from exactbayes.models.glm.rows import Rows
from exactbayes.models.glm.scale import CoefficientScale

_MAX_SHAPE = 1e5  # times the mean count: past it the variance is Poisson's to five digits
_MAX_ROUNDS = 200  # of shape and coefficients in turn; as the two are orthogonal, five is usual
_SETTLED = 1e-7  # a change in the log shape, after which the next is far smaller still


class CountMLE(GLMMaximumLikelihood):
    """A maximum-likelihood fit whose coefficients are logs of rates and of their ratios."""

    def _limited(self) -> tuple[np.ndarray, np.ndarray]:
        return self._rows.y > 0, np.ones(len(self._rows.y), bool)

    def _cause_of_separation(self, columns: list[str]) -> str:
        if not self._rows.y @ self._rows.weights:
            return "every count is zero"
        return f"a combination of {columns} picks out rows, such as a level, with only zero counts"


class PoissonMLE(CountMLE, HasDispersion):
    """The maximum-likelihood fit of a Poisson regression; its `dispersion` is R's quasi-Poisson."""

    def __repr__(self) -> str:
        return "\n".join([super().__repr__(), *self.notes])

    @cached_property
    def _pearson(self) -> tuple[float, float]:
        return pearson_dispersion(self._rows, self._top.eta, len(self.design.columns))


class NegativeBinomialMLE(CountMLE):
    """The maximum-likelihood fit, with the `shape` that R calls theta and its error `shape_se`.

    As in R, the standard errors and deviances take the shape as known.
    """

    def __init__(self, rows: Rows, design: Design, scale: CoefficientScale) -> None:
        super().__init__(Poisson(), rows, design, scale)
        poisson, to_beat = self._top, self._height(self._top)
        # A few large counts can make the Poisson fit a local maximum, so there is a second start.
        top = self._alternate(poisson) or self._alternate(self._given(1.0, poisson))
        if top is None or self._height(top) <= to_beat:
            raise ValueError(
                "the maximum likelihood estimate does not exist: the counts show no "
                "overdispersion, so the likelihood rises towards Poisson's as the shape grows. "
                "Use PoissonRegression, or exact(), as the posterior does exist"
            )
        self._top = self._with_expected_information(top)

    @property
    def shape_se(self) -> float:
        """The standard error of `shape`, from the observed information."""
        y, shape, total = self._rows.y, self.shape, self.shape + np.exp(self._top.eta)
        information = special.polygamma(1, shape) - special.polygamma(1, y + shape)
        information += 2 / total - 1 / shape - (y + shape) / total**2
        return float(self._rows.weights @ information) ** -0.5

    def __repr__(self) -> str:
        return f"{super().__repr__()}\nshape {self.shape:.5g} (se {self.shape_se:.3g})"

    @property
    def _n_parameters(self) -> int:
        return len(self.design.columns) + 1

    def _height(self, top: Ascent) -> float:
        likelihood, rows = self._likelihood, self._rows
        return float(likelihood.total(top.eta, rows)) + likelihood.fixed(rows)

    def _given(self, shape: float, start: Ascent) -> Ascent:
        self.shape, self._likelihood = shape, NegativeBinomial(shape)
        return self._climb(self._rows, start, _MAX_ROUNDS)

    def _alternate(self, top: Ascent) -> Ascent | None:
        """Maximise over the shape and the coefficients in turn; None if the shape is infinite."""
        rows, log_shape, step = self._rows, 0.0, 1.0
        size = 1 + float(np.average(rows.y, weights=rows.weights * rows.y))
        for _ in range(_MAX_ROUNDS):
            best = _best_log_shape(rows, np.exp(top.eta), log_shape, step, _MAX_SHAPE * size)
            if best is None:
                return None
            top = self._given(float(np.exp(best)), top)
            log_shape, step = best, abs(best - log_shape)
            if top.converged and step < _SETTLED * (1 + self.shape / size):
                return top
        raise ValueError("the maximum likelihood estimate was not found: the shape does not settle")


def _best_log_shape(
    rows: Rows, mean: Array, start: float, step: float, max_shape: float
) -> float | None:
    """Climb from `start` to the nearest maximum, given the (n,) means; None if there is none."""
    from scipy.optimize import brentq

    place, counts = pd.factorize(rows.y)
    tally, residuals = np.bincount(place, rows.weights), mean - rows.y

    @cache
    def slope(log_shape: float) -> float:
        shape = np.exp(log_shape)
        gammas = tally @ (special.digamma(counts + shape) - special.digamma(shape))
        return gammas + rows.weights @ (residuals / (shape + mean) - np.log1p(mean / shape))

    step = np.copysign(np.clip(step, _SETTLED, 1), slope(start))
    while slope(start + step) * step > 0:
        start, step = start + step, np.clip(2 * step, -1, 1)
        if start > np.log(max_shape):
            return None
    return brentq(slope, start, start + step, xtol=_SETTLED / 100)

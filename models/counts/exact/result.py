"""The posterior of a regression for counts."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from exactbayes.models.core.checks import as_probability
from exactbayes.models.core.predictive import Predictive
from exactbayes.models.core.result import Marginal
from exactbayes.models.core.types import Array, Draws
from exactbayes.models.counts.exact.likelihoods import pearson_dispersion
from exactbayes.models.counts.exact.outcome import new_count
from exactbayes.models.counts.exact.shape import ShapePosterior
from exactbayes.models.glm.exact.group_result import GroupedExact
from exactbayes.models.glm.exact.predictive import LinearForms
from exactbayes.models.glm.exact.result import GLMExact
from exactbayes.models.glm.exact.span import span
from exactbayes.models.numerics.integral import Integral
from exactbayes.models.numerics.line import EXP, LineDensity
from exactbayes.models.numerics.mixture import Mixture

# Overdispersion is pointed out where chance is an unlikely cause and sds are 5% too small.
_UNLIKELY, _NOTABLE = 0.01, 1.1
# Normal scores that cut the posterior of rate_cv into strata, within which it is as good as fixed.
_STRATA = np.linspace(-2.1, 2.8, 8)


class HasDispersion:
    """A Poisson result that says how well that law fits."""

    _pearson: Any  # a subclass's `pearson_dispersion`

    @property
    def dispersion(self) -> float:
        """Pearson's statistic per degree of freedom that the fit leaves; about 1 if it fits."""
        return self._pearson[0]

    @property
    def warning(self) -> str | None:
        """What follows from a `dispersion` that is clearly above 1; else None."""
        return _warning(*self._pearson)

    @property
    def notes(self) -> list[str]:
        """The dispersion in words, to print with the result."""
        return describe_dispersion(*self._pearson).splitlines()


class PoissonExact(GLMExact, HasDispersion):
    """The posterior of a Poisson regression, with a measure of how well that law fits."""

    @cached_property
    def _pearson(self) -> tuple[float, float]:
        rows, rank = self._posterior.rows, span(self._rows, self.design.intercept)[1]
        return pearson_dispersion(rows, rows.offset, rank)


class _HasShape:
    marginals: Mapping[str, Marginal]

    def shape(self, prob: float = 0.95) -> pd.Series:
        """Return the median and the interval of the shape, R's theta, whose mean may not exist."""
        tail = (1 - as_probability("prob", prob)) / 2
        quantiles = self.marginals["rate_cv"].ppf(np.array([0.5, 1 - tail, tail])) ** -2
        return pd.Series(quantiles, ["median", "lower", "upper"], name="shape")

    @property
    def notes(self) -> list[str]:
        """The shape in words, to print with the result."""
        text = "shape 1 / rate_cv²: median {:.3g}, 95% interval {:.3g} to {:.3g}"
        return [text.format(*self.shape())]


class NegativeBinomialExact(GLMExact, _HasShape):
    """The posterior of the coefficients ``beta`` and of ``rate_cv``, which is shape ** -0.5."""

    _posterior: ShapePosterior

    def log_density(self, draws: Draws) -> Array:
        """Return the (m,) log posterior density at ``beta``, (m, p), and ``rate_cv``, (m,)."""
        mean, root = self._posterior.coefficients
        u = np.linalg.solve(root[:, :-1], (np.atleast_2d(draws["beta"]) - mean).T).T
        cv = np.ravel(draws["rate_cv"])
        log_cv = np.log(np.where(cv > 0, cv, 1.0))
        joint = self._posterior.log_joint(np.column_stack([u, log_cv])) - log_cv
        joint -= np.linalg.slogdet(root[:, :-1])[1] + self._integral.log_integral
        return np.where(cv > 0, joint, -np.inf)

    def joint_draws(self, size: int, rng: np.random.Generator) -> Draws:
        (mean, root), points = self._posterior.coefficients, self._integral.draw(size, rng)
        return {"beta": mean + points @ root.T, "rate_cv": np.exp(points[:, -1])}

    @staticmethod
    def _other_marginals(integral: Integral) -> dict[str, Callable[[], LineDensity]]:
        return {"rate_cv": partial(integral.marginal, integral.points[:, -1], EXP)}

    def _predictive_at(self, rows: Array, offset: Array) -> Predictive:
        (mean, root), (forms, shares, cv_squared) = self._posterior.coefficients, self._strata
        where = offset + rows @ mean, rows @ root, EXP
        observed = new_count([each.distribution(*where) for each in forms], shares, cv_squared)
        return Predictive(Mixture.average([self._forms.distribution(*where)], [1.0]), observed)

    @cached_property
    def _strata(self) -> tuple[list[LinearForms], Array, Array]:
        """Split the posterior by ``rate_cv``, on which the coefficients' spread depends."""
        points, weights = self._integral.points, self._integral.weights
        order = np.argsort(points[:, -1])
        parts = np.split(order, np.searchsorted(weights[order].cumsum(), special.ndtr(_STRATA)))
        parts = [part for part in parts if weights[part].any()]
        shares = np.array([weights[part].sum() for part in parts])
        pieces = [
            replace(self._integral, points=points[part], weights=weights[part] / share)
            for part, share in zip(parts, shares, strict=True)
        ]
        cv_squared = np.array([each.weights @ np.exp(2 * each.points[:, -1]) for each in pieces])
        return [LinearForms(each) for each in pieces], shares, cv_squared


class GroupedPoissonExact(GroupedExact, HasDispersion):
    """The posterior of a Poisson regression with group terms, and how well that law fits."""

    @cached_property
    def _pearson(self) -> tuple[float, float]:
        return pearson_dispersion(*self._given.central_fit())


class GroupedNegativeBinomialExact(GroupedExact, _HasShape):
    """The posterior of a negative binomial regression with group terms."""


def describe_dispersion(dispersion: float, p_value: float) -> str:
    """State a Poisson fit's dispersion, and what follows if it is too large."""
    if pd.isna(dispersion):
        return "dispersion unknown: no degree of freedom is left"
    text = f"dispersion {dispersion:.3g} (Pearson; 1 for Poisson counts)"
    return f"{text}\n{warning}" if (warning := _warning(dispersion, p_value)) else text


def _warning(dispersion: float, p_value: float) -> str | None:
    if not (p_value < _UNLIKELY and dispersion > _NOTABLE):
        return None
    return (
        "The counts are overdispersed, so intervals are too narrow and Bayes factors too large: "
        "use the negative binomial."
    )

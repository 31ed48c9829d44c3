"""The reference posterior and evidence of a logistic regression, by numerical integration."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from exactbayes.models.core.checks import as_probability
from exactbayes.models.core.exact import Exact, labels
from exactbayes.models.core.protocol import Array, Draws
from exactbayes.models.data.design import Design
from exactbayes.models.data.frames import indexed_like
from exactbayes.models.logistic.laplace import Mode
from exactbayes.models.logistic.likelihood import LogLikelihood
from exactbayes.models.logistic.predict import probability_table
from exactbayes.models.logistic.prior import Gaussian
from exactbayes.models.numerics.integral import Integral
from exactbayes.models.numerics.integrate import MAX_QUADRATURE_DIMENSIONS, integrate
from exactbayes.models.numerics.lazy import LazyMarginals
from exactbayes.models.numerics.line import LineDensity, Transform
from exactbayes.models.numerics.peaks import Peak

MAX_COEFFICIENTS = 250
_MIN_POINTS = 30_000  # for the quantiles of predictions, and for draws
_WORK_NANOSECONDS = 2e10  # by a fixed estimate of the cost, so that results do not vary by machine
_CHECKED_POINTS = 32


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class LogisticExact(Exact):
    """The posterior of the coefficients, which are log odds of the label `success`."""

    success: str
    design: Design
    integral: Integral  # over u, where beta = frame.mean + frame.root @ u
    frame: Gaussian

    def map(self) -> pd.Series:
        """Return the posterior mode of the coefficients."""
        return pd.Series(self.frame.mean, list(self.design.columns), name="map")

    def odds_ratios(self, prob: float = 0.95) -> pd.DataFrame:
        """Tabulate the median and the equal-tailed interval of exp(beta), by column.

        The mean is left out: the far tail decides it, and under separation it is enormous.
        """
        quantiles = self.summary(prob)[["median", "lower", "upper"]]
        with np.errstate(over="ignore"):
            return np.exp(quantiles).set_axis(list(self.design.columns))

    def predict(self, new: Any, prob: float = 0.95) -> pd.DataFrame:
        """Tabulate the predictive probability of success at new rows.

        ``mean`` is that probability. ``sd_latent``, ``latent_lower`` and ``latent_upper`` are the
        posterior sd and interval of the row's own probability; ``sd_observed`` is the sd of one
        new outcome, coded 0 or 1.
        """
        tail = (1 - as_probability("prob", prob)) / 2
        rows = self.design.transform(new)
        mean, root = rows @ self.frame.mean, rows @ self.frame.root
        return indexed_like(new, probability_table(self.integral, mean, root, tail))

    def joint_draws(self, size: int, rng: np.random.Generator) -> Draws:
        return {"beta": self.frame.mean + self.integral.draw(size, rng) @ self.frame.root.T}

    def __repr__(self) -> str:
        return f"log odds of {self.success!r}\n{super().__repr__()}"


def solve(mode: Mode, design: Design, success: str) -> LogisticExact:
    """Integrate the posterior and label the result."""
    integral = integrate_posterior(mode, _MIN_POINTS)
    names = labels("beta", design.columns)
    builders = {
        name: partial(_marginal, integral, mean, row)
        for name, mean, row in zip(names, *mode.coefficients, strict=True)
    }
    return LogisticExact(
        marginals=LazyMarginals(builders),
        log_evidence=integral.log_integral,
        method=integral.method,
        error=integral.error,
        effective_draws=integral.effective_draws,
        dims={"beta": ["coefficient"]},
        coords={"coefficient": design.columns},
        success=success,
        design=design,
        integral=integral,
        frame=mode.coefficients,
    )


def integrate_posterior(mode: Mode, min_points: int = 0) -> Integral:
    """Integrate prior times likelihood to the tolerance for its number of coefficients."""
    size = mode.rows.matrix.shape[1]
    tolerance = 1e-6 if size <= 3 else 1e-4 if size <= MAX_QUADRATURE_DIMENSIONS else 5e-3
    n_points = 200_000 if size in (5, 6) else _MIN_POINTS
    quick = LogLikelihood(mode.rows, mode.log_odds, tolerance / 4, n_points)
    if not quick.is_expanded:
        return _integrate(mode, quick, tolerance, min_points)
    integral = _integrate(mode, quick, tolerance * 3 / 4, min_points)
    # The remainder's bound assumed a normal posterior, so measure it on the real one.
    plain = LogLikelihood(mode.rows, mode.log_odds, 0.0, n_points)
    points, weights = integral.rule(_CHECKED_POINTS)
    remainder = float(weights @ np.abs(quick(points) - plain(points)))
    if remainder > tolerance / 4:
        return _integrate(mode, plain, tolerance, min_points)
    return replace(integral, error=integral.error + remainder)


def _integrate(
    mode: Mode, likelihood: LogLikelihood, tolerance: float, min_points: int
) -> Integral:
    size = mode.rows.matrix.shape[1]
    overhead = 50.0 * size + 3.0 * size**2
    budget = max(int(_WORK_NANOSECONDS / (likelihood.nanoseconds + overhead)), _MIN_POINTS)

    def attempt(root: Array, **options: float) -> Integral:
        return integrate(
            lambda points: likelihood(points) + mode.log_prior(points),
            [Peak(np.zeros(size), root)],
            tolerance=tolerance,
            budget=budget,
            min_points=min_points,
            **options,
        )

    if not 3 < size <= MAX_QUADRATURE_DIMENSIONS:
        return attempt(np.eye(size))
    first = attempt(np.eye(size), acceptable=np.inf)
    if first.error <= tolerance:
        return first
    # A skewed posterior can be far wider than the curvature at its mode suggests, and in this many
    # dimensions a lattice on that scale may spend the whole budget on covering it.
    second = attempt(np.linalg.cholesky(np.cov(first.points.T, aweights=first.weights)))
    return min(first, second, key=lambda integral: integral.error)


def _marginal(integral: Integral, mean: float, row: Array) -> LineDensity:
    # Smoothed about zero, so that a mean far larger than the sd costs no digits.
    shift = Transform(partial(np.add, mean), partial(np.add, -mean), np.ones_like)
    return integral.marginal(integral.points @ row, shift)

"""What the two routes to a Gaussian process's likelihood and predictions have in common."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from exactbayes.models.core.types import Array
from exactbayes.models.gp.exact.covariance import Terms, expand
from exactbayes.models.gp.specification import ProcessSpecification

SINGULAR = (
    "the covariance matrix is singular to working precision: there is too little noise for inputs "
    "that repeat or lie this close. Raise noise_sd, or use a shorter or rougher kernel"
)


@dataclass(frozen=True, eq=False)
class Solver(ABC):
    """The linear algebra of a zero-mean process observed with noise.

    In every method, `values` holds the kernel's hyperparameters followed by the noise sd, and
    `new` is (m, n_inputs). K is the covariance of the observations, noise included.
    """

    terms: Terms
    x: Array  # (n, n_inputs)
    y: Array  # (n,), less the prior mean
    noise_shape: Array  # (1,) or (n,): each row's noise variance over the squared noise sd

    @classmethod
    def of(cls, model: ProcessSpecification) -> Self:
        """Return the solver of a model's data."""
        noise = model.noise_sd**2 if isinstance(model.noise_sd, np.ndarray) else np.ones(1)
        residual = model.y - model.mean_at(model.x)
        return cls(expand(model.layout), model.x, residual, noise / noise.mean())

    @property
    @abstractmethod
    def cost(self) -> float:
        """Roughly the seconds for one likelihood, from sizes alone so that results repeat."""

    @abstractmethod
    def log_likelihoods(self, values: Array) -> tuple[Array, Array]:
        """Return log likelihoods, NaN if singular, and bounds on their rounding, by row."""

    @abstractmethod
    def gradient(self, values: Array) -> tuple[float, float, Array]:
        """Return the log likelihood, the bound on its rounding, and its gradient by log values."""

    @abstractmethod
    def inverse_parts(self, values: Array) -> tuple[Array, Array]:
        """Return K⁻¹y and the diagonal of K⁻¹, each (n,)."""

    @abstractmethod
    def moments(self, values: Array, new: Array, terms: Terms) -> tuple[Array, Array]:
        """Return the posterior mean and variance of the sum of some of its terms, each (m,)."""

    @abstractmethod
    def covariance(self, values: Array, new: Array) -> Array:
        """Return the posterior covariance of the process, (m, m)."""

    @abstractmethod
    def paths(self, values: Array, new: Array, count: int, rng: np.random.Generator) -> Array:
        """Draw the process from its posterior, (count, m)."""

    def leave_one_out(self, values: Array) -> tuple[Array, Array, Array, Array]:
        """Return each row's log density, miss and variance given the other rows, each (n,).

        A fourth array has its log density given all the rows, itself included.
        """
        solved, precision = self.inverse_parts(values)
        miss, noise = solved / precision, values[-1] ** 2 * self.noise_shape
        log_density = (np.log(precision / (2 * np.pi)) - miss * solved) / 2
        inflation = 2 - noise * precision  # the variance given all the rows, over the noise's
        with np.errstate(divide="ignore"):
            fitted = -(np.log(2 * np.pi * noise * inflation) + noise * solved**2 / inflation) / 2
        return log_density, miss, 1 / precision, fitted

    def without(self, row: int) -> Self:
        """Return the solver for all the rows but one."""
        kept = np.arange(len(self.y)) != row
        noise_shape = np.broadcast_to(self.noise_shape, kept.shape)[kept]
        return replace(self, x=self.x[kept], y=self.y[kept], noise_shape=noise_shape)

    def __reduce__(self) -> tuple[Any, ...]:
        """Leave cached factors out of a pickle."""
        return type(self), (self.terms, self.x, self.y, self.noise_shape)


def tolerable_rounding(log_likelihood: Any) -> Any:
    """Return the rounding error beyond which a log likelihood is not worth stating."""
    return np.maximum(0.05, 1e-4 * np.abs(log_likelihood))

"""What the two routes to a Gaussian process's likelihood and predictions have in common."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from exactbayes.models.core.protocol import Array
from exactbayes.models.gp import kernels
from exactbayes.models.gp.layout import Layout

MAX_DENSE_ROWS = 15_000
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

    layout: Layout
    x: Array  # (n, n_inputs)
    y: Array  # (n,)
    noise_shape: Array  # (1,) or (n,): each row's noise variance over the squared noise sd

    @property
    @abstractmethod
    def cost(self) -> float:
        """Roughly the seconds for one likelihood, from sizes alone so that results repeat."""

    @abstractmethod
    def log_likelihoods(self, values: Array) -> tuple[Array, Array]:
        """Return log likelihoods, NaN if singular, and rounding errors for rows of `values`."""

    @abstractmethod
    def gradient(self, values: Array) -> tuple[float, float, Array]:
        """Return the log likelihood, its rounding error, and its gradient by log `values`."""

    @abstractmethod
    def inverse_parts(self, values: Array) -> tuple[Array, Array]:
        """Return K⁻¹y and the diagonal of K⁻¹, each (n,)."""

    @abstractmethod
    def moments(self, values: Array, new: Array) -> tuple[Array, Array]:
        """Return the posterior mean and variance of the process, each (m,)."""

    @abstractmethod
    def covariance(self, values: Array, new: Array) -> Array:
        """Return the posterior covariance of the process, (m, m)."""

    @abstractmethod
    def paths(self, values: Array, new: Array, count: int, rng: np.random.Generator) -> Array:
        """Draw the process from its posterior, (count, m)."""

    def leave_one_out(self, values: Array) -> tuple[Array, Array, Array]:
        """Return each row's log density given the others, its miss and its variance, each (n,)."""
        solved, inverse_diagonal = self.inverse_parts(values)
        miss = solved / inverse_diagonal
        log_density = (np.log(inverse_diagonal / (2 * np.pi)) - miss * solved) / 2
        return log_density, miss, 1 / inverse_diagonal

    def without(self, row: int) -> Self:
        """Return the solver for all the rows but one."""
        kept = np.arange(len(self.y)) != row
        noise_shape = np.broadcast_to(self.noise_shape, kept.shape)[kept]
        return replace(self, x=self.x[kept], y=self.y[kept], noise_shape=noise_shape)

    def __reduce__(self) -> tuple[Any, ...]:
        """Leave cached factors out of a pickle."""
        return type(self), (self.layout, self.x, self.y, self.noise_shape)


def is_markov(layout: Layout, x: Array) -> bool:
    """Say whether the kernel has a state-space form on these inputs."""
    kinds = kernels.Matern | kernels.Anchored | kernels.WhiteNoise
    return (
        x.shape[1] == 1
        and all(len(term.factors) <= 1 for term in layout.terms)
        and all(isinstance(factor.kernel, kinds) for factor in layout.factors)
    )


def tolerable_rounding(log_likelihood: Any) -> Any:
    """Return the rounding error beyond which a log likelihood is not worth stating."""
    return np.maximum(0.05, 1e-4 * np.abs(log_likelihood))


def check_dense_rows(name: str, rows: int, instead: str, limit: int = MAX_DENSE_ROWS) -> None:
    """Refuse a covariance matrix that is too large, before anything is allocated."""
    if rows > limit:
        raise ValueError(
            f"{name} has {rows:,} rows, and this needs their dense covariance matrix "
            f"({8e-9 * rows**2:.3g} GB), for which the limit is {limit:,} rows. {instead}"
        )

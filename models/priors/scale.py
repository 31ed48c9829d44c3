"""Priors for a positive quantity, such as a standard deviation or a length scale."""

from abc import ABC, abstractmethod
from dataclasses import astuple, dataclass, fields
from math import lgamma
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from exactbayes.models.core.checks import as_number, as_positive
from exactbayes.models.core.types import Array


@dataclass(frozen=True)
class ScalePrior(ABC):
    """A proper distribution on the positive numbers. Each has the name of its PyMC class."""

    _pymc_arguments: ClassVar[tuple[str, ...]]  # PyMC's names for the fields, in their order
    _signed_fields: ClassVar[tuple[str, ...]] = ()

    def __post_init__(self) -> None:
        for name in (field.name for field in fields(self)):
            check = as_number if name in self._signed_fields else as_positive
            value = check(f"{name} of {type(self).__name__}", getattr(self, name))
            object.__setattr__(self, name, value)

    def logpdf(self, x: ArrayLike) -> Array:
        """Return the log density at `x`, of any shape; -inf unless 0 < x < inf."""
        x = np.asarray(x, float)
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            return np.where((x <= 0) | (x == np.inf), -np.inf, self._logpdf(x))[()]

    def ppf(self, q: ArrayLike) -> Array:
        """Return the quantiles at levels `q`, of any shape."""
        with np.errstate(divide="ignore"):
            return self._ppf(np.asarray(q, float))

    @abstractmethod
    def scaled(self, factor: float) -> Self:
        """Return the prior of ``factor * x``."""

    def pymc_parameters(self) -> dict[str, float]:
        """Return the keyword arguments of the PyMC distribution of the same name."""
        return dict(zip(self._pymc_arguments, astuple(self), strict=True))

    def to_pymc(self, name: str, *, as_data: bool = False, **options: Any) -> Any:
        """Add the variable `name` to the open PyMC model, passing on `options` such as ``dims``.

        With `as_data` the numbers are ``pm.Data``, so that other values reuse compiled code.
        """
        import pymc as pm

        parameters = self.pymc_parameters()
        if as_data:
            parameters = {key: pm.Data(f"{name}_prior_{key}", x) for key, x in parameters.items()}
        return getattr(pm, type(self).__name__)(name, **parameters, **options)

    def __str__(self) -> str:
        settings = (f"{field.name}={getattr(self, field.name):.4g}" for field in fields(self))
        return f"{type(self).__name__}({', '.join(settings)})"

    @abstractmethod
    def _logpdf(self, x: Array) -> Array: ...

    @abstractmethod
    def _ppf(self, q: Array) -> Array: ...


@dataclass(frozen=True)
class HalfNormal(ScalePrior):
    """The absolute value of N(0, sd²)."""

    sd: float
    _pymc_arguments = ("sigma",)

    def scaled(self, factor: float) -> Self:
        return type(self)(self.sd * factor)

    def _logpdf(self, x: Array) -> Array:
        return np.log(2 / np.pi) / 2 - np.log(self.sd) - (x / self.sd) ** 2 / 2

    def _ppf(self, q: Array) -> Array:
        return self.sd * np.sqrt(2) * special.erfinv(q)


@dataclass(frozen=True)
class HalfCauchy(ScalePrior):
    """The absolute value of a Cauchy variable; `scale` is the median."""

    scale: float
    _pymc_arguments = ("beta",)

    def scaled(self, factor: float) -> Self:
        return type(self)(self.scale * factor)

    def _logpdf(self, x: Array) -> Array:
        return np.log(2 / np.pi * self.scale) - 2 * np.log(np.hypot(x, self.scale))

    def _ppf(self, q: Array) -> Array:
        return self.scale * np.sin(np.pi / 2 * q) / np.sin(np.pi / 2 * (1 - q))


@dataclass(frozen=True)
class Exponential(ScalePrior):
    """The exponential distribution with mean 1 / rate."""

    rate: float
    _pymc_arguments = ("lam",)

    def scaled(self, factor: float) -> Self:
        return type(self)(self.rate / factor)

    def _logpdf(self, x: Array) -> Array:
        return np.log(self.rate) - self.rate * x

    def _ppf(self, q: Array) -> Array:
        return -np.log1p(-q) / self.rate


@dataclass(frozen=True)
class Gamma(ScalePrior):
    """The gamma distribution with mean shape / rate."""

    shape: float
    rate: float
    _pymc_arguments = ("alpha", "beta")

    def scaled(self, factor: float) -> Self:
        return type(self)(self.shape, self.rate / factor)

    def _logpdf(self, x: Array) -> Array:
        unit = self.rate * x
        return (self.shape - 1) * np.log(unit) - unit + np.log(self.rate) - lgamma(self.shape)

    def _ppf(self, q: Array) -> Array:
        return special.gammaincinv(self.shape, q) / self.rate


@dataclass(frozen=True)
class InverseGamma(ScalePrior):
    """The distribution of scale / Gamma(shape, rate=1)."""

    shape: float
    scale: float
    _pymc_arguments = ("alpha", "beta")

    def scaled(self, factor: float) -> Self:
        return type(self)(self.shape, self.scale * factor)

    def _logpdf(self, x: Array) -> Array:
        log_x = np.log(x)
        power = self.shape * (np.log(self.scale) - log_x) - log_x
        return power - self.scale / x - lgamma(self.shape)

    def _ppf(self, q: Array) -> Array:
        return self.scale / special.gammainccinv(self.shape, q)


@dataclass(frozen=True)
class LogNormal(ScalePrior):
    """The distribution whose logarithm is N(mu, sigma²); exp(mu) is the median."""

    mu: float
    sigma: float
    _pymc_arguments = ("mu", "sigma")
    _signed_fields = ("mu",)

    def scaled(self, factor: float) -> Self:
        return type(self)(self.mu + np.log(factor), self.sigma)

    def _logpdf(self, x: Array) -> Array:
        log_x = np.log(x)
        z = (log_x - self.mu) / self.sigma
        return -(z**2 + np.log(2 * np.pi)) / 2 - np.log(self.sigma) - log_x

    def _ppf(self, q: Array) -> Array:
        return np.exp(self.mu + self.sigma * special.ndtri(q))

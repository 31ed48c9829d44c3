"""The five priors of a linear model as PyMC statements: first the scales, then the coefficients."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import linalg

from exactbayes.models.core.types import Array
from exactbayes.models.gaussian_linear.sampled.statistics import SufficientStatistics
from exactbayes.models.priors.coefficients import GPrior, JZSPrior, NormalInverseGamma, NormalPrior
from exactbayes.models.priors.linear import LinearPrior, UnitInformationPrior
from exactbayes.models.priors.scale import HalfNormal, InverseGamma, ScalePrior


class ScalePriors(NamedTuple):
    """The noise, and the scale of the coefficients: 1, or sigma √g if `conjugate`.

    Attributes
    ----------
    noise
        The known sd, or the prior of ``sigma**power``, or None for the improper p(σ²) = 1/σ².
    g
        A number, or its prior.
    """

    noise: float | ScalePrior | None
    power: int = 1
    conjugate: bool = False
    g: float | InverseGamma = 1.0

    def add_to_model(self) -> tuple[Any, Any]:
        """Add the variables to the open model; return sigma and the coefficients' scale."""
        if isinstance(self.noise, float):
            return pm.Data("noise_sd", self.noise), 1.0
        if self.noise is None:
            variance = pm.HalfFlat("sigma2")
            pm.Potential("sigma2_prior", -pt.log(variance))
        elif self.power == 2:
            variance = self.noise.to_pymc("sigma2")
        else:
            return self.noise.to_pymc("sigma"), 1.0
        sigma = pm.Deterministic("sigma", pt.sqrt(variance))
        g = self.g.to_pymc("g") if isinstance(self.g, InverseGamma) else np.float64(self.g)
        return sigma, sigma * pt.sqrt(g) if self.conjugate else 1.0

    def named(self, sigma: Array, g: Array) -> dict[str, Array]:
        """Return (m,) draws under the names that `add_to_model` gives them."""
        draws = {} if isinstance(self.noise, float) else {"sigma": sigma}
        draws |= {"sigma2": sigma**2} if self.power == 2 else {}
        return draws | ({"g": g} if isinstance(self.g, InverseGamma) else {})


class CoefficientPrior(NamedTuple):
    """beta = mean + scale · root @ z, with z standard normal.

    Attributes
    ----------
    mean, root
        (p,), and (p, k) or the (p,) diagonal.
    flat
        The index of the coefficient that stands for a flat intercept. The first z is then that
        intercept, unscaled, and the first column of `root` adds one to every fitted value.
    """

    mean: Array
    root: Array
    flat: int | None = None

    def add_to_model(self, scale: Any, columns: Sequence[str]) -> Any:
        """Add ``beta`` to the open model, which has the dimension ``coefficient``."""
        if self.root.ndim == 1:
            return pm.Normal("beta", self.mean, scale * self.root, dims="coefficient")
        # PyTensor uses a symbolic factor as it is. A constant one it multiplies out and factorises
        # again, which fails for raw powers or dates. The dimension's length makes it symbolic.
        model = pm.modelcontext(None)
        cholesky = scale * pt.as_tensor(self._cholesky())[: model.dim_lengths["coefficient"]]
        if self.flat is None:
            return pm.MvNormal("beta", self.mean, chol=cholesky, dims="coefficient")
        beta = pm.Flat("intercept") * self.root[:, 0]
        if others := [j for j in range(len(columns)) if j != self.flat]:
            model.add_coord("predictor", [columns[j] for j in others])
            slopes = pm.MvNormal("slopes", np.zeros(len(others)), chol=cholesky, dims="predictor")
            beta = beta[others].inc(slopes)
        return pm.Deterministic("beta", beta, dims="coefficient")

    def named(self, coordinates: Array) -> dict[str, Array]:
        """Return the variables of `add_to_model` at (m, p) values of ``scale * z``."""
        if self.root.ndim == 1:
            return {"beta": self.mean + coordinates * self.root}
        draws: dict[str, Array] = {"beta": self.mean + coordinates @ self.root.T}
        if self.flat is not None:
            slopes = np.delete(coordinates[:, 1:] @ self.root[:, 1:].T, self.flat, axis=1)
            draws |= {"intercept": coordinates[:, 0]} | ({"slopes": slopes} if slopes.size else {})
        return draws

    def log_jacobian(self) -> float:
        """Return the log volume of the free variables for a unit volume of ``scale * z``."""
        return np.log(self.root if self.root.ndim == 1 else np.diag(self._cholesky())).sum()

    def _cholesky(self) -> Array:
        root = self.root if self.flat is None else np.delete(self.root[:, 1:], self.flat, axis=0)
        upper = np.linalg.qr(root.T, mode="r")
        return upper.T * np.sign(np.diag(upper))


def scale_priors(prior: LinearPrior, n: int) -> ScalePriors:
    """Restate what a resolved prior says of the scales, for `n` rows."""
    match prior:
        case NormalPrior(noise_variance=None):
            return ScalePriors(prior.noise_sd)
        case NormalPrior(noise_variance=float(variance)):
            return ScalePriors(variance**0.5)
        case NormalPrior():
            return ScalePriors(prior.noise_variance, power=2)
        case NormalInverseGamma():
            return ScalePriors(InverseGamma(prior.shape, prior.scale), power=2, conjugate=True)
        case GPrior():
            return ScalePriors(None, power=2, conjugate=True, g=prior.g or n)
        case JZSPrior():
            g = InverseGamma(0.5, n * prior.scale**2 / 2)
            return ScalePriors(None, power=2, conjugate=True, g=g)
    return ScalePriors(HalfNormal(prior.spread))


def coefficient_prior(
    prior: LinearPrior, data: SufficientStatistics, constant: Array | None
) -> CoefficientPrior:
    """Restate what it says of beta; `constant` holds the (p,) weights that make ones, if any."""
    n, p = data.X.shape
    if p == 0:  # the formula has group terms alone, and MvNormal needs an entry
        return CoefficientPrior(np.zeros(0), np.ones(0))
    match prior:
        case NormalPrior():
            return CoefficientPrior(prior.mean, prior.sd)
        case NormalInverseGamma() if prior.precision.ndim == 1:
            return CoefficientPrior(prior.mean, prior.precision**-0.5)
        case NormalInverseGamma():
            return CoefficientPrior(prior.mean, linalg.inv(linalg.cholesky(prior.precision)))
        case UnitInformationPrior():
            columns, basis, tolerance = data.standardised()
            if tolerance:  # where no row informs them, standardised slopes have the sd `spread`
                _, sizes, axes = np.linalg.svd(columns)
                columns = np.where(sizes > tolerance, sizes, 1.0)[:, None] * axes
            mean = np.zeros(p) if constant is None else prior.centre * constant
            return CoefficientPrior(
                mean, np.sqrt(n) * prior.scale * prior.spread * basis @ np.linalg.inv(columns)
            )
    flat = None if constant is None else int(np.flatnonzero(constant)[0])
    basis = np.eye(p) if flat is None else np.c_[constant, np.delete(np.eye(p), flat, axis=1)]
    # Behind a first column of ones, the triangular factor is that of the centred columns.
    upper, slopes = np.linalg.qr(data.factor[:p, :p] @ basis, mode="r"), int(flat is not None)
    basis[:, slopes:] = linalg.solve_triangular(upper[slopes:, slopes:], basis.T[slopes:], "T").T
    return CoefficientPrior(np.zeros(p), basis, flat)


def add_likelihood(X: Array, y: Array, beta: Any, sigma: Any, parts: Sequence[Any] = ()) -> None:
    """Add the observed ``y``, so that new values of ``X`` predict. `parts` add to its mean."""
    # PyMC copies the matrix; borrowing spares PyTensor a second copy.
    mu = sum(parts, pm.Data("X", X, dims=("obs", "coefficient"), borrow=True) @ beta)
    observed = pm.Data("y_observed", y, dims="obs")
    pm.Normal("y", mu, sigma, observed=observed, shape=mu.shape, dims="obs")

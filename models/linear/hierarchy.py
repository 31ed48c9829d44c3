"""Every prior of the linear model in one form, which the PyMC side and the exact side both read."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import linalg

from exactbayes.models.core.protocol import Array, Draws
from exactbayes.models.linear.default_prior import unit_information_root
from exactbayes.models.linear.reduction import Reduction
from exactbayes.models.linear.zellner import jzs_mixing
from exactbayes.models.priors.coefficients import (
    ZELLNER_CONSTANT,
    GPrior,
    JZSPrior,
    NormalInverseGamma,
    NormalPrior,
)
from exactbayes.models.priors.linear import LinearPrior, UnitInformationPrior
from exactbayes.models.priors.scale import HalfNormal, InverseGamma, ScalePrior

# What leaves the evidence of a Zellner prior arbitrary where the design has no constant.
NOISE_CONSTANT = "1/σ² on the noise variance"


@dataclass(frozen=True, eq=False, kw_only=True)
class Hierarchy:
    """beta = mean + scale · root @ z with z standard normal; scale is 1, sigma or sigma √g.

    Attributes
    ----------
    mean, root
        (p,), and (p, p) or the (p,) diagonal.
    noise
        The known noise sd; or the prior of the sd (of the variance if `on_variance`); or None for
        the improper density 1/σ² of the variance.
    conjugate
        Whether the scale is proportional to sigma.
    mixing
        The prior of g. Without one, g is 1.
    flat
        The index of an intercept with a flat prior. The first z then stands for it, and the first
        column of `root` holds the weights that make a column of ones. Where several columns make
        it, this is one of them: its level is the "intercept", and the "slopes" are what is left.
    """

    mean: Array
    root: Array
    noise: float | ScalePrior | None
    on_variance: bool = False
    conjugate: bool = False
    mixing: InverseGamma | None = None
    flat: int | None = None

    @property
    def arbitrary_constant(self) -> str | None:
        """Name the improper part of the prior, if there is one."""
        if self.noise is not None:
            return None
        return NOISE_CONSTANT if self.flat is None else ZELLNER_CONSTANT

    def times_root(self, matrix: Array) -> Array:
        """Return ``matrix @ root`` for a (m, p) matrix."""
        return matrix * self.root if self.root.ndim == 1 else matrix @ self.root

    def root_times(self, matrix: Array) -> Array:
        """Return ``root @ matrix`` for a (p, m) matrix."""
        return self.root[:, None] * matrix if self.root.ndim == 1 else self.root @ matrix

    @property
    def log_jacobian(self) -> float:
        """The log volume of beta for a unit volume of the PyMC model's coefficients."""
        return 0.0 if self.flat is None else float(np.log(abs(self.root[self.flat, 0])))

    def split(self, beta: Array) -> tuple[Array, Array]:
        """Split (m, p) coefficients into the flat intercept (m,) and the slopes (m, p - 1)."""
        assert self.flat is not None
        intercept = beta[:, self.flat] / self.root[self.flat, 0]
        return intercept, np.delete(beta - np.outer(intercept, self.root[:, 0]), self.flat, axis=1)

    def name_draws(self, beta: Array, sigma: Array, g: Array) -> Draws:
        """Lay out (m, p), (m,) and (m,) draws as the variables of the PyMC model."""
        draws = {"beta": beta}
        if not isinstance(self.noise, float):
            draws["sigma"] = sigma
        if self.on_variance:
            draws["sigma2"] = sigma**2
        if self.mixing is not None:
            draws["g"] = g
        if self.flat is not None:
            draws["intercept"], slopes = self.split(beta)
            if beta.shape[1] > 1:
                draws["slopes"] = slopes
        return draws

    def read_draws(self, draws: Draws) -> tuple[Array, Array, Array]:
        """Return beta (m, p), σ² (m,) and g (m,) from the free variables of the PyMC model."""
        if self.flat is None:
            beta = np.atleast_2d(draws["beta"])
        else:
            intercept = np.atleast_1d(draws["intercept"])
            slopes = np.reshape(draws.get("slopes", []), (intercept.size, len(self.mean) - 1))
            beta = np.insert(slopes, self.flat, 0, axis=1) + np.outer(intercept, self.root[:, 0])
        sigma: Any = self.noise if isinstance(self.noise, float) else draws.get("sigma")
        variance = draws["sigma2"] if self.on_variance else sigma**2
        ones = np.ones(len(beta))
        return beta, variance * ones, draws.get("g", 1.0) * ones

    def dims_and_coords(
        self, columns: Sequence[str]
    ) -> tuple[dict[str, list[str]], dict[str, list[str]]]:
        """Return the dimensions of those variables, and the dimensions' labels."""
        dims, coords = {"beta": ["coefficient"]}, {"coefficient": list(columns)}
        if self.flat is not None and len(columns) > 1:
            dims["slopes"] = ["predictor"]
            coords["predictor"] = [name for j, name in enumerate(columns) if j != self.flat]
        return dims, coords


def as_hierarchy(prior: LinearPrior, reduction: Reduction, constant: Array | None) -> Hierarchy:
    """Restate a prior whose settings are resolved; `constant` is that of the `Design`."""
    match prior:
        case NormalPrior(noise_variance=None):
            return Hierarchy(mean=prior.mean, root=prior.sd, noise=prior.noise_sd)
        case NormalPrior(noise_variance=float(variance)):
            return Hierarchy(mean=prior.mean, root=prior.sd, noise=variance**0.5)
        case NormalPrior():
            noise = prior.noise_variance
            return Hierarchy(mean=prior.mean, root=prior.sd, noise=noise, on_variance=True)
        case NormalInverseGamma():
            return Hierarchy(
                mean=prior.mean,
                root=_inverse_root(prior.precision),
                noise=InverseGamma(prior.shape, prior.scale),
                on_variance=True,
                conjugate=True,
            )
        case UnitInformationPrior():
            return Hierarchy(
                mean=np.zeros(len(reduction.order))
                if constant is None
                else prior.centre * constant,
                root=prior.spread * unit_information_root(reduction),
                noise=HalfNormal(prior.spread),
            )
    return _zellner(prior, reduction, constant)


def _inverse_root(precision: Array) -> Array:
    if precision.ndim == 1:
        return precision**-0.5
    return linalg.solve_triangular(linalg.cholesky(precision), np.eye(len(precision)))


def _zellner(prior: GPrior | JZSPrior, reduction: Reduction, constant: Array | None) -> Hierarchy:
    g = (prior.g or reduction.n) if isinstance(prior, GPrior) else 1.0
    if constant is None:
        flat, root = None, reduction.solve(np.sqrt(g) * np.eye(reduction.rank))
    else:
        # The first column of this root adds one to every row; the others keep the mean fit fixed.
        axes = linalg.qr((reduction.factor @ constant)[:, None])[0]
        flat = int(np.flatnonzero(constant)[0])
        root = np.column_stack([constant, reduction.solve(np.sqrt(g) * axes[:, 1:])])
    return Hierarchy(
        mean=np.zeros(len(root)),
        root=root,
        noise=None,
        on_variance=True,
        conjugate=True,
        mixing=jzs_mixing(reduction.n, prior.scale) if isinstance(prior, JZSPrior) else None,
        flat=flat,
    )

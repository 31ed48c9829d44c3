"""The linear regression as a PyMC user would write it, in the data's own units."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from exactbayes.models.core.protocol import Array
from exactbayes.models.data.design import Design
from exactbayes.models.linear.hierarchy import Hierarchy


def build_model(design: Design, y: Array, prior: Hierarchy) -> pm.Model:
    """Return the model of ``beta``, ``sigma`` unless it is known, and the observed ``y``."""
    _, coords = prior.dims_and_coords(design.columns)
    with pm.Model(coords=coords | {"obs": design.obs_labels}) as model:
        # PyMC copies the matrix; borrowing spares PyTensor a second copy.
        X = pm.Data("X", design.matrix, dims=("obs", "coefficient"), borrow=True)
        sigma = _noise_sd(prior)
        scale = sigma if prior.conjugate else 1.0
        if prior.mixing is not None:
            scale = scale * pt.sqrt(prior.mixing.to_pymc("g"))
        mu = X @ _coefficients(prior, scale)
        observed = pm.Data("y_observed", y, dims="obs")
        pm.Normal("y", mu, sigma, observed=observed, shape=mu.shape, dims="obs")
    return model


def _noise_sd(prior: Hierarchy) -> Any:
    if isinstance(prior.noise, float):
        return pm.Data("noise_sd", prior.noise)
    if prior.noise is None:
        variance = pm.HalfFlat("sigma2")
        pm.Potential("sigma2_prior", -pt.log(variance))
    elif prior.on_variance:
        variance = prior.noise.to_pymc("sigma2")
    else:
        return prior.noise.to_pymc("sigma")
    return pm.Deterministic("sigma", pt.sqrt(variance))


def _coefficients(prior: Hierarchy, scale: Any) -> Any:
    if prior.root.ndim == 1:
        return pm.Normal("beta", prior.mean, scale * prior.root, dims="coefficient")
    if prior.flat is None:
        return _correlated_normal("beta", prior.mean, prior.root, scale, "coefficient")
    beta = pm.Flat("intercept") * prior.root[:, 0]
    if len(prior.mean) > 1:
        root = prior.split(prior.root[:, 1:].T)[1].T
        slopes = _correlated_normal("slopes", np.zeros(len(root)), root, scale, "predictor")
        beta += pt.concatenate([slopes[: prior.flat], pt.zeros(1), slopes[prior.flat :]])
    return pm.Deterministic("beta", beta, dims="coefficient")


def _correlated_normal(name: str, mean: Array, root: Array, scale: Any, dim: str) -> Any:
    """Add a multivariate normal, stated through its triangular factor alone.

    ``pm.MvNormal`` multiplies the factor out and factorises the product again. That squares the
    condition number, and fails for the covariance that goes with raw powers or with dates.
    """
    lower = np.linalg.qr(root.T, mode="r").T
    return pm.CustomDist(
        name,
        mean,
        lower,
        scale,
        dist=_draw_correlated,
        logp=_correlated_logp,
        signature="(p),(p,p),()->(p)",
        dims=dim,
    )


def _draw_correlated(mean: Any, lower: Any, scale: Any, size: Any) -> Any:
    return mean + scale * (lower @ pm.Normal.dist(shape=mean.shape))


def _correlated_logp(value: Any, mean: Any, lower: Any, scale: Any) -> Any:
    white = pt.linalg.solve_triangular(lower, value - mean, lower=True, b_ndim=1)
    log_determinant = pt.log(pt.abs(pt.diagonal(lower))).sum()
    return pm.logp(pm.Normal.dist(0, scale), white).sum(axis=-1) - log_determinant

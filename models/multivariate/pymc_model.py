"""The multivariate normal as a PyMC user would write it.

The scales are variables of their own beside ``pm.LKJCorr``. That is the prior of
``pm.LKJCholeskyCov``, whose log density cancels to NaN when the columns' scales differ by 1e8. The
Wishart is written the same way, because ``pm.Wishart`` truncates fractional degrees of freedom.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.transforms import CholeskyCorrTransform

from exactbayes.models.core.protocol import Array
from exactbayes.models.data.labelled import Columns
from exactbayes.models.multivariate.exact import MATRIX, VECTOR
from exactbayes.models.multivariate.priors import KnownCovariance, LKJPrior, NormalInverseWishart
from exactbayes.models.priors.scale import ScalePrior


def build(
    data: Array, columns: Columns, prior: LKJPrior | NormalInverseWishart | KnownCovariance
) -> pm.Model:
    """Return the model of (n, k) `data` under a resolved prior."""
    coords = {"row": np.arange(len(data))} | dict.fromkeys(MATRIX, columns)
    with pm.Model(coords=coords) as model:
        rows = pm.Data("data", data, dims=("row", *VECTOR))
        match prior:
            case LKJPrior():
                mu, cov = _lkj(prior)
            case NormalInverseWishart():
                mu, cov = _inverse_wishart(prior)
            case KnownCovariance():
                mu, cov = pm.MvNormal("mu", prior.mean, prior.mean_cov, dims=VECTOR), prior.cov
        pm.MvNormal("x", mu, cov, observed=rows, dims=("row", *VECTOR))
    return model


def stacked_scale_priors(priors: Sequence[ScalePrior]) -> tuple[Any, dict[str, Array]]:
    """Return the PyMC class of scale priors of one kind, and its arguments as (k,) vectors."""
    settings = [prior.pymc_parameters() for prior in priors]
    vectors = {key: np.array([each[key] for each in settings]) for key in settings[0]}
    return getattr(pm, type(priors[0]).__name__), vectors


class _CholeskyCorr(CholeskyCorrTransform):
    """PyMC's own transform. The underscore in its name breaks ``pm.compute_log_likelihood``."""

    name = "cholesky-corr"


def _lkj_factor(name: str, k: int, eta: float) -> Any:
    return pm.LKJCorr(name, n=k, eta=eta, dims=MATRIX, default_transform=_CholeskyCorr(n=k))


def _lkj(prior: LKJPrior) -> tuple[Any, Any]:
    mu = pm.Normal("mu", prior.mean, prior.mean_sd, dims=VECTOR)
    distribution, settings = stacked_scale_priors(prior.sd)
    sd = distribution("sd", **settings, dims=VECTOR)
    chol = _lkj_factor("chol_corr", len(prior.mean), prior.eta)
    corr = chol @ chol.T
    _record_correlations(corr, pt.linalg.inv(corr))
    return mu, corr * pt.outer(sd, sd)


def _inverse_wishart(prior: NormalInverseWishart) -> tuple[Any, Any]:
    """Build Wishart(df, I) from its correlation and its diagonal, and give it the prior's scale."""
    k = len(prior.mean)
    chol = _lkj_factor("wishart_chol_corr", k, (prior.df - k + 1) / 2)
    diagonal = pm.ChiSquared("wishart_diagonal", prior.df, dims=VECTOR)
    wishart_root = pt.sqrt(diagonal)[:, None] * chol
    scale_root = np.linalg.cholesky(prior.scale)
    root = pt.linalg.solve_triangular(wishart_root, scale_root.T, lower=True).T
    precision_root = np.linalg.inv(scale_root).T @ wishart_root
    cov = root @ root.T
    sd = pm.Deterministic("sd", pt.sqrt(pt.diagonal(cov)), dims=VECTOR)
    _record_correlations(cov / pt.outer(sd, sd), precision_root @ precision_root.T)
    return pm.MvNormal("mu", prior.mean, cov / prior.mean_weight, dims=VECTOR), cov


def _record_correlations(corr: Any, precision: Any) -> None:
    scale = pt.sqrt(pt.diagonal(precision))
    # An exact diagonal keeps rounding noise out of the convergence diagnostics.
    diagonal = pt.eye(corr.shape[0], dtype="bool")
    for name, matrix in {"corr": corr, "partial_corr": -precision / pt.outer(scale, scale)}.items():
        pm.Deterministic(name, pt.where(diagonal, 1.0, matrix), dims=MATRIX)

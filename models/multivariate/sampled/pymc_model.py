"""The multivariate normal as a PyMC user would write it.

The scales are variables of their own beside ``pm.LKJCorr``. That is the prior of
``pm.LKJCholeskyCov``, whose log density cancels to NaN when the columns' scales differ by 1e8. The
Wishart is written the same way, because ``pm.Wishart`` truncates fractional degrees of freedom.
"""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from exactbayes.models.core.types import Array
from exactbayes.models.data.labelled import Columns
from exactbayes.models.gaussian_linear.sampled.group_effects import lkj_factor, stacked_scale_priors
from exactbayes.models.multivariate.dims import MATRIX, REVERSED, VECTOR, coords_of
from exactbayes.models.multivariate.priors import (
    KnownCovariance,
    LKJPrecisionPrior,
    LKJPrior,
    MultivariatePrior,
    NormalInverseWishart,
)


def build(data: Array, columns: Columns, prior: MultivariatePrior) -> pm.Model:
    """Return the model of (n, k) `data` under a resolved prior."""
    with pm.Model(coords={"row": np.arange(len(data))} | coords_of(columns)) as model:
        rows = pm.Data("data", data, dims=("row", *VECTOR))
        match prior:
            case LKJPrior():
                mu, chol = _lkj(prior)
            case KnownCovariance():
                mu = pm.MvNormal("mu", prior.mean, prior.mean_cov, dims=VECTOR)
                chol = np.linalg.cholesky(prior.cov)
            case _:
                mu, chol = _inverse_wishart(prior)
        pm.MvNormal("x", mu, chol=chol, observed=rows, dims=("row", *VECTOR))
    return model


def wishart_settings(prior: NormalInverseWishart | LKJPrecisionPrior) -> tuple[float, Array]:
    """Return the inverse-Wishart's degrees of freedom, and the Cholesky factor of its scale."""
    if isinstance(prior, LKJPrecisionPrior):
        return len(prior.scale) - 1 + 2 * prior.eta, np.linalg.inv(np.diag(prior.scale))
    return prior.df, np.linalg.cholesky(prior.scale)


def _lkj(prior: LKJPrior) -> tuple[Any, Any]:
    mu = pm.Normal("mu", prior.mean, prior.mean_sd, dims=VECTOR)
    distribution, settings = stacked_scale_priors(prior.sd)
    sd = distribution("sd", **settings, dims=VECTOR)
    chol_corr = lkj_factor("chol_corr", len(prior.mean), prior.eta, MATRIX)
    _record_correlations(chol_corr, len(prior.mean))
    return mu, sd[:, None] * chol_corr


def _inverse_wishart(prior: NormalInverseWishart | LKJPrecisionPrior) -> tuple[Any, Any]:
    """Build Wishart(df, I) from its correlation and its diagonal, and give it the prior's scale."""
    k, (df, scale_root) = len(prior.mean), wishart_settings(prior)
    chol_corr = lkj_factor("wishart_chol_corr", k, (df - k + 1) / 2, REVERSED)
    diagonal = pm.ChiSquared("wishart_diagonal", df, dims=VECTOR)
    upper = pt.sqrt(diagonal)[:, None] * chol_corr[::-1, ::-1]
    chol = pt.linalg.solve_triangular(upper, scale_root.T, lower=False).T
    sd = pm.Deterministic("sd", pt.sqrt((chol**2).sum(axis=1)), dims=VECTOR)
    _record_correlations(chol / sd[:, None], k)
    mu = pm.MvNormal("mu", prior.mean, chol=chol / np.sqrt(prior.mean_weight), dims=VECTOR)
    return mu, chol


def _record_correlations(chol_corr: Any, k: int) -> None:
    inverse = pt.linalg.solve_triangular(chol_corr, np.eye(k), lower=True)
    inverse /= pt.sqrt((inverse**2).sum(axis=0))
    # An exact diagonal keeps rounding noise out of the convergence diagnostics.
    diagonal = np.eye(k, dtype=bool)
    pm.Deterministic("corr", pt.where(diagonal, 1.0, chol_corr @ chol_corr.T), dims=MATRIX)
    pm.Deterministic("partial_corr", pt.where(diagonal, 1.0, -inverse.T @ inverse), dims=MATRIX)

"""Logistic regression as a PyMC user would write it."""

import numpy as np
import pymc as pm

from exactbayes.models.core.protocol import Array
from exactbayes.models.data.design import Design
from exactbayes.models.logistic.prior import Gaussian
from exactbayes.models.logistic.response import Response


def build(design: Design, response: Response, prior: Gaussian) -> pm.Model:
    """Return the model of coefficients ``beta`` and observed ``y``, in the user's units."""
    coords = {"coefficient": design.columns, "obs": design.obs_labels}
    with pm.Model(coords=coords) as model:
        X = pm.Data("X", design.matrix, dims=("obs", "coefficient"))
        observed = pm.Data("y_observed", response.successes.astype(np.int64), dims="obs")
        sd = np.diag(prior.root)
        if np.array_equal(prior.root, np.diag(sd)):
            beta = pm.Normal("beta", prior.mean, np.abs(sd), dims="coefficient")
        else:
            beta = pm.MvNormal("beta", prior.mean, chol=_cholesky(prior.root), dims="coefficient")
        if response.counted:
            trials = pm.Data("trials", response.trials.astype(np.int64), dims="obs")
            pm.Binomial(
                "y", n=trials, logit_p=X @ beta, observed=observed, shape=X.shape[0], dims="obs"
            )
        else:
            pm.Bernoulli("y", logit_p=X @ beta, observed=observed, shape=X.shape[0], dims="obs")
    return model


def _cholesky(root: Array) -> Array:
    """Return the lower triangular root of ``root @ root.T``, without forming that product."""
    lower = np.linalg.qr(root.T, mode="r").T
    return lower * np.sign(np.diag(lower))

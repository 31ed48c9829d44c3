"""A generalised linear model in coordinates where the posterior is near a standard normal.

One rotation makes both the prior and a pilot fit's curvature diagonal. The pilot only chooses
coordinates: the density is the same wherever it stops.
"""

from functools import partial

import numpy as np
import pymc as pm
from scipy import optimize

from exactbayes.models.core.protocol import Completion, SamplingForm
from exactbayes.models.core.types import Array, Draws
from exactbayes.models.data.design import Design
from exactbayes.models.glm.priors import Prior
from exactbayes.models.glm.rows import Rows
from exactbayes.models.glm.sampled.expansion import expand, of_rows
from exactbayes.models.glm.sampled.prior import gram_root, mean_and_cholesky
from exactbayes.models.glm.sampled.pymc_model import PyMCLikelihood


def build(likelihood: PyMCLikelihood, rows: Rows, design: Design, prior: Prior) -> SamplingForm:
    """Return the form whose free variable ``u`` is the whitened coefficients."""
    mean, cholesky = mean_and_cholesky(prior, rows, design)
    scored = rows._replace(matrix=rows.matrix @ cholesky, offset=rows.offset + rows.matrix @ mean)
    centre = pilot_mode(likelihood, scored)
    offset = scored.offset + scored.matrix @ centre
    likelihood = likelihood.refined(offset, rows)
    axes, widths = _principal_axes(scored, likelihood.pilot(offset, rows)[2])
    log_jacobian = np.log(np.diag(cholesky)).sum() + np.log(widths).sum()

    def to_coefficients(draws: Draws, rng: np.random.Generator) -> Completion:
        scores = centre + (draws["u"] * widths) @ axes.T
        others = {name: values for name, values in draws.items() if name != "u"}
        beta = mean + scores @ cholesky.T
        return Completion({"beta": beta} | others, np.full(len(scores), -log_jacobian))

    whitened = rows._replace(matrix=scored.matrix @ (axes * widths), offset=offset)
    log_likelihood = expand(likelihood, whitened) or partial(of_rows, likelihood, whitened)
    with pm.Model() as model:
        prior_mean = pm.Data("prior_mean", -(centre @ axes) / widths)
        u = pm.Normal("u", prior_mean, pm.Data("prior_sd", 1 / widths))
        pm.Potential("likelihood", log_likelihood(u))
    return SamplingForm(model, to_coefficients)


def pilot_mode(likelihood: PyMCLikelihood, rows: Rows) -> Array:
    """Return the posterior mode (p,) of coefficients whose prior is standard normal."""
    eta = likelihood.pilot_start(rows)
    information = likelihood.pilot(eta, rows)[2]
    basis = np.multiply(*_principal_axes(rows, information))
    matrix = rows.matrix @ basis

    def loss(x: Array) -> tuple[float, Array]:
        (value, slope, _), scores = likelihood.pilot(rows.offset + matrix @ x, rows), basis @ x
        gradient = scores @ basis - (rows.weights * slope) @ matrix
        return float(scores @ scores / 2 - rows.weights @ value), gradient

    # This undoes the prior mean, as far as the prior lets it.
    start = (rows.weights * information * (eta - rows.offset)) @ matrix
    return basis @ optimize.minimize(loss, start, jac=True, method="BFGS", options={"gtol": 1e-4}).x


def _principal_axes(rows: Rows, information: Array) -> tuple[Array, Array]:
    """Return the axes (p, p) and sds (p,) of the normal posterior that this information gives."""
    root = gram_root(rows.matrix, rows.weights * information, np.eye(rows.matrix.shape[1]))
    _, lengths, axes = np.linalg.svd(root)
    return axes.T, 1 / np.maximum(lengths, 1)

"""The logistic model in coordinates where the posterior is near a standard normal.

One rotation makes both the prior and a pilot fit's curvature diagonal. The pilot only chooses
coordinates: the density is the same wherever it stops.
"""

from functools import partial

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import optimize, special

from exactbayes.models.core.protocol import Array, Draws, SamplingForm, unproven
from exactbayes.models.logistic.prior import Gaussian
from exactbayes.models.logistic.response import Response

_BLOCK = 20_000


def build(matrix: Array, response: Response, prior: Gaussian) -> SamplingForm:
    """Return the form whose free variable ``u`` is the whitened coefficients."""
    successes, trials = response.successes, response.trials
    centre, axes, widths = _pilot(matrix, successes, trials, prior)
    frame = Gaussian(prior.mean + prior.root @ centre, prior.root @ axes * widths)
    # By rows of coefficients, which makes both products with it run along memory.
    whitened = frame.root.T @ matrix.T
    with pm.Model() as model:
        prior_mean = pm.Data("prior_mean", -(centre @ axes) / widths)
        u = pm.Normal("u", prior_mean, pm.Data("prior_sd", 1 / widths))
        log_odds = pm.Data("offset", matrix @ frame.mean) + u @ pm.Data("whitened", whitened)
        # With softplus(x) = (x + |x|) / 2 + log(1 + exp(-|x|)), value and gradient share one exp.
        distance = pt.abs(log_odds)
        counts = pm.Data("trials", trials)
        linear = pm.Data("excess", successes - trials / 2) * log_odds - counts * distance / 2
        terms = linear - counts * pt.log(2 + 2 * pt.exp(-distance))
        constant = pm.Data("constant", response.log_choices() + trials.sum() * np.log(2))
        pm.Potential("likelihood", terms.sum() + constant)
    return SamplingForm(model, unproven(partial(_restore, frame)))


def _restore(frame: Gaussian, draws: Draws, rng: np.random.Generator) -> Draws:
    return {"beta": frame.mean + draws["u"] @ frame.root.T}


def _pilot(
    matrix: Array, successes: Array, trials: Array, prior: Gaussian
) -> tuple[Array, Array, Array]:
    """Return the mode (p,), principal axes (p, p) and their sds (p,), in the prior's own scores."""
    axes, widths = _principal_axes(matrix, trials / 4, prior.root)
    basis = axes * widths
    design, offset = matrix @ (prior.root @ basis), matrix @ prior.mean

    def loss(x: Array) -> tuple[float, Array]:
        log_odds, scores = offset + design @ x, basis @ x
        value = trials @ np.logaddexp(0, log_odds) - successes @ log_odds + scores @ scores / 2
        return float(value), (
            trials * special.expit(log_odds) - successes
        ) @ design + scores @ basis

    start = -(trials / 4 * offset) @ design  # undoes the prior mean as far as the prior lets it
    x = optimize.minimize(loss, start, jac=True, method="BFGS", options={"gtol": 1e-4}).x
    probability = special.expit(offset + design @ x)
    return basis @ x, *_principal_axes(matrix, trials * probability * (1 - probability), prior.root)


def _principal_axes(matrix: Array, weights: Array, root: Array) -> tuple[Array, Array]:
    """Diagonalise the precision ``I + (matrix @ root)' diag(weights) (matrix @ root)``."""
    factor = np.eye(len(root))
    for start in range(0, len(matrix), _BLOCK):
        rows = slice(start, start + _BLOCK)
        block = np.sqrt(weights[rows, None]) * (matrix[rows] @ root)
        factor = np.linalg.qr(np.vstack([factor, block]), mode="r")
    _, lengths, axes = np.linalg.svd(factor)
    return axes.T, 1 / np.maximum(lengths, 1)

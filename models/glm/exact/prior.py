"""The numbers of the prior, and the scale of the default one."""

from dataclasses import replace

import numpy as np

from exactbayes.models.core.types import Array
from exactbayes.models.data.design import Design
from exactbayes.models.glm.exact.laplace import Gaussian, Posterior
from exactbayes.models.glm.exact.likelihood import Likelihood
from exactbayes.models.glm.exact.span import span
from exactbayes.models.glm.priors import DesignScaledPrior, Prior
from exactbayes.models.glm.rows import Rows
from exactbayes.models.numerics.stretch import Stretch
from exactbayes.models.priors.coefficients import NormalPrior

# Nats by which a wider scale must win to be taken in part, and in full. Ordinary data give less.
_SOME_CONFLICT, _FULL_CONFLICT = 0.5, 1.5
MAX_WIDENING = 1e4  # telling so steep an effect from a step takes about a million rows


def as_gaussian(
    prior: Prior | Gaussian, rows: Rows, design: Design, stretch: Stretch | None = None
) -> Gaussian:
    """Return the mean and a root of the covariance that a prior's settings state."""
    rank = None
    if isinstance(prior, NormalPrior):
        prior = Gaussian(prior.mean, np.diag(prior.sd))
    elif isinstance(prior, DesignScaledPrior):
        basis, rank = span(rows, design.intercept)
        if rank < len(basis):
            design.check_powers()
        prior = Gaussian(prior.mean(design), prior.scale * basis)
    return Gaussian(*stretch.apply(*prior, rank)) if stretch else prior


def centred[P: Prior](prior: P, likelihood: Likelihood, rows: Rows, design: Design) -> P:
    """Give a `DesignScaledPrior` that states no centre the one that these data suggest."""
    if not isinstance(prior, DesignScaledPrior) or prior.centre is not None:
        return prior
    centre = likelihood.centre(rows)
    return replace(prior, centre=centre) if centre is not None and design.has_constant else prior


def default_prior(likelihood: Likelihood, rows: Rows, design: Design) -> DesignScaledPrior:
    """Return the usual `DesignScaledPrior`, or a wider one where it would overrule the data.

    The wider scale maximises Laplace's evidence divided by the scale. The divisor, which is the
    tail of a half-Cauchy prior on the scale, keeps the maximum modest under separation.
    """
    usual = centred(DesignScaledPrior(likelihood.usual_scale), likelihood, rows, design)
    mean, root = as_gaussian(usual, rows, design)

    def loss(log_widening: float) -> float:
        wider = Posterior(likelihood, rows, Gaussian(mean, root * np.exp(log_widening)))
        return log_widening - wider.laplace_log_evidence()

    fit = Posterior(likelihood, rows, Gaussian(mean, root))
    # The slope of the log evidence in the log scale is E|scores|² - p.
    if np.sum(fit.scores.mean**2) + np.sum(fit.scores.root**2) - fit.size <= 1:
        return usual
    from scipy.optimize import minimize_scalar

    best = minimize_scalar(loss, bounds=(0, np.log(MAX_WIDENING)), options={"xatol": 1e-3})
    share = share_of_widening(-best.fun - fit.laplace_log_evidence())
    return replace(usual, scale=as_printed(usual.scale * np.exp(share * best.x)))


def share_of_widening(gain: Array) -> Array:
    """Return how much of the best log widening is taken, given the nats by which it wins."""
    return np.interp(gain, [_SOME_CONFLICT, _FULL_CONFLICT], [0, 1])


def as_printed(scale: float) -> float:
    """Round a scale, so that the one that is printed states the very same model."""
    return float(f"{scale:.3g}")

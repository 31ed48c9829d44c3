"""Fill in, restrict and put into words the prior that a user chose for a linear regression."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from scipy import linalg

from exactbayes.models.priors.coefficients import NormalInverseGamma, NormalPrior
from exactbayes.models.priors.linear import LinearPrior


def restrict_prior(prior: LinearPrior, kept: NDArray[np.intp]) -> LinearPrior:
    """Return the prior of the kept coefficients when the others are zero; the noise's is as before.

    Zellner's priors and the default are recipes, which apply to any set of columns.
    """
    match prior:
        case NormalPrior():
            return replace(prior, mean=prior.mean[kept], sd=prior.sd[kept])
        case NormalInverseGamma() if prior.precision.ndim == 1:
            return replace(prior, mean=prior.mean[kept], precision=prior.precision[kept])
        case NormalInverseGamma():
            precision = prior.precision[np.ix_(kept, kept)]
            pull = np.delete(prior.precision[kept], kept, axis=1) @ np.delete(prior.mean, kept)
            mean = prior.mean[kept] + linalg.cho_solve(linalg.cho_factor(precision), pull)
            return replace(prior, mean=mean, precision=precision)
    return prior

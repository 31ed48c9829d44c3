"""The prior of the coefficients given a subset of the columns, in NumPy or in PyTensor."""

from typing import Any, NamedTuple

import numpy as np
from scipy import fft

from exactbayes.models.core.types import Array
from exactbayes.models.gaussian_linear.sampled.statistics import SufficientStatistics
from exactbayes.models.priors.coefficients import NormalInverseGamma, NormalPrior
from exactbayes.models.priors.linear import LinearPrior, UnitInformationPrior


class Slab(NamedTuple):
    """beta = shift + basis @ b, where ``columns @ b`` is normal about `target`, the same each way.

    Its sd is `sd` times the coefficients' scale, and the b of excluded columns are zero. Under the
    default and Zellner's priors, ``columns @ b`` is the fit, in an orthonormal basis.

    Attributes
    ----------
    columns, basis, axes
        (p, p). `axes` is orthogonal: it turns the standard normal variable, and changes no prior.
    flat
        (p,), one at an intercept that has a flat prior in place of the slab, and else zero.
    tolerance
        Singular values of `columns` up to this are rounding. It is zero at full rank.
    has_unseen
        Whether the slab also reaches directions that no row informs.
    """

    columns: Array
    target: Array
    basis: Array
    axes: Array
    shift: Array
    flat: Array
    sd: float = 1.0
    tolerance: float = 0.0
    has_unseen: bool = False

    def given(self, xp: Any, mask: Any) -> tuple[Any, Any, Any]:
        """Return the mean of beta, and (p, p) roots of its covariance: seen and unseen.

        `mask` is one at the included columns, and `xp` is numpy or pytensor.tensor.
        """
        mask = mask * (1 - self.flat)
        left, sizes, right = xp.linalg.svd(self.columns * mask)
        spanned = (sizes > self.tolerance) & (xp.arange(len(self.flat)) < mask.sum())
        inverse = mask[:, None] * (right.T * spanned / xp.where(spanned, sizes, 1.0)) @ left.T
        unseen = (np.eye(len(self.flat)) - inverse @ self.columns) * mask
        mean = self.shift + self.basis @ (inverse @ self.target)
        return mean, self.sd * self.basis @ inverse @ self.axes, self.sd * self.basis @ unseen


def restate_slab(prior: LinearPrior, data: SufficientStatistics) -> Slab:
    """Restate what a resolved prior says of the coefficients."""
    n, p = data.X.shape
    zeros, intercept = np.zeros(p), 1.0 * (np.arange(p) == data.intercept)
    if isinstance(prior, NormalPrior | NormalInverseGamma):
        precision = prior.sd**-2.0 if isinstance(prior, NormalPrior) else prior.precision
        root = np.diag(precision**0.5) if precision.ndim == 1 else np.linalg.cholesky(precision).T
        lengths = np.linalg.norm(root, axis=0)
        return Slab(
            root / lengths, root @ prior.mean, np.diag(1 / lengths), np.eye(p), zeros, zeros
        )
    columns, basis, tolerance = data.standardised()
    # The data narrow a direction only while its term is in. With an axis to itself, NUTS would tune
    # its steps to the usual width and diverge at the other, so every axis shares in each direction.
    axes = fft.dct(np.eye(p), norm="ortho", axis=0)
    if isinstance(prior, UnitInformationPrior):
        shift, sd = prior.centre * intercept, np.sqrt(n) * prior.scale * prior.spread
        return Slab(columns, zeros, basis, axes, shift, zeros, sd, tolerance, tolerance > 0)
    return Slab(columns, zeros, basis, axes, zeros, intercept, tolerance=tolerance)

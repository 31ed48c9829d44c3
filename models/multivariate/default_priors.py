"""Check a prior's settings against the columns, and scale those that were left out to the data."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import linalg

from exactbayes.models.core.checks import as_positive
from exactbayes.models.core.types import Array
from exactbayes.models.data.labelled import Columns, by_name, column_vector, positive_definite
from exactbayes.models.multivariate.priors import (
    KnownCovariance,
    LKJPrecisionPrior,
    LKJPrior,
    MultivariatePrior,
    NormalInverseWishart,
)
from exactbayes.models.priors.scale import HalfNormal, ScalePrior

_WIDTH = 2.5  # of a default prior, in sample standard deviations
_RARELY = 1e-3  # how seldom independent columns should pass for closely tied ones
_LEAST_SHARE = 1e-12  # of the sample variances in a default scale; collinear columns would give 0


@dataclass(frozen=True)
class _Sample:
    """The figures that defaults are scaled to. They are worked out apart from either side's."""

    data: Array  # (n, k)
    columns: Columns

    @property
    def n(self) -> int:
        return len(self.data)

    @cached_property
    def centre(self) -> Array:
        return self.data[0] + (self.data - self.data[0]).mean(axis=0)

    @cached_property
    def scatter_root(self) -> Array:
        return np.linalg.qr(self.data - self.centre, mode="r").T

    @cached_property
    def _sds(self) -> Array:
        return np.linalg.norm(self.data - self.centre, axis=0) / np.sqrt(self.n - 1)

    def sds(self, setting: str) -> Array:
        """Return the (k,) sample sds, which the default of `setting` needs to be positive."""
        consequence = f"so the prior's {setting} cannot be scaled to the data: give it yourself"
        if self.n == 1:
            raise ValueError(f"data has a single row, {consequence}")
        if constant := [name for name, sd in zip(self.columns, self._sds, strict=True) if not sd]:
            raise ValueError(f"the columns {constant} of data are constant, {consequence}")
        return self._sds


def resolve(prior: MultivariatePrior, data: Array, columns: Columns) -> MultivariatePrior:
    """Return the prior with every setting checked and spelt out for each column."""
    sample = _Sample(data, columns)
    prior = prior.reordered(columns)
    mean = column_vector("mean", sample.centre if prior.mean is None else prior.mean, columns)
    shift = mean - sample.centre
    match prior:
        case LKJPrior():
            settings = _lkj(prior, sample, shift)
        case NormalInverseWishart():
            settings = _inverse_wishart(prior, sample, shift)
        case LKJPrecisionPrior():
            settings = _lkj_precision(prior, sample, shift)
        case KnownCovariance():
            settings = _known_covariance(prior, columns, shift)
    return replace(prior, mean=mean, **settings).laid_out_for(columns)


def _lkj(prior: LKJPrior, sample: _Sample, shift: Array) -> dict[str, Any]:
    sd, mean_sd = prior.sd, prior.mean_sd
    if sd is None:
        sd = [HalfNormal(_WIDTH * each) for each in sample.sds("sd")]
    if mean_sd is None:
        mean_sd = np.maximum(_WIDTH * sample.sds("mean_sd"), abs(shift))
    mean_sd = column_vector("mean_sd", mean_sd, sample.columns, positive=True)
    return {"sd": _scale_priors(sd, sample.columns), "mean_sd": mean_sd}


def _inverse_wishart(prior: NormalInverseWishart, sample: _Sample, shift: Array) -> dict[str, Any]:
    k = len(shift)
    df = k + 2.0 if prior.df is None else as_positive("df", prior.df)
    if df <= k - 1:
        raise ValueError(f"df must exceed {k - 1} for {k} columns, or the prior is improper")
    scale = _default_scale(sample) if prior.scale is None else prior.scale
    scale = positive_definite("scale", scale, sample.columns)
    weight = prior.mean_weight or _default_weight(shift, sample, scale)
    return {"mean_weight": weight, "df": df, "scale": scale}


def _lkj_precision(prior: LKJPrecisionPrior, sample: _Sample, shift: Array) -> dict[str, Any]:
    scale = _default_scale(sample) ** -0.5 if prior.scale is None else prior.scale
    scale = column_vector("scale", scale, sample.columns, positive=True)
    weight = prior.mean_weight or _default_weight(shift, sample, np.diag(scale**-2.0))
    return {"mean_weight": weight, "scale": scale}


def _known_covariance(prior: KnownCovariance, columns: Columns, shift: Array) -> dict[str, Any]:
    cov, mean_cov = positive_definite("cov", prior.cov, columns), prior.mean_cov
    if mean_cov is None:
        mean_cov = cov * _mean_variance(shift, np.linalg.cholesky(cov))
    return {"cov": cov, "mean_cov": positive_definite("mean_cov", mean_cov, columns)}


def _default_scale(sample: _Sample) -> Array:
    """Return the sample variances, (k,), shrunk if adding them would swamp the scatter.

    The posterior's scale is the prior's plus the scatter. Along the thinnest axis of the data, of
    variance λ on the correlation scale, the share √n λ adds less than one standard error.
    """
    n, k, sd = sample.n, len(sample.columns), sample.sds("scale")
    if n <= k:
        return sd**2
    thinnest = linalg.svdvals(sample.scatter_root / sd[:, None])[-1] ** 2 / (n - 1)
    # Few rows make independent columns look thin too: down to Marchenko and Pastur's lower edge,
    # and t times that with a probability of order t^((n - k) / 2).
    by_chance = (1 - np.sqrt((k - 1) / (n - 1))) ** 2 * _RARELY ** (2 / (n - k))
    return sd**2 * np.clip(np.sqrt(n) * thinnest / by_chance, _LEAST_SHARE, 1)


def _default_weight(shift: Array, sample: _Sample, scale: Array) -> float:
    """Return the `mean_weight` that suits the covariance which the rows and `scale` suggest."""
    root = np.linalg.qr(np.hstack([sample.scatter_root, np.linalg.cholesky(scale)]).T, mode="r").T
    return 1 / _mean_variance(shift, root / np.sqrt(sample.n))


def _mean_variance(shift: Array, root: Array) -> float:
    """Return the multiple of ``root @ root.T`` under which a mean may be off by `shift`."""
    scores = linalg.solve_triangular(root, shift, lower=True)
    return max(_WIDTH**2, float(np.mean(scores**2)))


def _scale_priors(sd: Any, columns: Columns) -> tuple[ScalePrior, ...]:
    sd = by_name("sd", sd, columns)
    priors = tuple(sd) if isinstance(sd, Sequence | np.ndarray) else (sd,) * len(columns)
    if len(priors) != len(columns) or not all(isinstance(each, ScalePrior) for each in priors):
        raise ValueError("sd must be a scale prior such as HalfNormal(1), or one for each column")
    if len({type(each) for each in priors}) > 1:
        raise ValueError("the priors in sd must be of one kind; their settings may differ")
    return priors

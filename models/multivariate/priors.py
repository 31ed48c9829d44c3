"""The four priors of the multivariate normal.

A setting with one entry per column may be one number, a sequence, or a mapping or Series by column
name; a matrix may be given by its diagonal. Whatever is left out is scaled to the data by
``resolved``, so that no column's units or origin matter.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy import linalg

from exactbayes.models.core.checks import as_positive, by_name
from exactbayes.models.core.protocol import Array
from exactbayes.models.data import labelled
from exactbayes.models.multivariate import roots
from exactbayes.models.multivariate.moments import SampleMoments
from exactbayes.models.priors.scale import HalfNormal, ScalePrior

_WIDTH = 2.5  # of a default prior, in sample standard deviations
_RARELY = 1e-3  # how seldom independent columns should pass for closely tied ones
_LEAST_SHARE = 1e-12  # of the sample variances in a default scale; collinear columns would give 0


@dataclass(frozen=True, eq=False)
class LKJPrior(labelled.ColumnSettings):
    """LKJ(eta) on the correlation matrix, with independent sds and independent normal means.

    Parameters
    ----------
    eta
        1 is uniform over correlation matrices; larger values favour weak correlations.
    sd
        A scale prior, or one for each column, all of one kind. By default HalfNormal, with 2.5
        sample sds.
    mean, mean_sd
        The prior of each mean. By default the sample mean, and 2.5 sample sds or, if that is
        more, the distance from `mean` to the sample mean.
    """

    eta: float = 2.0
    sd: Any = None
    mean: Any = None
    mean_sd: Any = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "eta", as_positive("eta", self.eta))

    def resolved(self, moments: SampleMoments) -> Self:
        """Return the prior with every setting checked and spelt out for each column."""
        sd = self.sd
        if sd is None:
            sd = [HalfNormal(_WIDTH * each) for each in _spread(moments, "sd")]
        mean, mean_sd = _prior_mean(self.mean, moments), self.mean_sd
        if mean_sd is None:
            mean_sd = np.maximum(_WIDTH * _spread(moments, "mean_sd"), abs(mean - moments.centre))
        return replace(
            self,
            sd=_scale_priors(sd, moments.columns),
            mean=mean,
            mean_sd=labelled.column_vector("mean_sd", mean_sd, moments.columns, positive=True),
        )

    def statements(self, columns: labelled.Columns) -> list[str]:
        """State the resolved prior, one line at a time."""
        by_column = zip(columns, self.mean, self.mean_sd, self.sd, strict=True)
        return [f"corr ~ LKJ(eta={self.eta:g})"] + [
            f"mu[{name}] ~ Normal({mean:.6g}, sd={mean_sd:.4g}); sd[{name}] ~ {sd}"
            for name, mean, mean_sd, sd in by_column
        ]


@dataclass(frozen=True, eq=False)
class NormalInverseWishart(labelled.ColumnSettings):
    """cov ~ InverseWishart(df, scale), and mu given cov is N(mean, cov / mean_weight).

    Parameters
    ----------
    mean, mean_weight
        The prior mean (the sample mean by default), and how many rows it is worth: by default
        0.16, or less if the data lie far from `mean`.
    df, scale
        Above k - 1, and positive definite. By default k + 2 and the diagonal of the sample
        covariance, which is then the prior mean of cov; less where columns are closely tied.
    """

    mean: Any = None
    mean_weight: Any = None
    df: Any = None
    scale: Any = None

    def __post_init__(self) -> None:
        if self.mean_weight is not None:
            object.__setattr__(self, "mean_weight", as_positive("mean_weight", self.mean_weight))

    def resolved(self, moments: SampleMoments) -> Self:
        """Return the prior with every setting checked and spelt out for each column."""
        k = len(moments.columns)
        df = k + 2.0 if self.df is None else as_positive("df", self.df)
        if df <= k - 1:
            raise ValueError(f"df must exceed {k - 1} for {k} columns, or the prior is improper")
        scale = _default_scale(moments) if self.scale is None else self.scale
        scale = labelled.positive_definite("scale", scale, moments.columns)
        mean = _prior_mean(self.mean, moments)
        weight = self.mean_weight or _default_weight(mean, moments, scale)
        return replace(self, mean=mean, mean_weight=weight, df=df, scale=scale)

    def statements(self, columns: labelled.Columns) -> list[str]:
        """State the resolved prior, one line at a time."""
        cov = f"cov ~ InverseWishart(df={self.df:g}, scale={_show(self.scale)})"
        return [cov, _conjugate_mean(self)]


@dataclass(frozen=True, eq=False)
class LKJPrecisionPrior(labelled.ColumnSettings):
    """LKJ(eta) on the correlation matrix of the *precision*, which is conjugate.

    The roots of the precision's diagonal are independently scale * Chi(2 eta + k - 1), and mu given
    cov is N(mean, cov / mean_weight).

    Parameters
    ----------
    eta
        1 is uniform; larger values favour weak *partial* correlations.
    scale
        In the inverse of each column's units. By default 1 / sample sd; more where columns are
        closely tied.
    mean, mean_weight
        The prior mean (the sample mean by default), and how many rows it is worth: by default
        0.16, or less if the data lie far from `mean`.
    """

    eta: float = 2.0
    scale: Any = None
    mean: Any = None
    mean_weight: Any = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "eta", as_positive("eta", self.eta))
        if self.mean_weight is not None:
            object.__setattr__(self, "mean_weight", as_positive("mean_weight", self.mean_weight))

    def resolved(self, moments: SampleMoments) -> Self:
        """Return the prior with every setting checked and spelt out for each column."""
        scale = _default_scale(moments) ** -0.5 if self.scale is None else self.scale
        scale = labelled.column_vector("scale", scale, moments.columns, positive=True)
        mean = _prior_mean(self.mean, moments)
        weight = self.mean_weight or _default_weight(mean, moments, np.diag(scale**-2.0))
        return replace(self, scale=scale, mean=mean, mean_weight=weight)

    def as_inverse_wishart(self) -> NormalInverseWishart:
        """Return the resolved prior under its other name."""
        df = 2 * self.eta + len(self.scale) - 1
        return NormalInverseWishart(self.mean, self.mean_weight, df, np.diag(self.scale**-2.0))

    def statements(self, columns: labelled.Columns) -> list[str]:
        """State the resolved prior, one line at a time."""
        return [
            f"correlation of the precision ~ LKJ(eta={self.eta:g})",
            f"sqrt(diag(precision)) ~ {_show(self.scale)} * Chi({self.as_inverse_wishart().df:g})",
            _conjugate_mean(self),
        ]


@dataclass(frozen=True, eq=False)
class KnownCovariance(labelled.ColumnSettings):
    """The covariance is `cov`, and mu ~ N(mean, mean_cov).

    By default `mean` is the sample mean and `mean_cov` is 2.5² cov, or the larger multiple that
    reaches the sample mean from `mean`.
    """

    cov: Any
    mean: Any = None
    mean_cov: Any = None

    def resolved(self, moments: SampleMoments) -> Self:
        """Return the prior with every setting checked and spelt out for each column."""
        cov = labelled.positive_definite("cov", self.cov, moments.columns)
        mean, mean_cov = _prior_mean(self.mean, moments), self.mean_cov
        if mean_cov is None:
            mean_cov = cov * _mean_variance(mean - moments.centre, np.linalg.cholesky(cov))
        mean_cov = labelled.positive_definite("mean_cov", mean_cov, moments.columns)
        return replace(self, cov=cov, mean=mean, mean_cov=mean_cov)

    def statements(self, columns: labelled.Columns) -> list[str]:
        """State the resolved prior, one line at a time."""
        mu = f"mu ~ MvNormal({_show(self.mean, 6)}, cov={_show(self.mean_cov)})"
        return [f"cov = {_show(self.cov)}, known", mu]


type MultivariatePrior = LKJPrior | LKJPrecisionPrior | NormalInverseWishart | KnownCovariance


def _spread(moments: SampleMoments, setting: str) -> Array:
    return moments.spread(f"the prior's {setting} cannot be scaled to the data: give it yourself")


def _default_scale(moments: SampleMoments) -> Array:
    """Return the sample variances, (k,), shrunk if adding them would swamp the scatter.

    The posterior's scale is the prior's plus the scatter. Along the thinnest axis of the data, of
    variance λ on the correlation scale, the share √n λ adds less than one standard error.
    """
    n, k, sd = moments.n, len(moments.columns), _spread(moments, "scale")
    if n <= k:
        return sd**2
    thinnest = linalg.svdvals(moments.scatter_root / sd[:, None])[-1] ** 2 / (n - 1)
    # Few rows make independent columns look thin too: down to Marchenko and Pastur's lower edge,
    # and t times that with a probability of order t^((n - k) / 2).
    by_chance = (1 - np.sqrt((k - 1) / (n - 1))) ** 2 * _RARELY ** (2 / (n - k))
    return sd**2 * np.clip(np.sqrt(n) * thinnest / by_chance, _LEAST_SHARE, 1)


def _default_weight(mean: Array, moments: SampleMoments, scale: Array) -> float:
    """Return the `mean_weight` that suits the covariance which the rows and `scale` suggest."""
    root = roots.triangular_root(moments.scatter_root, np.linalg.cholesky(scale))
    return 1 / _mean_variance(mean - moments.centre, root / np.sqrt(moments.n))


def _mean_variance(shift: Array, root: Array) -> float:
    """Return the multiple of ``root @ root.T`` under which a mean may be off by `shift`."""
    scores = linalg.solve_triangular(root, shift, lower=True)
    return max(_WIDTH**2, float(np.mean(scores**2)))


def _prior_mean(mean: Any, moments: SampleMoments) -> Array:
    return labelled.column_vector("mean", moments.centre if mean is None else mean, moments.columns)


def _scale_priors(sd: Any, columns: labelled.Columns) -> tuple[ScalePrior, ...]:
    sd = by_name("sd", sd, columns)
    priors = tuple(sd) if isinstance(sd, Sequence | np.ndarray) else (sd,) * len(columns)
    if len(priors) != len(columns) or not all(isinstance(each, ScalePrior) for each in priors):
        raise ValueError("sd must be a scale prior such as HalfNormal(1), or one for each column")
    if len({type(each) for each in priors}) > 1:
        raise ValueError("the priors in sd must be of one kind; their settings may differ")
    return priors


def _conjugate_mean(prior: NormalInverseWishart | LKJPrecisionPrior) -> str:
    return f"mu ~ MvNormal({_show(prior.mean, 6)}, cov / {prior.mean_weight:g})"


def _show(values: Array, digits: int = 4) -> str:
    if values.ndim == 1:
        return f"[{', '.join(f'{value:.{digits}g}' for value in values)}]"
    if np.count_nonzero(values) == len(values):
        return f"diag({_show(np.diag(values))})"
    return f"[{', '.join(map(_show, values))}]"

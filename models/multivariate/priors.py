"""The four priors of the multivariate normal.

A setting with one entry per column may be one number, a sequence, or a mapping or Series by column
name; a matrix may be given by its diagonal. Whatever is left out is scaled to the data, so
that no column's units or origin matter.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from exactbayes.models.core.checks import as_positive
from exactbayes.models.core.types import Array
from exactbayes.models.data import labelled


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

    def statements(self, columns: labelled.Columns) -> list[str]:
        """State the resolved prior, one line at a time."""
        df = 2 * self.eta + len(columns) - 1
        return [
            f"correlation of the precision ~ LKJ(eta={self.eta:g})",
            f"sqrt(diag(precision)) ~ {_show(self.scale)} * Chi({df:g})",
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

    def statements(self, columns: labelled.Columns) -> list[str]:
        """State the resolved prior, one line at a time."""
        mu = f"mu ~ MvNormal({_show(self.mean, 6)}, cov={_show(self.mean_cov)})"
        return [f"cov = {_show(self.cov)}, known", mu]


type MultivariatePrior = LKJPrior | LKJPrecisionPrior | NormalInverseWishart | KnownCovariance


def _conjugate_mean(prior: NormalInverseWishart | LKJPrecisionPrior) -> str:
    return f"mu ~ MvNormal({_show(prior.mean, 6)}, cov / {prior.mean_weight:g})"


def _show(values: Array, digits: int = 4) -> str:
    if values.ndim == 1:
        return f"[{', '.join(f'{value:.{digits}g}' for value in values)}]"
    if np.count_nonzero(values) == len(values):
        return f"diag({_show(np.diag(values))})"
    return f"[{', '.join(map(_show, values))}]"

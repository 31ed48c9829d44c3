"""The multivariate normal: its four priors, its MLE, and the distributions that they return."""

from exactbayes.models.multivariate.distributions import JointNormal, JointT
from exactbayes.models.multivariate.model import MultivariateNormal
from exactbayes.models.multivariate.priors import (
    KnownCovariance,
    LKJPrecisionPrior,
    LKJPrior,
    NormalInverseWishart,
)

__all__ = [
    "JointNormal",
    "JointT",
    "KnownCovariance",
    "LKJPrecisionPrior",
    "LKJPrior",
    "MultivariateNormal",
    "NormalInverseWishart",
]

"""Logistic regression."""

from exactbayes.models.logistic.model import LogisticRegression
from exactbayes.models.logistic.prior import DesignScaledPrior
from exactbayes.models.logistic.separation import SeparationError

__all__ = ["DesignScaledPrior", "LogisticRegression", "SeparationError"]

"""Linear regression with normal noise: least squares, the exact posterior and the PyMC model."""

from exactbayes.models.linear.exact import LinearExact
from exactbayes.models.linear.least_squares import LeastSquares
from exactbayes.models.linear.model import LinearRegression
from exactbayes.models.priors.linear import UnitInformationPrior

__all__ = ["LeastSquares", "LinearExact", "LinearRegression", "UnitInformationPrior"]

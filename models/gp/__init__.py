"""Gaussian process regression, with the function integrated out."""

from exactbayes.models.gp import kernels
from exactbayes.models.gp.model import GaussianProcess

__all__ = ["GaussianProcess", "kernels"]

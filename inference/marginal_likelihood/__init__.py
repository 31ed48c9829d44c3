"""The evidence (marginal likelihood) of any PyMC model, with an error bar that holds."""

from exactbayes.inference.marginal_likelihood.methods import evidence
from exactbayes.inference.marginal_likelihood.priors import ImproperPriorError
from exactbayes.inference.marginal_likelihood.record import Evidence

__all__ = ["Evidence", "ImproperPriorError", "evidence"]

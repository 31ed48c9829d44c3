"""The evidence (marginal likelihood) of any PyMC model, with an error bar that holds."""

from exactbayes.inference.marginal_likelihood.methods import evidence
from exactbayes.inference.marginal_likelihood.record import Evidence
from exactbayes.inference.marginal_likelihood.target.priors import ImproperPriorError

__all__ = ["Evidence", "ImproperPriorError", "evidence"]

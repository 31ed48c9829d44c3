"""Variable selection in linear regression, by a spike-and-slab prior summed over every subset."""

from exactbayes.models.selection.exact import SelectionExact
from exactbayes.models.selection.model import SpikeSlabRegression
from exactbayes.models.selection.subset_prior import BetaBinomial

__all__ = ["BetaBinomial", "SelectionExact", "SpikeSlabRegression"]

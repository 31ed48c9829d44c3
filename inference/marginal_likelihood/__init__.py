"""The evidence (marginal likelihood) of any PyMC model, with an error bar that holds.

`methods` is the front door. `target` turns the model into densities, with as much as possible
summed or integrated out (`marginalise`). `modes` climbs to their peaks, and `smc` tempers particles
and then samples from the `proposal` that is fitted to them; `bridge_sampling` starts from a user's
draws instead, and `latent` takes the place of `smc` where most parameters are latent effects.
`prior_mass` normalises the prior, and `reliability` looks for faults in the model.
"""

from exactbayes.inference.marginal_likelihood.methods import evidence
from exactbayes.inference.marginal_likelihood.record import Evidence
from exactbayes.inference.marginal_likelihood.target.priors import ImproperPriorError

__all__ = ["Evidence", "ImproperPriorError", "evidence"]

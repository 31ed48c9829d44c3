"""Variable selection in linear regression, by a spike-and-slab prior summed over every subset."""

"""Variable selection in regression, by a spike-and-slab prior summed over every subset."""

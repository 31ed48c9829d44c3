"""The spike-and-slab regression in PyMC, and in the form that drives the samplers."""

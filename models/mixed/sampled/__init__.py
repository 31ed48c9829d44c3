"""The linear mixed model in PyMC, and in the form that drives the samplers."""

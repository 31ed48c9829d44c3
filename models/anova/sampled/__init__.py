"""The analysis of variance in PyMC, and in the forms that drive the samplers."""

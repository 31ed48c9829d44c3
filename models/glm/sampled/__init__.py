"""A generalised linear model in PyMC."""

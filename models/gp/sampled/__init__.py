"""The PyMC side: the textbook model, and the form that the samplers run."""

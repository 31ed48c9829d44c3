"""The linear regression in PyMC, and in the forms that drive the samplers."""

"""The settings of priors, which both sides read."""

"""Marginal Gaussian processes."""

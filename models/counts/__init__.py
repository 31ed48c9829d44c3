"""Poisson and negative binomial regression."""

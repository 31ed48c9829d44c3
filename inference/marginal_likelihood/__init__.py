"""Estimators of the evidence of a PyMC model."""

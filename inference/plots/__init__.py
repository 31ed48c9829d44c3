"""Figures of posteriors, checks and fits."""

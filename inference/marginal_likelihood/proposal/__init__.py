"""Fit a density that can be drawn from to weighted points."""

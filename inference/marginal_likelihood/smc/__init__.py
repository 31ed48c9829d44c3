"""Tempered sequential Monte Carlo, followed by importance sampling."""

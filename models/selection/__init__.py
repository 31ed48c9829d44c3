"""Spike-and-slab selection of regression terms."""

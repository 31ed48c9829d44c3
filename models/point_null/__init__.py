"""Spike-and-slab tests of a point null."""

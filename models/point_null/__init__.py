"""Tests of a null hypothesis against a slab, for a mean, a proportion or a correlation."""

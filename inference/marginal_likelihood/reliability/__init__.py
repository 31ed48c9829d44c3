"""Checks on the model, for faults on which every run would agree."""

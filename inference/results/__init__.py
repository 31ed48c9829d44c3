"""Saved results and reports."""

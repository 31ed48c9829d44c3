"""Bridge sampling from posterior draws."""

"""The exact side of the analysis of variance."""

"""The reference posterior of a regression for counts."""

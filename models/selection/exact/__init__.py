"""Sums over every subset. `subsets` and `reservoir` serve any likelihood, not just normal."""

"""Search for the posterior's modes."""

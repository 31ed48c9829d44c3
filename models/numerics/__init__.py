"""Integration and root finding that the families share."""

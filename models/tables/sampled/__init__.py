"""The PyMC side of the tests of tables."""

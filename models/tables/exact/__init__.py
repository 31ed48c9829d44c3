"""The exact side of the tests of tables."""

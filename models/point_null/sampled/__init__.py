"""The PyMC side of the tests. Its densities come from other integrals than the exact side's."""

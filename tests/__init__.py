"""A regular package, so that benchmarks import these tests and not an installed `tests`."""

"""The PyMC model, and forms of it that sample well."""

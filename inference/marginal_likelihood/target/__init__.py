"""From a PyMC model to its prior and likelihood at many points."""

"""Linear regression with normal noise: least squares, the exact posterior and the PyMC model."""

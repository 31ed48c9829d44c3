"""Gaussian process regression, with the function integrated out."""

import lazy_loader

# For `exactbayes.models.kernels`, without loading the exact side whenever the PyMC side is loaded.
__getattr__, __dir__, __all__ = lazy_loader.attach(__name__, ["kernels"])

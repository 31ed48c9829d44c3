"""Samplers for any PyMC model, and the checks that hold them against exact results.

The public names are listed in ``__init__.pyi`` and imported on first use, so that a program pays
only for the libraries that it needs.
"""

import lazy_loader

from exactbayes.models.core.caches import redirect_unwritable_caches

redirect_unwritable_caches()
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

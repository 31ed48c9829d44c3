"""Samplers for any PyMC model, and the checks that hold them against exact results.

The public names are listed in ``__init__.pyi`` and imported on first use, so that a program pays
only for the libraries that it needs.
"""

import lazy_loader

from exactbayes.inference.collector import collector_paused
from exactbayes.models.core.caches import redirect_unwritable_caches

redirect_unwritable_caches()
_import, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
__getattr__ = collector_paused()(_import)

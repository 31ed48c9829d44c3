"""Models stated twice: as PyMC models, and as the integrated result in NumPy and SciPy.

The public names are listed in ``__init__.pyi`` and imported on first use, so that a program pays
only for the libraries that it needs.
"""

import lazy_loader

from exactbayes.models.core.caches import redirect_unwritable_caches

redirect_unwritable_caches()
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

"""Give PyTensor and numba a folder for compiled code where the home folder cannot be written.

Without one they fail at import. matplotlib finds its own.
"""

import atexit
import os
import shutil
import tempfile
from functools import cache
from pathlib import Path


@cache
def redirect_unwritable_caches() -> None:
    """Point the caches at a temporary folder, unless the user has named their own."""
    home, flags = Path(os.path.expanduser("~")), os.environ.get("PYTENSOR_FLAGS", "")
    if "base_compiledir" not in flags and not _can_write(home / ".pytensor"):
        os.environ["PYTENSOR_FLAGS"] = f"base_compiledir={_temporary_folder()},{flags}"
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or home / ".cache", "numba")
    if "NUMBA_CACHE_DIR" not in os.environ and not _can_write(user_cache):
        os.environ["NUMBA_CACHE_DIR"] = _temporary_folder()


def _can_write(folder: Path) -> bool:
    nearest = next(each for each in (folder, *folder.absolute().parents) if os.path.exists(each))
    return nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)


def _temporary_folder() -> str:
    """Make a private one: a cache holds code, which a shared name would let others plant."""
    folder = tempfile.mkdtemp(prefix="exactbayes-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder

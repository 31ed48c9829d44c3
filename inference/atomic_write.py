"""Write a file so that a failure leaves whatever was there before."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def replacing(path: str | os.PathLike) -> Iterator[Path]:
    """Yield a scratch path that takes the place of `path` once the block has succeeded."""
    target = Path(path).expanduser().resolve()
    if not target.parent.is_dir() or target.is_dir():
        raise ValueError(f"cannot write {path}: it must name a file in a folder that exists")
    # Beside the target, because a rename is atomic only within one file system.
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".exactbayes-") as folder:
        scratch = Path(folder, target.name)
        yield scratch
        scratch.replace(target)

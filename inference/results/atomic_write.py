"""Write a file so that a failure leaves whatever was there before."""

import contextlib
import os
import shutil
import stat
import tempfile
from pathlib import Path


def writable(path: str | os.PathLike) -> Path:
    """Return the file that `path` leads to, refusing one that cannot be replaced."""
    target = Path(path).expanduser().resolve()
    if not target.parent.is_dir() or (target.exists() and not target.is_file()):
        raise ValueError(f"cannot write {path}: it must name a file in a folder that exists")
    for part, each in {"folder": target.parent, "file": target}.items():
        if each.exists() and not os.access(each, os.W_OK):
            raise ValueError(f"cannot write {path}: the {part} is read-only")
    return target


def replace_file(path: str | os.PathLike, content: bytes | memoryview) -> None:
    """Put `content` at `path`, whole or not at all.

    A file already there keeps its permissions, and a symbolic link keeps pointing to it.
    """
    target = writable(path)
    try:
        # Beside the target, because a rename is atomic only within one file system. Nobody else
        # can enter the folder, so the content is never more exposed than the old file was.
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".exactbayes-") as folder:
            scratch = Path(folder, target.name)
            with scratch.open("wb") as file:
                if target.exists():
                    _copy_permissions(target, scratch)
                file.write(content)
                file.flush()
                os.fsync(file.fileno())  # some file systems report a full disk only here
            scratch.replace(target)
    except OSError as error:
        message = f"cannot write {path}: {error.strerror}; nothing was changed"
        raise OSError(error.errno, message) from error


def _copy_permissions(old: Path, new: Path) -> None:
    """Copy the mode and access lists, and the group and owner as far as the system lets us."""
    before = old.stat()
    if (new.stat().st_uid, new.stat().st_gid) != (before.st_uid, before.st_gid):
        with contextlib.suppress(OSError):
            os.chown(new, -1, before.st_gid)
            os.chown(new, before.st_uid, -1)
    shutil.copystat(old, new)
    if new.stat().st_gid != before.st_gid:  # the rights of one group must not pass to another
        new.chmod(stat.S_IMODE(before.st_mode) & ~stat.S_IRWXG)

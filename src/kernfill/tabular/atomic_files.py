"""Atomic file writes, and checks of file permissions."""

import contextlib
import os
import secrets
import stat
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import BinaryIO


def check_writable(path: Path) -> None:
    """Raise ValueError if `path` cannot be written, so that callers fail before computing."""
    if _find_descriptor(path) is not None:
        return
    target = path.resolve()
    if target.is_dir():
        raise ValueError(f"{path} is a directory. Give the path of a file to write.")
    if not target.parent.is_dir():
        raise ValueError(
            f"The directory {path.parent} does not exist. Create it or choose another path."
        )
    if _is_stream(path):
        required_paths = [path]
    else:
        required_paths = [target.parent, target] if target.exists() else [target.parent]
    if not all(os.access(required_path, os.W_OK) for required_path in required_paths):
        raise ValueError(f"There is no permission to write {path}. Choose another path.")


def is_private(path: Path) -> bool:
    """Test whether only this user can read `path`. Windows and some file systems ignore modes."""
    if os.name != "posix" or not path.is_file():
        return False
    status = path.stat()
    return status.st_uid == os.geteuid() and not status.st_mode & 0o077


def _find_descriptor(path: Path) -> int | None:
    """Return the file descriptor that a path such as /dev/stdout or /dev/fd/3 names, or None."""
    if not path.exists():  # This also excludes a symlink cycle.
        return None
    while path.parent.resolve() != Path("/dev/fd").resolve():
        if not path.is_symlink():
            return None
        path = path.parent / path.readlink()
    return int(path.name) if path.name.isdecimal() else None


def _copy_ownership(descriptor: int, original: os.stat_result) -> None:
    """Copy the group and the owner of `original` where permitted.

    Only root may change a file's owner, and only a member of a group may assign that group.
    """
    if os.name == "posix":
        for owner, group in ((-1, original.st_gid), (original.st_uid, -1)):
            with contextlib.suppress(OSError):
                os.fchown(descriptor, owner, group)


def _is_stream(path: Path) -> bool:
    return path.exists() and not path.is_file()


@contextlib.contextmanager
def open_atomic(path: Path, private: bool = False) -> Iterator[BinaryIO]:
    """Yield a temporary file in the directory of `path`, then sync it and rename it to `path`.

    A replaced file keeps its owner, group and mode, except that `private` sets the mode to 600.
    Descriptors, pipes and devices are written directly.
    """
    if (descriptor := _find_descriptor(path)) is not None:
        # Opening the path would truncate the file that a shell has opened for appending.
        with open(descriptor, "wb", closefd=False) as stream:
            yield stream
        return
    if _is_stream(path):  # A pipe or a device must not be replaced.
        with path.open("wb") as stream:
            yield stream
        return
    target = path.resolve()
    original = target.stat() if target.exists() else None
    original_mode = stat.S_IMODE(original.st_mode) if original and not private else None
    mode = 0o600 if private else 0o666 if original_mode is None else original_mode
    # File names are limited to 255 bytes or fewer, so the temporary name omits the target's name.
    temporary_path = target.with_name(f".kernfill-{secrets.token_hex(8)}.part")
    try:
        with open(temporary_path, "xb", opener=partial(os.open, mode=mode)) as stream:
            yield stream
            stream.flush()
            if original:
                _copy_ownership(stream.fileno(), original)
            os.fsync(stream.fileno())
        if original_mode is not None:
            temporary_path.chmod(original_mode)
        temporary_path.replace(target)
    finally:
        temporary_path.unlink(missing_ok=True)

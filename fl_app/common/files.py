"""Atomic writes, file hashes, file locks and package data."""

import fcntl
import hashlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import IO

from fl_app.errors import UserError

_MAX_FSYNC_COUNT = 100  # Each fsync waits for the disk, and a corpus can have a million files.


@contextmanager
def atomic_write(target: Path) -> Iterator[Path]:
    """Yield a temporary path for a file or directory, and rename it to `target` unless the block raises."""
    target.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = Path(tempfile.mkdtemp(prefix=".partial-", dir=target.parent), target.name)
    try:
        yield temporary_path
        paths = [temporary_path, *islice(temporary_path.rglob("*"), _MAX_FSYNC_COUNT)]
        if len(paths) > _MAX_FSYNC_COUNT:
            os.sync()
        for path in paths:
            descriptor = os.open(path, os.O_RDONLY)
            os.fsync(descriptor)
            os.close(descriptor)
        temporary_path.replace(target)
    finally:
        shutil.rmtree(temporary_path.parent)


def write_text(target: Path, text: str) -> None:
    """Write `text` to `target` atomically, as UTF-8."""
    with atomic_write(target) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8")


def append_line(path: Path, line: str) -> None:
    """Append a whole line or nothing. A partial last line, which a crash can leave, is removed first."""
    with path.open("a+b", buffering=0) as stream:
        size = stream.seek(0, os.SEEK_END)
        if size and os.pread(stream.fileno(), 1, size - 1) != b"\n":
            size = stream.truncate(path.read_bytes().rfind(b"\n") + 1)
        remaining = f"{line}\n".encode()
        try:
            while remaining:
                remaining = remaining[stream.write(remaining) :]
        except OSError:
            stream.truncate(size)
            raise


def hash_file(path: Path) -> str:
    """Return the SHA-256 of the file's content, in hexadecimal."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def require_empty_directory(path: Path) -> None:
    """Raise UserError unless `path` is an empty directory or does not exist."""
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise UserError(f"{path}: already holds something. Specify a new or empty directory.")


def try_lock(path: Path, *, shared: bool = False) -> IO[str] | None:
    """Return a file that holds the lock until it is closed or the process exits, or None if it is taken."""
    path.parent.mkdir(parents=True, exist_ok=True)
    lock = path.open("a")
    try:
        fcntl.flock(lock, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
    except BlockingIOError:
        lock.close()
        return None
    return lock


def get_package_data_path(name: str) -> Path:
    """Resolve a path under jobs/, server/, client/, provisioning/ or demo/, in a wheel or a checkout."""
    package = Path(__file__).parents[1]
    return (package / "shipped" if (package / "shipped").is_dir() else package.parent) / name

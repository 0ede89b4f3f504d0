"""Temporary files, and atomic replacement of holdstill's private state.

Files at paths that a user names are written by `holdstill.io.publishing` instead.
"""

import errno
import hashlib
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import TracebackType

from holdstill.errors import HoldstillError

PARTIAL_NAMES = ".holdstill-*.partial"
"""The glob pattern of all temporary files and directories."""
_FILE_MANAGER_PREFIXES = ("._", ".DS_Store", "Thumbs.db", "desktop.ini")


class Staging:
    """Replaces state files atomically, whatever they contain, when the block exits normally.

    with Staging() as staging:
        staging.place_for(path).write_text(...)

    A caller that holds a lock on the files may pass a constant `token`. The temporary paths are
    then constant too, so the next write reuses the file that a killed process left.
    """

    def __init__(self, token: str = "") -> None:
        self._token = token
        self._temporary_paths: dict[Path, Path] = {}
        self._current_path: Path | None = None

    def place_for(self, path: Path) -> Path:
        """Return the temporary path that will be renamed to `path`."""
        self._current_path = path
        path.parent.mkdir(parents=True, exist_ok=True)
        self._temporary_paths[path] = make_temporary_path(path.absolute(), self._token)
        return self._temporary_paths[path]

    def write_text(self, path: Path, text: str) -> None:
        self.place_for(path).write_bytes(encode_text(text))

    def __enter__(self) -> Staging:
        return self

    def __exit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        try:
            with wrap_write_errors(self._current_path):
                if isinstance(error, OSError):
                    raise error
                if error is None:
                    self._commit()
        finally:
            for temporary_path in self._temporary_paths.values():
                remove(temporary_path)

    def _commit(self) -> None:
        for temporary_path in self._temporary_paths.values():
            flush(temporary_path)
        for path, temporary_path in reversed(self._temporary_paths.items()):
            temporary_path.replace(path)
        for directory in {path.parent for path in self._temporary_paths}:
            flush(directory)


@contextmanager
def wrap_write_errors(path: Path | None) -> Iterator[None]:
    """Convert an `OSError` to a `HoldstillError` that names `path`."""
    try:
        yield
    except OSError as error:
        raise HoldstillError(f"{path}: cannot be written: {error.strerror or error}") from error


def encode_text(text: str) -> bytes:
    """Encode as UTF-8, escaping the surrogates of file names that are not valid Unicode."""
    return text.encode(errors="backslashreplace")


def contents(directory: Path) -> list[Path]:
    """Return the sorted entries of `directory`, without the metadata files of file managers."""
    entries = directory.iterdir()
    return sorted(entry for entry in entries if not entry.name.startswith(_FILE_MANAGER_PREFIXES))


def flush(path: Path) -> None:
    """Wait until a file, or the entry list of a directory, is on the disk."""
    if path.is_symlink() or (os.name == "nt" and path.is_dir()):
        return
    descriptor = os.open(path, os.O_RDWR if os.name == "nt" else os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # Some network drives cannot.
            raise
    finally:
        os.close(descriptor)


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def remove_whole(directory: Path) -> None:
    """Delete `directory` so that a kill cannot leave a part of it under its name."""
    remove(directory.rename(make_temporary_path(directory)))


def remove_temporary_files(path: Path) -> None:
    """Delete the temporary files that killed processes left for `path`, which must be locked."""
    for temporary_path in list(path.parent.glob(make_temporary_path(path, "*").name)):
        remove(temporary_path)


def make_temporary_path(path: Path, token: str = "") -> Path:
    """Return a hidden sibling of `path`, which is unique unless `token` is given."""
    # The name is hashed because it may already have the maximum length.
    digest = hashlib.sha256(os.fsencode(path.name)).hexdigest()[:12]
    return path.with_name(f".holdstill-{digest}-{token or secrets.token_hex(6)}.partial")

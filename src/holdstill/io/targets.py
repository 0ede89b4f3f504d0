"""Output paths that are resolved and validated once, before their content is computed."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from holdstill.errors import HoldstillError
from holdstill.io.atomic import contents, wrap_write_errors
from holdstill.io.paths import resolve_output_path

type Signature = frozenset[tuple[str, int, int]]
"""The name, size and modification time of each file at a path. It is invariant under renaming
the path, and empty if the path is absent or an empty directory."""

type _FileId = tuple[int, int]


@dataclass(frozen=True)
class OutputTarget:
    """The location of one output, and what a `Publication` may replace there."""

    path: Path
    """As the caller gave it, for messages."""
    location: Path
    """The resolved path, which all file operations use."""
    signature: Signature
    """Of the content at `location` when it was validated. No other content is ever replaced."""
    is_directory: bool


class InputFiles:
    """The files that a run reads, identified by inode so that no alias of one is missed."""

    def __init__(self, paths: Iterable[Path] = ()) -> None:
        locations = {
            location
            for path in paths
            for location in (path.resolve(), path.parent.resolve() / path.name)
        }
        locations |= {directory for location in locations for directory in location.parents}
        self._file_ids = {file_id for path in locations for file_id in _get_file_ids(path)}

    def check_output(self, path: Path) -> None:
        """Raise if `path` is an input, a link to one, or a directory that contains one."""
        if self.includes(path):
            raise HoldstillError(f"{path}: the output would replace the input")

    def includes(self, path: Path) -> bool:
        return not self._file_ids.isdisjoint(_get_file_ids(resolve_output_path(path)))


def resolve_target(
    path: Path,
    inputs: InputFiles | None = None,
    *,
    overwrite: bool = False,
    is_directory: bool = False,
) -> OutputTarget:
    """Resolve the output `path`, and record the content that it may replace.

    Raises `HoldstillError` if `path` is one of `inputs`, contains one, cannot be written, or
    exists while `overwrite` is false. An empty directory counts as absent if `is_directory`.
    """
    with wrap_write_errors(path):
        location = resolve_output_path(path)
        if not is_directory and location.exists() and not location.is_file():
            raise HoldstillError(f"{path}: is a directory or a device, and the output is a file")
        signature = read_signature(location)
        if inputs:
            inputs.check_output(path)
        if signature and not overwrite:
            raise make_exists_error(path)
        check_writable_directory(location.parent, path)
    return OutputTarget(path, location, signature, is_directory)


def check_writable_directory(directory: Path, output: Path) -> None:
    """Raise for `output` unless the resolved `directory` is writable or can be created."""
    ancestor = next(path for path in (directory, *directory.parents) if os.path.lexists(path))
    if not ancestor.is_dir() or not os.access(ancestor, os.W_OK):
        raise HoldstillError(f"{output}: cannot be written: {ancestor} is not a writable directory")


def make_exists_error(path: Path) -> HoldstillError:
    return HoldstillError(f"{path}: exists already; use --overwrite to replace it")


def read_signature(location: Path) -> Signature:
    if location.is_dir(follow_symlinks=False):
        files = {file.name: file for file in contents(location)}
    else:
        files = {"": location} if os.path.lexists(location) else {}
    statuses = {name: file.lstat() for name, file in files.items()}
    return frozenset((name, one.st_size, one.st_mtime_ns) for name, one in statuses.items())


def _get_file_ids(path: Path) -> set[_FileId]:
    """Return the device and inode of `path`, and of its target if it is a link."""
    statuses = [path.lstat()] if os.path.lexists(path) else []
    statuses += [path.stat()] if path.exists() else []
    return {(status.st_dev, status.st_ino) for status in statuses}

"""Path resolution, and relative paths that are valid on every platform."""

import os
from pathlib import Path, PurePath


def resolve_output_path(path: Path) -> Path:
    """Return the absolute location of `path`, without symbolic links or `..` in its directories.

    A final link to a directory is followed. Any other final link is kept, so that replacing the
    output replaces the link and never the file that it points to.
    """
    location = path.parent.resolve() / path.name
    return location.resolve() if path.name == ".." or location.is_dir() else location


def normalise_path(path: Path) -> Path:
    """Return `path` as an absolute path without `..`. Links after the last `..` are kept."""
    parts = path.absolute().parts
    prefix_length = max((index + 1 for index, part in enumerate(parts) if part == ".."), default=0)
    if not prefix_length:
        return path.absolute()
    return Path(*parts[:prefix_length]).resolve().joinpath(*parts[prefix_length:])


def make_usable_path(given: str | os.PathLike[str]) -> Path:
    """Return `given` in a form that has a name, and that opens the output once it is written."""
    path = Path(given)
    has_missing_step = any(step.name == ".." and not step.is_dir() for step in path.parents)
    return normalise_path(path) if has_missing_step or path.name in ("", "..") else path


def make_relative_path(path: PurePath, start: PurePath) -> str | None:
    """Return the POSIX path from `start` to `path`, or None if they are on different drives.

    Both arguments are absolute and contain no `..`.
    """
    if path.anchor.casefold() != start.anchor.casefold():
        return None
    return path.relative_to(start, walk_up=True).as_posix()


def make_shareable_path(path: PurePath, start: PurePath) -> str | None:
    """Return `make_relative_path(path, start)`, or None if it would spell out all of `path`."""
    relative_path = make_relative_path(path, start)
    if relative_path is None or relative_path.split("/").count(os.pardir) == len(start.parents):
        return None
    return relative_path

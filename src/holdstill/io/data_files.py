"""Validation of the data file that a NRRD or MetaImage header names."""

import os
from pathlib import Path

from holdstill.errors import HoldstillError, UnsuitableScanError


def resolve_data_path(header_path: Path, field_value: bytes) -> Path:
    """Return the path in `field_value`, which must be in or below the header's directory.

    Without that restriction, a header could copy any readable file into an output.
    """
    name = os.fsdecode(field_value.strip()).replace("\\", "/")
    directory = header_path.parent
    absolute_directory = Path(os.path.normpath(directory.absolute()))
    absolute_path = Path(os.path.normpath(absolute_directory / name))
    if not absolute_path.is_relative_to(absolute_directory):
        raise HoldstillError(f"its data file {name!r} is outside the directory of the header")
    path = directory / absolute_path.relative_to(absolute_directory)
    if path.is_file():
        return path
    if name.startswith("LIST") or "%" in name:
        raise UnsuitableScanError("has its voxels in several data files; save it as one file")
    raise HoldstillError(f"its data file {name!r} is missing")

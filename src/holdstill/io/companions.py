"""The files that belong to an image by their names: its JSON sidecar and its motion trace."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from holdstill.errors import HoldstillError
from holdstill.io import names
from holdstill.io.sidecars import read_json

TRACE_ENDING = "_motion.tsv"
_PROVENANCE_FIELDS = ("MotionCorrection", "SimulatedMotion")


def find_foreign_sidecar(image: Path, fields: Mapping[str, Any]) -> Path | None:
    """Return the existing file that readers would take for the sidecar of the output `image`.

    Return None if there is none, or if it contains exactly `fields`. `image` is resolved.
    """
    sidecar = names.beside(image, ".json")
    if names.format_of(image.name) not in names.NIFTI_FORMATS or not sidecar.is_file():
        return None
    existing_fields = _read_fields(sidecar)
    # Redirecting `--json` creates an empty file and then a list, which readers ignore.
    return None if existing_fields is None or existing_fields == fields else sidecar


def check_sidecar_is_unshared(sidecar: Path, image: Path, fields: Mapping[str, Any]) -> None:
    """Raise if `sidecar` exists and describes a different scan in another file than `image`."""
    if not sidecar.is_file() or names.beside(image, ".json") != sidecar:
        return
    owners = [
        path for path in find_namesakes(image) if names.format_of(path.name) in names.NIFTI_FORMATS
    ]
    existing_fields = _read_fields(sidecar) if owners else None
    if existing_fields is None:
        return
    if _strip_provenance(existing_fields) != _strip_provenance(fields):
        raise HoldstillError(
            f"{image}: would share {sidecar.name} with {owners[0].name}, which is a different "
            "scan; choose another output name"
        )


def find_namesakes(image: Path) -> list[Path]:
    """Return the other images whose names differ from that of `image` only in the suffix."""
    candidates = (names.beside(image, suffix) for suffix in names.FORMAT_BY_SUFFIX)
    return [
        path
        for path in candidates
        if path.name.lower() != image.name.lower() and os.path.lexists(path)
    ]


def _read_fields(sidecar: Path) -> dict[str, Any] | None:
    """Return None if the JSON is not an object. Invalid JSON yields a field that matches none."""
    try:
        content = read_json(sidecar)
    except HoldstillError:
        return {"": object()}
    return content if isinstance(content, dict) else None


def _strip_provenance(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if name not in _PROVENANCE_FIELDS}

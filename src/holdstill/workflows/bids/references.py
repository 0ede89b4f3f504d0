"""Removing the references to absent files from BIDS tables and sidecars."""

import csv
from collections.abc import Collection
from pathlib import Path

from holdstill.errors import HoldstillError
from holdstill.io.sidecars import as_json, read_json_object, read_text

_LOCAL_URI_PREFIX = "bids::"


def remove_references(file: Path, absent: Collection[Path], root: Path) -> str | None:
    """Return the text of `file` without its references to `absent`, or None if it has none."""
    if not absent or not file.is_file():
        return None
    if file.name.endswith("_scans.tsv"):
        return _filter_scans_table(file, absent)
    return _filter_sidecar(file, absent, root) if file.suffix == ".json" else None


def _filter_scans_table(file: Path, absent: Collection[Path]) -> str | None:
    lines = read_text(file).splitlines(keepends=True)
    rows = (next(csv.reader([line], delimiter="\t"), []) for line in lines)
    kept = [
        line
        for line, cells in zip(lines, rows, strict=True)
        if not any(file.parent / cell in absent for cell in cells)
    ]
    return "".join(kept) if kept != lines else None


def _filter_sidecar(file: Path, absent: Collection[Path], root: Path) -> str | None:
    """Filter fields such as `IntendedFor`, whose paths are URIs or relative to the participant."""
    try:
        fields = read_json_object(file)
    except HoldstillError:
        return None
    participant = root / file.relative_to(root).parts[0]

    def is_absent(value: object) -> bool:
        path = value.removeprefix(_LOCAL_URI_PREFIX).lstrip("/") if isinstance(value, str) else ""
        return root / path in absent or participant / path in absent

    kept = {}
    for name, value in fields.items():
        values = value if isinstance(value, list) else [value]
        remaining = [one for one in values if not is_absent(one)]
        if remaining or not values:
            kept[name] = remaining if isinstance(value, list) else value
    return as_json(kept) if as_json(kept) != as_json(fields) else None

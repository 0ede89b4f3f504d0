"""JSON files that go with a scan."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from holdstill.errors import HoldstillError


def read_text(path: Path) -> str:
    """UTF-8, or the UTF-16 and Windows-1252 that spreadsheets and PowerShell write."""
    content = path.read_bytes()
    try:
        return content.decode(json.detect_encoding(content))
    except UnicodeDecodeError:
        return content.decode("cp1252", errors="replace")


def read_json_object(path: Path) -> dict[str, Any]:
    content = read_json(path)
    if not isinstance(content, dict):
        raise HoldstillError(f"{path}: not a JSON object")
    return content


def read_sidecars(paths: Iterable[Path]) -> dict[str, Any]:
    """The sidecars merged, later ones taking precedence."""
    # `assess scan.nii --json > scan.json` makes an empty file, and then a list: no sidecars.
    contents = [content for content in map(read_json, paths) if isinstance(content, dict)]
    return {key: value for content in contents for key, value in content.items()}


def as_json(content: object) -> str:
    return json.dumps(content, indent=2) + "\n"


def read_versioned(path: Path, newest: int) -> dict[str, Any]:
    """A file of holdstill's own state, without its `format_version`."""
    content = read_json_object(path)
    version = content.pop("format_version", None)
    if version not in range(1, newest + 1):
        raise HoldstillError(
            f"{path}: has format version {version}, and this holdstill reads up to {newest}"
        )
    return content


def read_json(path: Path) -> object:
    try:
        # Not strict, because a header's comment may be copied with its tabs and line breaks.
        return json.loads(read_text(path) or "null", strict=False)
    except ValueError as error:
        raise HoldstillError(f"{path}: not valid JSON: {error}") from error

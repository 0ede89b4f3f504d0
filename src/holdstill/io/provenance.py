"""Recognising holdstill's outputs by their content, where no digest of them was recorded."""

from pathlib import Path

from holdstill.errors import HoldstillError
from holdstill.io.reading import read_scan

_TEXT_MARKERS = {
    ".html": (b'<p class="brand">holdstill</p>',),
    ".htm": (b'<p class="brand">holdstill</p>',),
    ".json": (b'"Software": "holdstill ',),
    ".tsv": (b"volume\tphase_axis\tline\t", b"scan\tvolume\tstatus\tgrade\t"),
}


def is_holdstill_output(path: Path) -> bool:
    """Return whether `path` is an image, page, sidecar or table that holdstill wrote."""
    try:
        if path.is_file() and (markers := _TEXT_MARKERS.get(path.suffix.lower())):
            content = path.read_bytes()
            return any(marker in content for marker in markers)
        return read_scan(path, force=True).mark is not None
    except HoldstillError, OSError:
        return False

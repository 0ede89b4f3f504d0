"""The pictures for a group page. They are stored only in reports, never in the manifest."""

import re
from dataclasses import replace
from itertools import takewhile
from pathlib import Path

from holdstill.errors import HoldstillError
from holdstill.io import read_scan
from holdstill.workflows.tasks import Result

_THUMBNAIL_TAG = re.compile(rb'<meta name="thumbnail" content="(data:image/\w+;base64,[\w+/=]+)">')


def attach_thumbnail(result: Result) -> Result:
    """Return `result` with the thumbnail in its report, or else with one made from its input."""
    if not result.succeeded:
        return result
    report = result.task.outputs.report
    stored = _read_thumbnail(report) if report and report.is_file() else None
    return replace(result, thumbnail=stored or _render_thumbnail(result))


def _read_thumbnail(report: Path) -> str | None:
    with report.open("rb") as lines:
        head = takewhile(lambda line: not line.startswith(b"<style>"), lines)
        matches = filter(None, map(_THUMBNAIL_TAG.match, head))
        return next((match[1].decode() for match in matches), None)


def _render_thumbnail(result: Result) -> str | None:
    """Return None if the input is no longer the readable scan that `result` describes."""
    from holdstill.report.thumbnails import thumbnail  # It loads torch.

    worst_record = max(result.records, key=lambda record: record["estimated_error"] or 0.0)
    try:
        volume = read_scan(result.task.scan, force=True).volumes[worst_record["volume"]]
    except HoldstillError, IndexError:
        return None
    return thumbnail(volume.finite_voxels(), volume.spacing)

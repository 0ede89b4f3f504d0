"""Many scans on one page and in one table, the most moved first."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from urllib.parse import quote

from holdstill.io.paths import make_relative_path
from holdstill.report.html import render
from holdstill.report.tables import format_table

ASSESSED_COLUMNS = ("volume", "status", "grade", "estimated_error", "phase_axis")
CORRECTED_COLUMNS = ("grade_after", "estimated_error_after")


@dataclass(frozen=True)
class Member:
    """One scan of a group."""

    name: str
    records: Sequence[Mapping[str, Any]]
    """One for each volume, or one that says why the scan failed or was skipped."""
    thumbnail: str | None = None
    report: Path | None = None
    labels: Mapping[str, str] = field(default_factory=dict)
    """Further columns for the table, such as a participant's label."""

    @property
    def worst(self) -> Mapping[str, Any]:
        return max(self.records, key=_severity)


def group_table(members: Sequence[Member]) -> str:
    """One row for each volume."""
    rows = [
        {**record, **member.labels, "scan": member.name}
        for member in _ranked(members)
        for record in member.records
    ]
    labels = dict.fromkeys(label for member in members for label in member.labels)
    after = CORRECTED_COLUMNS if any("grade_after" in row for row in rows) else ()
    return format_table([*labels, "scan", *ASSESSED_COLUMNS, *after, "summary"], rows)


def group_page(title: str, members: Sequence[Member], directory: Path) -> str:
    """Return the page to be stored in `directory`.

    Its links are relative, so that it contains no local path and the outputs can be moved. A
    report on another Windows drive has no relative path, and is not linked.
    """
    links = {one.report: make_relative_path(one.report, directory) for one in members if one.report}
    ranked = _ranked(
        [one if one.report and links[one.report] else replace(one, report=None) for one in members]
    )
    problems = [member for member in ranked if member.worst["status"] in ("failed", "skipped")]
    done = [member for member in ranked if member.worst["status"] not in ("failed", "skipped")]
    return render(
        "group.html",
        title=title,
        members=done,
        problems=sorted(problems, key=lambda member: member.worst["status"]),
        counts=Counter(member.worst["grade"] for member in done),
        failed=sum(member.worst["status"] == "failed" for member in problems),
        corrected=any("grade_after" in member.worst for member in done),
        link=lambda report: quote(os.fsencode(links[report] or "")),
    )


def _severity(record: Mapping[str, Any]) -> tuple[int, float]:
    return record["grade"] or 0, record["estimated_error"] or 0.0


def _ranked(members: Sequence[Member]) -> list[Member]:
    by_name = sorted(members, key=lambda member: member.name)
    return sorted(by_name, key=lambda member: _severity(member.worst), reverse=True)

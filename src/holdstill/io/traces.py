"""Motion traces as tables: one pose a row, in millimetres and degrees."""

import csv
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from holdstill.errors import HoldstillError
from holdstill.io.reading import blaming
from holdstill.io.sidecars import read_text
from holdstill.results import AXES, Axis, Motion

POSE_COLUMNS = (
    *("shift_lr_mm", "shift_ap_mm", "shift_si_mm"),
    *("turn_lr_deg", "turn_ap_deg", "turn_si_deg"),
)
_SPREADSHEET_ERROR = re.compile(r"#(?![\d.,+\-\N{MINUS SIGN}])\S*[!?]|#N/A")
"""Such as #DIV/0!, #NAME? and, in other languages, #WERT!."""
_POSSIBLE_SPREADSHEET_ERROR = re.compile(r"#{3,}|#[^\W\d]\S*")
"""Such as #NV, #GETTING_DATA, and the ##### of a column that is too narrow."""


@dataclass(frozen=True)
class Trace:
    poses: NDArray[np.float64]
    """(rows, 6), in the order of `POSE_COLUMNS`."""
    by_line: bool = False
    """Whether the rows are lines of k-space, lowest first, and not evenly spaced times."""
    phase_axis: Axis | None = None
    deform: bool | None = None


def format_motion(motions: Mapping[int, Sequence[Motion]]) -> str:
    """The motions of each numbered volume, as TSV that `read_trace` gives back exactly."""
    listed = [(volume, motion) for volume, packs in motions.items() for motion in packs]
    packs = ["first_slice", "slice_step"] * any(motion.slices for _, motion in listed)
    deform = any(motion.deform for _, motion in listed)
    rows = [["volume", "phase_axis", "line", *POSE_COLUMNS, *["deform"] * deform, *packs]]
    for volume, motion in listed:
        slices = motion.slices or range(0)
        ending = [
            *[str(int(motion.deform))] * deform,
            *[str(slices.start), str(slices.step)][: len(packs)],
        ]
        for line, pose in enumerate(motion.poses, -(len(motion.poses) // 2)):
            numbers = [np.format_float_positional(value + 0, trim="-") for value in pose]
            rows.append([str(volume), motion.phase_axis, str(line), *numbers, *ending])
    return "".join("\t".join(row) + "\n" for row in rows)


def read_trace(path: Path) -> Trace:
    """Read a table with the six `POSE_COLUMNS`, however a spreadsheet saved it."""
    with blaming(path):
        rows = _rows(read_text(path))
        poses = np.array([[row.number(column) for column in POSE_COLUMNS] for row in rows])
        for column, parts in (("volume", "volumes"), ("first_slice", "packs of slices")):
            if len({row.cells.get(column) for row in rows}) > 1:
                raise HoldstillError(f"holds the motion of several {parts}; keep the rows of one")
        first = rows[0]
        axis = first.cells.get("phase_axis", "").upper() or None
        if axis is not None and axis not in AXES:
            raise HoldstillError(f"line {first.line}: phase_axis is {axis!r}, not LR, AP or SI")
        if "line" in first.cells:
            lines = np.array([row.number("line") for row in rows])
            if not np.array_equal(np.sort(lines), np.arange(len(rows)) - len(rows) // 2):
                raise HoldstillError("the column 'line' must hold each line around 0 exactly once")
            poses = poses[np.argsort(lines)]
        deform = bool(first.number("deform")) if "deform" in first.cells else None
    return Trace(poses, "line" in first.cells, axis, deform)


@dataclass(frozen=True)
class _Row:
    line: int
    cells: dict[str, str]

    def number(self, column: str) -> float:
        text = self.cells.get(column, "")
        try:
            # No pose reaches a thousand, so a comma can only be a decimal one.
            value = float(text.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
        except ValueError:
            value = math.nan
        if not math.isfinite(value):
            raise HoldstillError(f"line {self.line}: {column} is {text!r}, not a number")
        return value


def _rows(text: str) -> list[_Row]:
    """What follows the header, which is the first line that names all six columns."""
    lines = text.splitlines()
    for start, line in enumerate(lines):
        for delimiter in "\t;, ":
            (header,) = csv.reader([line.lstrip("# ")], delimiter=delimiter, skipinitialspace=True)
            columns = ["_".join(name.lower().split()) for name in header]
            if set(POSE_COLUMNS) <= set(columns):
                return _body(lines, start + 1, delimiter, columns)
    raise HoldstillError(f"needs a header row with the columns {', '.join(POSE_COLUMNS)}")


def _body(lines: list[str], start: int, delimiter: str, columns: list[str]) -> list[_Row]:
    if repeated := [name for name in POSE_COLUMNS if columns.count(name) > 1]:
        raise HoldstillError(f"has two columns called {repeated[0]}")
    rows = []
    reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True)
    for raw in reader:
        cells, line = [cell.strip() for cell in raw], start + reader.line_num
        if not any(cells) or _is_comment(cells):
            continue
        if any(cells[len(columns) :]):
            raise HoldstillError(f"line {line} has more cells than the header")
        rows.append(_Row(line, dict(zip(columns, cells, strict=False))))
    if not rows:
        raise HoldstillError("has no rows under its header")
    return rows


def _is_comment(cells: list[str]) -> bool:
    """Return whether a row is a comment, as opposed to data that starts with an error value."""
    first, *others = cells
    if not first.startswith("#"):
        return False
    if first != first.upper():
        return True
    is_complete_row = sum(map(bool, others)) >= len(POSE_COLUMNS) - 1
    has_values = is_complete_row and any(re.match(r"[#\d]|[-+.]\d", cell) for cell in others)
    is_possible_error = has_values and _POSSIBLE_SPREADSHEET_ERROR.fullmatch(first)
    return not (is_possible_error or _SPREADSHEET_ERROR.fullmatch(first))

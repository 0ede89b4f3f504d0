"""What assessing and correcting one volume found. Plain data: importing this loads no torch."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

Axis = Literal["LR", "AP", "SI"]
AXES: tuple[Axis, Axis, Axis] = ("LR", "AP", "SI")
"""The array axes of a volume that is stored nearest to RAS."""

Spacing = tuple[float, float, float]
"""Voxel size along each array axis, in millimetres."""

GRADE_THRESHOLDS = (2.0, 5.0, 10.0, 20.0)
"""The percentage errors at which grades 2, 3, 4 and 5 begin."""
GRADE_NAMES = {1: "still", 2: "slight", 3: "moderate", 4: "marked", 5: "severe"}


@dataclass(frozen=True)
class Assessment:
    """How much motion one volume shows, and in which lines of k-space."""

    grade: int
    """1 (still) to 5 (severe)."""
    phase_axis: Axis
    """The slow phase-encoding axis. In a still scan the image gives no evidence for it."""
    estimated_error: float
    """The percentage error that the motion is expected to have caused."""
    damage: NDArray[np.float32]
    """From 0 to 1 for each pair of lines +k and -k, with k = 0, 1, ... from the centre."""


@dataclass(frozen=True)
class Motion:
    """The pose in which each phase-encoding line was read."""

    phase_axis: Axis
    poses: NDArray[np.float32]
    """(lines, 6); row i is line i - lines // 2.

    A shift in millimetres, then a rotation vector in degrees about the centre voxel, both along
    the volume's LR, AP and SI axes, relative to the pose at the centre of k-space.
    """
    slices: range | None = None
    """The pack of slices in a 2D stack that moved so, counted from the left, back or bottom."""
    deform: bool = False
    """Whether the poses are those of a breathing trunk's front, whose back lies still."""


@dataclass(frozen=True)
class Decision:
    """One proposed change, and whether it passed verification."""

    stage: str
    """What proposed it: "inversion", "cleaning" or a baseline model's name."""
    lines: tuple[int, int]
    """The first and last k of the band that it would change."""
    accepted: bool
    reason: str


@dataclass(frozen=True)
class Outcome:
    """Everything about one volume's correction but its voxels."""

    before: Assessment | None
    """None where the volume is too small to judge."""
    after: Assessment | None
    changed: bool
    summary: str
    """One sentence: what was done, or why nothing was."""
    motion: Motion | None = None
    """The motion that was undone, if any."""
    decisions: tuple[Decision, ...] = ()
    other_packs: tuple[Motion, ...] = ()
    """In a 2D stack `motion` is that of the pack of slices that moved most. These are the rest."""

    @property
    def motions(self) -> tuple[Motion, ...]:
        return (self.motion, *self.other_packs) if self.motion else ()

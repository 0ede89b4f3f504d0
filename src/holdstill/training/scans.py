"""Reading training scans, and telling whose they are."""

import hashlib
import math
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Protocol

import torch
from torch import Tensor

from holdstill.correction.grid import BODY_LEVEL
from holdstill.errors import HoldstillError
from holdstill.io import ScanFiles, find_scans, names, read_scan
from holdstill.io.dicom.files import read_first_header, tolerant
from holdstill.physics.frame import slice_axis, tissue_level
from holdstill.results import Axis, Spacing
from holdstill.scan import Volume

Note = Callable[[str], None]
"""Told one line for the user."""

HELD_OUT_SHARE = 0.1
FEWEST_SLICES, FEWEST_LINES = 4, 32
MAX_BRAIN_LITRES, MIN_BRAIN_VOXELS = 2.0, 100
MIN_TORSO_WIDTH_MM = 220

_BIDS_SUBJECT = re.compile(r"(?<![a-z0-9])sub-[a-z0-9]+", re.IGNORECASE)
_CONTRAST = re.compile(
    r"(?<![a-z0-9])(t[12](w|c|ce|gd|star)?|pdw?|flair|mprage|water|fat|(in|out)_?phase)(?![a-z0-9])",
    re.IGNORECASE,
)


class SubjectData(Protocol):
    @property
    def subject(self) -> str: ...


@dataclass(frozen=True, eq=False)
class TrainingScan:
    subject: str
    voxels: Tensor
    """(LR, AP, SI) in half precision on the CPU. Bright tissue is 1."""
    spacing: Spacing
    phase_axes: tuple[Axis, ...]
    """Those that the header allows, the likeliest first."""

    @property
    def is_thick(self) -> bool:
        return slice_axis(self.spacing) is not None

    @cached_property
    def is_stripped(self) -> bool:
        """Whether this is a whole 3D scan that contains no more tissue than a brain."""
        voxel_count = 8 * int((self.voxels[::2, ::2, ::2] > BODY_LEVEL / 2).sum())
        is_whole = not self.is_thick and min(self.voxels.shape) >= MIN_BRAIN_VOXELS
        return is_whole and voxel_count * math.prod(self.spacing) / 1e6 < MAX_BRAIN_LITRES

    @cached_property
    def is_torso(self) -> bool:
        profile = (self.voxels[:, ::4, ::4] > BODY_LEVEL).sum((1, 2))
        return int((profile > 0.1 * profile.max()).sum()) * self.spacing[0] >= MIN_TORSO_WIDTH_MM

    def axis_nearest(self, wanted: Axis) -> Axis:
        """`wanted`, unless it runs across thick slices, where there is no phase encoding."""
        if wanted != slice_axis(self.spacing):
            return wanted
        return "LR" if wanted == "AP" else "AP"


def read_folder(folder: Path, note: Note) -> list[TrainingScan]:
    """Every usable volume at or below `folder`. Each scan that is passed over gets a note."""
    scans: list[TrainingScan] = []
    for files in find_scans(folder):
        try:
            scans += _read(files, folder)
        except HoldstillError as error:
            note(f"Skipped {error}")
    if not scans:
        raise HoldstillError(f"{folder}: holds no MR scan that can be trained on")
    return scans


def subject_of(files: ScanFiles, folder: Path) -> str:
    """A BIDS label, else DICOM's patient ID, else the path without the name of the contrast."""
    place = files.location.relative_to(folder)
    if label := _BIDS_SUBJECT.search(place.as_posix()):
        return label[0]
    if files.format == names.DICOM:
        with tolerant():
            if patient := read_first_header(files).get("PatientID"):
                return str(patient)
    return _CONTRAST.sub("", names.stem_of(place.as_posix())).strip("_-./ ")


def subjects(scans: Sequence[SubjectData], seed: int) -> list[str]:
    """Everyone, shuffled in a way that adding a person to the folder does not disturb."""
    return sorted(
        {scan.subject for scan in scans},
        key=lambda subject: hashlib.sha256(ascii((seed, subject)).encode()).digest(),
    )


def hold_out[SubjectDataT: SubjectData](
    scans: Sequence[SubjectDataT], seed: int, folder: Path
) -> tuple[list[SubjectDataT], list[SubjectDataT]]:
    """Scans to train on, and those of other people to validate on."""
    people = subjects(scans, seed)
    if len(people) < 2:
        raise HoldstillError(
            f"{folder}: training needs scans of at least two people, as one is held out; "
            f"found {len(people)}"
        )
    unseen = people[: max(1, round(HELD_OUT_SHARE * len(people)))]
    return (
        [scan for scan in scans if scan.subject not in unseen],
        [scan for scan in scans if scan.subject in unseen],
    )


def convert_volume(volume: Volume, subject: str, scan_name: str) -> TrainingScan:
    """Normalise `volume`. `scan_name` identifies it in errors."""
    voxels = torch.from_numpy(volume.finite_voxels()).clamp_(min=0)
    slice_count, line_count, _ = sorted(voxels.shape)
    if slice_count < FEWEST_SLICES or line_count < FEWEST_LINES:
        raise HoldstillError(f"{scan_name}: too small to train on")
    if voxels.max() == voxels.min():
        raise HoldstillError(f"{scan_name}: holds no signal")
    scaled = (voxels / tissue_level(voxels)).clamp_(max=8).half()
    return TrainingScan(subject, scaled, volume.spacing, volume.phase_axes)


def _read(files: ScanFiles, folder: Path) -> Iterator[TrainingScan]:
    scan = read_scan(files)
    subject = subject_of(files, folder)
    for volume in scan.volumes:
        if not volume.unsuitable:
            yield convert_volume(volume, subject, scan.name)

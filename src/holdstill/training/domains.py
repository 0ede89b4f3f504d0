"""Sorting scans into DR-CycleGAN's two domains, with nobody in both."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import torch

from holdstill.correction.pipeline import assess
from holdstill.errors import HoldstillError
from holdstill.networks.folder import load_model
from holdstill.results import Assessment, Axis
from holdstill.training.options import Options
from holdstill.training.scans import Note, TrainingScan, read_folder, subjects

CLEAN_GRADE, CORRUPTED_GRADE = 1, 3
"""A scan between the two is too doubtful to be an example of either."""


def read_domains(
    options: Options, device: torch.device, note: Note
) -> tuple[list[TrainingScan], list[TrainingScan]]:
    """The clean and the corrupted scans, each with its one phase axis."""
    assert options.clean is not None
    scans = read_folder(options.corrupted or options.clean, note)
    if options.phase_axis:
        scans = [_along(scan, options.phase_axis) for scan in scans]
    if options.corrupted is None:
        clean, corrupted = _sort_by_grade(scans, _assess_all(scans, device))
        note(
            f"By their grades {len(clean)} scans are clean and {len(corrupted)} corrupted; "
            f"{len(scans) - len(clean) - len(corrupted)} are left out."
        )
        if not clean or not corrupted:
            raise HoldstillError(
                f"{options.clean}: a mixed folder needs scans of grade {CLEAN_GRADE} and scans of "
                f"grade {CORRUPTED_GRADE} or more; or name the moved ones with --corrupted"
            )
    else:
        clean, corrupted = read_folder(options.clean, note), scans
        if not options.phase_axis:
            corrupted = [
                _along(scan, found.phase_axis if found else scan.phase_axes[0])
                for scan, found in zip(scans, _assess_all(scans, device), strict=True)
            ]
    # A clean scan shows no phase axis. It is laid out like the corrupted ones, or the
    # discriminators could tell the domains apart by the way the anatomy lies.
    ((usual, _),) = Counter(scan.phase_axes[0] for scan in corrupted).most_common(1)
    clean, corrupted = _separate([_along(scan, usual) for scan in clean], corrupted, options, note)
    return clean, corrupted


def _along(scan: TrainingScan, axis: Axis) -> TrainingScan:
    return replace(scan, phase_axes=(scan.axis_nearest(axis),))


def _assess_all(scans: Sequence[TrainingScan], device: torch.device) -> list[Assessment | None]:
    model = load_model("default", device)
    return [
        assess(scan.voxels.to(device).float(), scan.spacing, model, axes=scan.phase_axes)
        for scan in scans
    ]


def _sort_by_grade(
    scans: Sequence[TrainingScan], assessments: Sequence[Assessment | None]
) -> tuple[list[TrainingScan], list[TrainingScan]]:
    graded = [(scan, found) for scan, found in zip(scans, assessments, strict=True) if found]
    return (
        [scan for scan, found in graded if found.grade <= CLEAN_GRADE],
        [
            _along(scan, found.phase_axis)
            for scan, found in graded
            if found.grade >= CORRUPTED_GRADE
        ],
    )


def _separate(
    clean: list[TrainingScan], corrupted: list[TrainingScan], options: Options, note: Note
) -> tuple[list[TrainingScan], list[TrainingScan]]:
    """Each person who is in both domains stays in the one that has fewer people."""
    in_clean, in_corrupted = ({scan.subject for scan in scans} for scans in (clean, corrupted))
    shared = [person for person in subjects(clean, options.seed) if person in in_corrupted]
    in_clean, in_corrupted = in_clean - set(shared), in_corrupted - set(shared)
    for person in shared:
        (in_corrupted if len(in_corrupted) < max(1, len(in_clean)) else in_clean).add(person)
    if shared:
        note(f"{len(shared)} people have scans in both domains; each is used in only one.")
    return (
        [scan for scan in clean if scan.subject in in_clean],
        [scan for scan in corrupted if scan.subject in in_corrupted],
    )

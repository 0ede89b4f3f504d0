"""Reading real pairs: a scan with motion and a motion-free rescan of the same subject."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from holdstill.correction.pipeline import assess
from holdstill.errors import HoldstillError
from holdstill.io import ScanFiles, find_scans, names, read_scan
from holdstill.metrics.filters import gaussian_blur
from holdstill.metrics.registration import register
from holdstill.networks.folder import load_model
from holdstill.physics.frame import tissue_level
from holdstill.results import AXES, Assessment, Axis, Spacing
from holdstill.scan import Volume
from holdstill.training.scans import Note, TrainingScan, convert_volume, subject_of

GAIN_FIELD_SIGMA_MM = 9.0
"""The rescan is matched to the moved scan's brightness at this scale."""
MIN_DETAIL_CORRELATION = 0.4
"""Between the band-passed images of a registered pair."""
MIN_ARTEFACT_FRACTION = 0.5

_ROLE_SUFFIX = re.compile(r"(?P<name>.+)_(?P<role>moved|rescan|still)")
_RUN_ENTITY = re.compile(r"_run-?\d+")
_BIDS_NAME = re.compile(r"(?P<subject>sub-[a-zA-Z0-9]+)(?P<entities>.*)_(?P<suffix>[a-zA-Z0-9]+)")
_BIDS_CONTRAST_ENTITY = re.compile(r"_(?:ce|echo|flip|inv|mt|part|rec)-[a-zA-Z0-9]+")


@dataclass(frozen=True, eq=False)
class TrainingPair:
    subject: str
    images: Tensor
    """Shape (3, LR, AP, SI), in half precision on the CPU: the moved scan with bright tissue at 1,
    the registered rescan, and 1 where the rescan has data."""
    spacing: Spacing
    phase_axis: Axis
    error_percent: float
    """The difference between the scans that their noise does not explain."""
    still: TrainingScan
    """The rescan on its own grid. Interpolation would mark the registered one as motion-free."""


@dataclass(frozen=True)
class _PairFiles:
    subject: str
    moved: ScanFiles
    rescan: ScanFiles
    unregistered_rescan: ScanFiles | None = None
    """If present, `rescan` is already registered."""


def read_pairs(
    directory: Path, phase_axis: Axis | None, device: torch.device, note: Note
) -> list[TrainingPair]:
    """Read and register all pairs below `directory`. Each pair that fails is named and skipped.

    Args:
        phase_axis: Of all moved scans. If None, the header or the assessment decides for each.
    """
    scans = list(find_scans(directory))
    pairs = []
    for files in (
        *_match_named_pairs(scans, directory, note),
        *_match_bids_runs(scans, device, note),
    ):
        try:
            pairs.append(_read_pair(files, phase_axis, device))
        except HoldstillError as error:
            note(f"Skipped the pair of {files.moved.location}: {error}")
    if not pairs:
        raise HoldstillError(
            f"{directory}: contains no usable pair; expected NAME_moved with NAME_rescan, or BIDS "
            "runs of one subject with and without motion"
        )
    return pairs


def _match_named_pairs(scans: list[ScanFiles], directory: Path, note: Note) -> Iterator[_PairFiles]:
    by_role = {
        (match["name"], match["role"]): files
        for files in scans
        if (match := _ROLE_SUFFIX.fullmatch(names.stem_of(files.location.as_posix())))
    }
    for (name, role), files in by_role.items():
        if role != "moved":
            continue
        if (name, "rescan") not in by_role:
            note(f"Skipped {files.location}: found no {Path(name).name}_rescan beside it")
            continue
        subject = _RUN_ENTITY.sub("", subject_of(files, directory)).removesuffix("_moved")
        still = by_role.get((name, "still")) or by_role.get((_RUN_ENTITY.sub("", name), "still"))
        yield _PairFiles(subject, files, by_role[name, "rescan"], still)


def _match_bids_runs(
    scans: list[ScanFiles], device: torch.device, note: Note
) -> Iterator[_PairFiles]:
    """Pair each run with motion with the subject's motion-free run of the same contrast."""
    groups: dict[tuple[str, ...], list[ScanFiles]] = {}
    for files in scans:
        stem = names.stem_of(files.location.name)
        if (match := _BIDS_NAME.fullmatch(stem)) and not _ROLE_SUFFIX.fullmatch(stem):
            contrast = _BIDS_CONTRAST_ENTITY.findall(match["entities"])
            groups.setdefault((match["subject"], match["suffix"], *contrast), []).append(files)
    for (subject, suffix, *_), runs in groups.items():
        if len(runs) < 2:
            continue
        try:
            errors = {run: _assess_volume(_read_volume(run), device) for run in runs}
        except HoldstillError as error:
            note(f"Skipped the {suffix} runs of {subject}: {error}")
            continue
        rescan = min(runs, key=lambda run: errors[run].estimated_error)
        moved_runs = [run for run in runs if errors[run].grade > errors[rescan].grade == 1]
        if not moved_runs:
            grades = ", ".join(str(errors[run].grade) for run in runs)
            note(
                f"Skipped the {suffix} runs of {subject}: expected grade 1 and a higher grade, "
                f"got {grades}"
            )
        yield from (_PairFiles(subject, run, rescan) for run in moved_runs)


def _read_volume(files: ScanFiles) -> Volume:
    """Return the first suitable volume of a scan."""
    scan = read_scan(files)
    for volume in scan.volumes:
        if not volume.unsuitable:
            return volume
    raise HoldstillError(f"{scan.name}: {scan.volumes[0].unsuitable}")


def _assess_volume(volume: Volume, device: torch.device) -> Assessment:
    voxels = torch.from_numpy(volume.finite_voxels()).to(device)
    assessment = assess(
        voxels, volume.spacing, load_model("default", device), axes=volume.phase_axes
    )
    if assessment is None:
        raise HoldstillError("a scan is too small or too empty to assess")
    return assessment


def _read_pair(files: _PairFiles, phase_axis: Axis | None, device: torch.device) -> TrainingPair:
    moved_volume, rescan_volume = _read_volume(files.moved), _read_volume(files.rescan)
    moved_scan = convert_volume(moved_volume, files.subject, str(files.moved.location))
    still_files = files.unregistered_rescan or files.rescan
    still = convert_volume(_read_volume(still_files), files.subject, str(still_files.location))
    moved = moved_scan.voxels.to(device).float()
    rescan = torch.from_numpy(rescan_volume.finite_voxels()).to(device)
    if not (files.unregistered_rescan and rescan_volume.shares_grid_with(moved_volume)):
        registration = register(rescan, rescan_volume.ras_affine, moved, moved_volume.ras_affine)
        rescan = registration.volume.nan_to_num().clamp(min=0)
    spacing = moved_volume.spacing
    is_valid = gaussian_blur(((moved > 0) & (rescan > 0)).float(), [0.7] * 3) > 0.95
    rescan = _match_brightness(rescan / tissue_level(rescan), moved, is_valid, spacing)
    is_tissue = is_valid & (rescan > 0.15)
    _check_alignment(moved, rescan, is_tissue, spacing)
    if phase_axis is None:
        (phase_axis, *others) = moved_volume.phase_axes
        phase_axis = _assess_volume(moved_volume, device).phase_axis if others else phase_axis
    images = torch.stack([moved, torch.where(is_valid, rescan, moved), is_valid]).half().cpu()
    error = _estimate_motion_error(moved, rescan, is_tissue, AXES.index(phase_axis))
    return TrainingPair(files.subject, images, spacing, phase_axis, error, still)


def _match_brightness(rescan: Tensor, moved: Tensor, is_valid: Tensor, spacing: Spacing) -> Tensor:
    sigmas = [GAIN_FIELD_SIGMA_MM / size for size in spacing]
    moved_mean, rescan_mean = gaussian_blur(torch.stack([moved, rescan]) * is_valid, sigmas)
    matched: Tensor = rescan * (moved_mean + 0.003) / (rescan_mean + 0.003)
    return matched


def _check_alignment(moved: Tensor, rescan: Tensor, is_tissue: Tensor, spacing: Spacing) -> None:
    sigmas = [1.5 * min(spacing) / size for size in spacing]
    smooth = gaussian_blur(torch.stack([moved, rescan]), sigmas)
    detail = (smooth - gaussian_blur(smooth, [2 * sigma for sigma in sigmas]))[:, is_tissue]
    correlation = float(torch.cosine_similarity(detail[0], detail[1], 0))
    if not correlation >= MIN_DETAIL_CORRELATION:
        raise HoldstillError(
            f"the rescan does not register: the correlation of detail is {correlation:.2f}, "
            f"expected at least {MIN_DETAIL_CORRELATION}"
        )


def _estimate_motion_error(moved: Tensor, rescan: Tensor, is_tissue: Tensor, axis: int) -> float:
    """Return the percentage error, less twice the noise variance of the rescan."""
    curvature = rescan.roll(1, axis) + rescan.roll(-1, axis) - 2 * rescan
    noise_variance = (1.4826 * curvature[is_tissue].abs().median()) ** 2 / 6
    variance = (moved - rescan)[is_tissue].square().mean()
    motion_variance = (variance - 2 * noise_variance).clamp(min=MIN_ARTEFACT_FRACTION**2 * variance)
    return 100 * float((motion_variance / rescan[is_tissue].square().mean()).sqrt())

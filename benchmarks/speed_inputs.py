"""The scans that are timed: one still 1 mm head, moved, at every size that users bring."""

from collections.abc import Sequence
from pathlib import Path

import nibabel
import numpy as np
import torch
from pydicom import Dataset, uid
from torch import Tensor

from holdstill.correction.grid import resize, respaced
from holdstill.io import read_scan
from holdstill.physics.frame import tissue_level
from holdstill.physics.simulation import simulate
from holdstill.results import Spacing

STILL, HEAD, SERIES = "still 1 mm head", "1 mm head", "200 DICOM files"
FINE = "0.5 mm head"
FILES = {
    "64 cubed": "small.nii.gz",
    STILL: "still.nii.gz",
    HEAD: "head.nii.gz",
    FINE: "fine.nii.gz",
    "512 x 512 x 30": "stack.nii.gz",
    SERIES: "series",
}
POSES = (1.5, -2.0, 1.0, 2.5, -1.0, 1.5), (-1.0, 2.5, -2.0, -1.5, 2.0, 1.0)
NOISE = 0.01


def two_jumps(lines: int) -> np.ndarray:
    trace = np.zeros((lines, 6))
    trace[lines * 5 // 8 :], trace[: lines // 4] = POSES
    return trace


def make_inputs(head: Path, folder: Path) -> None:
    """Write each of `FILES`."""
    torch.manual_seed(0)
    volume = read_scan(head).volumes[0]
    still = torch.from_numpy(volume.finite_voxels())
    still *= 1000 / tissue_level(still)

    def regridded(voxels: Tensor, shape: Sequence[int]) -> tuple[Tensor, Spacing]:
        return resize(voxels, shape), respaced(volume.spacing, still.shape, shape)

    def moved(voxels: Tensor, spacing: Spacing) -> tuple[Tensor, Spacing]:
        trace = two_jumps(voxels.shape[1])
        return simulate(voxels, spacing, motion=trace, phase_axis="AP").moved, spacing

    jumped, _ = moved(still, volume.spacing)
    stack, spacing = regridded(still, (512, 512, 30))
    shots = np.zeros((16, 6))
    shots[5:7] = 2.0, -1.5, 0, 0, 0, 2.0
    stack = simulate(stack, spacing, motion=shots, phase_axis="AP", order="multishot").moved
    scans = (
        moved(*regridded(still, (64, 64, 64))),
        (still, volume.spacing),
        (jumped, volume.spacing),
        regridded(jumped, [2 * round(size * 10 ** (1 / 3) / 2) for size in still.shape]),
        (stack, spacing),
        regridded(jumped, (*still.shape[:2], 200)),
    )
    for name, (voxels, spacing) in zip(FILES.values(), scans, strict=True):
        # Without noise of its own, a finer grid would be seen through as mere zero filling.
        stored = voxels.add(torch.randn_like(voxels), alpha=1000 * NOISE).abs().short().numpy()
        if name == FILES[SERIES]:
            _save_series(stored, spacing, folder / name)
        else:
            nibabel.save(nibabel.Nifti1Image(stored, np.diag([*spacing, 1])), folder / name)


def _save_series(voxels: np.ndarray, spacing: Spacing, folder: Path) -> None:
    folder.mkdir()
    image = Dataset()
    image.SOPClassUID, image.Modality, image.MRAcquisitionType = uid.MRImageStorage, "MR", "3D"
    image.ImageType, image.Manufacturer = ["ORIGINAL", "PRIMARY", "M"], "holdstill"
    image.StudyInstanceUID, image.SeriesInstanceUID = uid.generate_uid(), uid.generate_uid()
    image.ImageOrientationPatient = [-1, 0, 0, 0, -1, 0]
    image.PixelSpacing = [round(spacing[1], 4), round(spacing[0], 4)]
    for index in range(voxels.shape[2]):
        image.InstanceNumber = index + 1
        image.ImagePositionPatient = [0, 0, round(index * spacing[2], 4)]
        image.set_pixel_data(voxels[..., index].T.copy(), "MONOCHROME2", 16)
        image.save_as(folder / f"{index:03d}.dcm", enforce_file_format=True)

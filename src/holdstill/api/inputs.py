"""Whatever a caller gives, as a `Scan`; and the result in the same kind again."""

from collections.abc import Iterable, Iterator, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
import torch
from nibabel.spatialimages import SpatialImage
from numpy.typing import NDArray
from torch import Tensor

from holdstill.errors import HoldstillError, UnsuitableScanError
from holdstill.io import arrays, find_scans, limits, nifti, phase_axes, read_scan
from holdstill.io.label_maps import is_label_map
from holdstill.io.reading import blaming
from holdstill.io.suitability import create_refusal
from holdstill.results import AXES, Axis
from holdstill.scan import Scan, Volume

type FileLike = str | PathLike[str] | Scan
type ScanLike = FileLike | SpatialImage | NDArray[Any] | Tensor
type VoxelSize = float | Sequence[float] | None


def open_scan(given: ScanLike, voxel_size: VoxelSize, *, force: bool) -> Scan:
    if isinstance(given, np.ndarray | Tensor):
        return _from_array(given, voxel_size)
    if voxel_size is not None:
        raise HoldstillError("voxel_size is only for arrays and tensors; a header has its own")
    if isinstance(given, Scan):
        return given
    if isinstance(given, SpatialImage):
        return _from_image(given)
    return read_scan(given, force=force)


def list_input_files(inputs: Iterable[ScanLike]) -> list[Path]:
    """Return the files that hold `inputs`, without reading their voxels."""
    files: list[Path] = []
    for given in inputs:
        path = given.get_filename() if isinstance(given, SpatialImage) else given
        if isinstance(given, Scan):
            files += given.files
        elif isinstance(path, str | PathLike) and Path(path).exists():
            files += [file for scan in find_scans(Path(path)) for file in scan.files]
    return files


def like(given: ScanLike, scan: Scan) -> SpatialImage | NDArray[Any] | Tensor:
    """An array for an array, a tensor for a tensor, and a nibabel image for everything else."""
    if not isinstance(given, np.ndarray | Tensor | SpatialImage):
        return nifti.as_image(scan)
    stored = arrays.join_volumes([volume.stored for volume in scan.volumes], given.shape).copy("K")
    if isinstance(given, np.ndarray):
        return stored
    if isinstance(given, Tensor):
        return torch.from_numpy(stored).to(given.device, given.dtype)
    image = type(given)(stored, given.affine, given.header)
    if isinstance(image.header, nib.Nifti1Header):
        nifti.set_mark(image.header, scan)
    return image


def tensors(
    scan: Scan, device: torch.device, *, allow_label_maps: bool = True
) -> Iterator[tuple[Volume, Tensor | str]]:
    """Each volume with its finite RAS voxels, or with the sentence that says why it is left out.

    Raises at the end if every volume was left out.
    """
    faults = []
    for volume in scan.volumes:
        try:
            voxels = _magnitudes(volume)
            if not allow_label_maps and is_label_map(voxels):
                raise create_refusal("is a mask or a label map, not an anatomical scan")
        except HoldstillError as fault:
            faults.append(fault)
            yield volume, f"This volume {fault}; left unchanged."
        else:
            yield volume, torch.from_numpy(voxels).to(device)
    if len(faults) == len(scan.volumes):
        raise type(faults[0])(f"{scan.name}: {faults[0]}")


def candidate_axes(volume: Volume, phase_axis: Axis | None) -> tuple[Axis, ...]:
    if phase_axis is None:
        return volume.phase_axes
    if phase_axis not in AXES:
        raise HoldstillError(f"the phase axis is LR, AP or SI, not {phase_axis!r}")
    return (phase_axis,)


def _magnitudes(volume: Volume) -> NDArray[np.float32]:
    if volume.unsuitable:
        raise UnsuitableScanError(volume.unsuitable)
    voxels = volume.finite_voxels()
    lowest, highest = voxels.min(), voxels.max()
    if lowest == highest:
        raise HoldstillError(f"holds no image: every voxel is {lowest:g} or NaN")
    if lowest < 0:
        # Interpolation leaves a few values just under zero; CT, phase and z-scores go far under.
        dark, bright = np.percentile(voxels[::2, ::2, ::2], [5, 99.5])
        if dark < -0.1 * bright:
            raise UnsuitableScanError("has strongly negative values, so is no magnitude MR image")
    return voxels


def _from_array(given: NDArray[Any] | Tensor, voxel_size: VoxelSize) -> Scan:
    sizes = np.array(np.nan if voxel_size is None else voxel_size, float)
    if sizes.shape not in ((), (3,)) or not (sizes > 0).all():
        raise HoldstillError("an array needs voxel_size: one or three positive millimetre values")
    if isinstance(given, Tensor):
        given = (given.float() if given.dtype == torch.bfloat16 else given).numpy(force=True)
    affine = np.diag([*np.broadcast_to(sizes, 3), 1.0])
    with blaming("the array"):
        limits.check_layout(given.shape, given.dtype)
        limits.check_affine(affine)
    return Scan("the array", arrays.split_volumes(Volume(np.asarray(given), affine)))


def _from_image(image: SpatialImage) -> Scan:
    name, header = image.get_filename() or "the image", image.header
    affine = np.array(header.get_best_affine() if image.affine is None else image.affine, float)
    with blaming(name):
        limits.check_layout(image.shape, image.get_data_dtype())
        limits.check_affine(affine)
        stored = np.asarray(image.dataobj)
    axes: tuple[Axis, ...] = AXES
    mark = None
    if isinstance(header, nib.Nifti1Header):
        affine[:3] *= nifti.millimetres_per_unit(header)
        axes = phase_axes.from_nifti(affine, header.get_dim_info(), {})
        mark = nifti.parse_mark(header)["mark"]
    files = (Path(name),) if image.get_filename() else ()
    volumes = arrays.split_volumes(Volume(stored, affine, phase_axes=axes))
    return Scan(name, volumes, files=files, mark=mark)

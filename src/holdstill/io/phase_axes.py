"""What a header rules out as the slow phase-encoding axis. The image decides among the rest."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from nibabel import orientations
from numpy.typing import NDArray

from holdstill.io.arrays import LPS_TO_RAS
from holdstill.io.image_types import split_tokens
from holdstill.results import AXES, Axis

DimInfo = tuple[int | None, int | None, int | None]
"""NIfTI's array axes of readout, phase encoding and slices."""


def from_dicom_facts(
    affine: NDArray[np.float64], orientation: Any, direction: Any, acquisition: Any
) -> tuple[Axis, ...]:
    """From ImageOrientationPatient, InPlanePhaseEncodingDirection and MRAcquisitionType."""
    row, column = np.asarray(orientation, float).reshape(2, 3) @ LPS_TO_RAS[:3, :3]
    axes = affine[:3, :3] / np.linalg.norm(affine[:3, :3], axis=0)
    along_row, along_column, across = (
        int(np.abs(vector @ axes).argmax()) for vector in (row, column, np.cross(row, column))
    )
    axis_by_direction = {"ROW": along_row, "COL": along_column, "COLUMN": along_column}
    phase = axis_by_direction.get("".join(split_tokens(direction)))
    return _candidates(affine, phase, across, two_dimensional=split_tokens(acquisition) == ["2D"])


def from_nifti(
    affine: NDArray[np.float64], dim_info: DimInfo, sidecar: Mapping[str, Any]
) -> tuple[Axis, ...]:
    acquisition = sidecar.get("MRAcquisitionType")
    orientation = sidecar.get("ImageOrientationPatientDICOM")
    direction = sidecar.get("InPlanePhaseEncodingDirectionDICOM")
    if orientation and direction:
        return from_dicom_facts(affine, orientation, direction, acquisition)

    _, phase, across = dim_info
    if split_tokens(acquisition) == ["2D"]:
        letter = sidecar.get("PhaseEncodingDirection") or sidecar.get("PhaseEncodingAxis") or ""
        phase = {"i": 0, "j": 1, "k": 2}.get(letter[:1], phase)
        return _candidates(affine, phase, across, two_dimensional=True)

    # dcm2niix turns 3D scans without updating dim_info. It is believed only where the voxels bear
    # it out: square in the plane that it names, and thicker across.
    if acquisition is None and across is not None:
        sizes = np.linalg.norm(affine[:3, :3], axis=0)
        first, second = np.delete(sizes, across)
        if np.isclose(first, second, rtol=0.01) and sizes[across] > 1.05 * first:
            return _candidates(affine, phase, across, two_dimensional=False)
    return AXES


def _candidates(
    affine: NDArray[np.float64], phase: int | None, across: int | None, *, two_dimensional: bool
) -> tuple[Axis, ...]:
    """`phase` and `across` are the array axes of in-plane phase encoding and of the slices."""
    name = [AXES[int(axis)] for axis, _ in orientations.io_orientation(affine)]
    if phase is not None and phase != across:
        if two_dimensional:
            return (name[phase],)
        if across is not None:
            return (name[phase], name[across])
    if two_dimensional and across is not None:
        return tuple(axis for axis in AXES if axis != name[across])
    return AXES

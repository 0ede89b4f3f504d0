"""Reading the instances of one series as a `Scan`."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset

from holdstill.errors import HoldstillError
from holdstill.io import limits, marks, phase_axes
from holdstill.io.dicom import geometry, stacks
from holdstill.io.dicom.derivation import DicomOrigin
from holdstill.io.dicom.files import tolerant
from holdstill.io.dicom.frames import Frame
from holdstill.io.dicom.instances import MR_IMAGE_CLASSES, Instance, drop_duplicates, load_instances
from holdstill.io.dicom.stored_values import StoredValues, interpret_pixels
from holdstill.io.scan_files import ScanFiles
from holdstill.io.suitability import create_refusal, get_refusal_reason
from holdstill.scan import Mark, Scan, Volume

__all__ = ["MR_IMAGE_CLASSES", "mark_of", "read"]


def read(files: ScanFiles, *, force: bool) -> Scan:
    with tolerant():
        instances = load_instances(files)
        mark_fields = _parse_mark(instances[0].dataset)
        frame_by_contrast = {frame.contrast: frame for frame in _list_frames(instances)}
        reasons = {
            contrast: get_refusal_reason(
                frame.get_attributes(), is_own_output=bool(mark_fields["mark"]), force=force
            )
            for contrast, frame in frame_by_contrast.items()
        }
        if all(reasons.values()):
            raise create_refusal(next(filter(None, reasons.values())))

        instances = drop_duplicates(instances)
        main_stacks, references = stacks.sort_frames(_list_frames(instances))
        layout = [(stack, reasons[stack[0].contrast]) for stack in main_stacks]
        layout += [([frame], "is a planning picture") for frame in references]
        limits.check_volume_count(len(layout))
        for stack, reason in layout:
            if not reason:
                dataset = stack[0].dataset
                limits.check_layout((dataset.Columns, dataset.Rows, len(stack)), np.dtype(int))
        affines = [geometry.compute_affine(stack) for stack, _ in layout]

        pixels_by_dataset = {id(instance.dataset): instance.pixels for instance in instances}
        volumes, unused_bits = [], []
        for (stack, reason), affine in zip(layout, affines, strict=True):
            stored = interpret_pixels(_stack_pixels(stack, pixels_by_dataset), stack)
            volumes.append(_create_volume(stack, stored, affine, reason))
            unused_bits.append(stored.unused_bits)
    datasets = [instance.dataset for instance in instances]
    origin = DicomOrigin(datasets, [stack for stack, _ in layout], unused_bits)
    return Scan(str(files.location), tuple(volumes), origin, **mark_fields)


def mark_of(dataset: Dataset) -> Mark | None:
    return _parse_mark(dataset)["mark"]


def _parse_mark(dataset: Dataset) -> marks.MarkFields:
    return marks.parse_mark(str(dataset.get("DerivationDescription")))


def _list_frames(instances: list[Instance]) -> list[Frame]:
    return [frame for instance in instances for frame in instance.frames]


def _stack_pixels(stack: list[Frame], pixels_by_dataset: dict[int, NDArray[Any]]) -> NDArray[Any]:
    """Return the pixels of `stack` with the axes (column, row, slice)."""
    slices = [pixels_by_dataset[id(frame.dataset)][frame.index] for frame in stack]
    if len({(pixels.shape, pixels.dtype.newbyteorder("=")) for pixels in slices}) > 1:
        raise HoldstillError("its slices differ in size or data type")
    return np.stack(slices).T


def _create_volume(
    stack: list[Frame], stored: StoredValues, affine: NDArray[np.float64], unsuitable: str | None
) -> Volume:
    limits.check_affine(affine)
    first = stack[0]
    return Volume(
        stored=stored.values,
        affine=affine,
        slope=np.array([frame.number("RescaleSlope") or 1.0 for frame in stack]),
        intercept=np.array([frame.number("RescaleIntercept") for frame in stack]),
        stored_range=stored.value_range,
        padding_range=stored.padding_range,
        phase_axes=phase_axes.from_dicom_facts(
            affine,
            first.orientation,
            first.get("InPlanePhaseEncodingDirection"),
            first.get("MRAcquisitionType"),
        ),
        unsuitable=unsuitable,
    )

"""The header attributes by which the node tests a series for completeness."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from pydicom import Dataset, dcmread

from holdstill.io.dicom.frames import Frame, frame_count
from holdstill.io.fingerprints import compute_digest
from holdstill.workflows.node.counts import (
    DeclaredCounts,
    get_integer,
    read_declared_counts,
    read_image_count,
)


class SlicePlane(NamedTuple):
    orientation: tuple[float, ...]
    position_mm: tuple[float, ...]
    stack_id: str


@dataclass(frozen=True)
class ImageHeader:
    """One frame. A frame that was exported twice with different UIDs compares equal."""

    plane: SlicePlane
    contrast: str
    instance_number: int
    frame_index: int
    time_point: int
    in_stack_position: int
    thickness_mm: float
    spacing_mm: float


class ImageRecord(NamedTuple):
    """An image that the node has seen, whether or not it stored it. The fields are digests."""

    series: str
    image: str
    contrast: str
    acquisition_plane: str
    """Empty if the header does not identify the acquisition."""


@dataclass(frozen=True)
class InstanceHeader:
    images: tuple[ImageHeader, ...]
    counts: DeclaredCounts
    concatenation_uid: str
    journal_key: str | None
    records: tuple[ImageRecord, ...]


def read_header(path: Path) -> InstanceHeader:
    return parse_header(dcmread(path, stop_before_pixels=True))


def parse_header(dataset: Dataset) -> InstanceHeader:
    described_count = len(dataset.get("PerFrameFunctionalGroupsSequence") or [None])
    indices = range(min(frame_count(dataset), described_count))
    images = tuple(_parse_image(Frame(dataset, index)) for index in indices)
    acquisition = [
        str(dataset.get(f"Acquisition{name}") or "") for name in ("Number", "Time", "DateTime")
    ]
    records = tuple(
        ImageRecord(
            _abbreviate(dataset.SeriesInstanceUID),
            _abbreviate(image),
            _abbreviate(image.contrast),
            _abbreviate((acquisition, image.plane)) if any(acquisition) else "",
        )
        for image in images
    )
    image_count = read_image_count(dataset)
    return InstanceHeader(
        images,
        read_declared_counts(dataset),
        str(dataset.get("ConcatenationUID") or ""),
        compute_digest(f"{dataset.get('StudyInstanceUID')} {image_count}")
        if image_count > 1
        else None,
        records,
    )


def compute_geometry_digest(headers: Iterable[InstanceHeader]) -> str:
    """Return a digest that is equal for sets of instances with the same slice planes."""
    return compute_digest(
        repr(sorted({image.plane for header in headers for image in header.images}))
    )


def _parse_image(frame: Frame) -> ImageHeader:
    # A classic file has the attributes of these functional groups at its top level.
    per_frame = frame.dataset.get("PerFrameFunctionalGroupsSequence")
    content = frame.dataset
    if per_frame and per_frame[frame.index].get("FrameContentSequence"):
        content = per_frame[frame.index].FrameContentSequence[0]
    return ImageHeader(
        plane=SlicePlane(
            _round_vector(frame.get("ImageOrientationPatient")),
            _round_vector(frame.get("ImagePositionPatient")),
            str(content.get("StackID") or ""),
        ),
        contrast=repr(frame.contrast),
        instance_number=get_integer(frame.dataset, "InstanceNumber"),
        frame_index=frame.index,
        time_point=get_integer(content, "TemporalPositionIndex")
        or get_integer(frame.dataset, "TemporalPositionIdentifier"),
        in_stack_position=get_integer(content, "InStackPositionNumber"),
        thickness_mm=frame.number("SliceThickness"),
        spacing_mm=abs(frame.number("SpacingBetweenSlices")),
    )


def _round_vector(values: Any) -> tuple[float, ...]:
    # Adding 0.0 normalises -0.0, whose repr differs.
    return tuple(round(float(value), 2) + 0.0 for value in values or ())


def _abbreviate(value: object) -> str:
    return compute_digest(str(value))[:16]

"""The counts that an instance's header declares for its series, in each vendor's attributes."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from pydicom import Dataset, Sequence

from holdstill.io.dicom.assembly import MR_IMAGE_CLASSES
from holdstill.io.image_types import ImageType

_GE_LOCATIONS_IN_ACQUISITION = (0x0021, 0x4F, "GEMS_RELA_01")
_GE_IMAGES_IN_SERIES = (0x0025, 0x07, "GEMS_SERS_01")
_PHILIPS_ECHO_COUNT = (0x2001, 0x14, "Philips Imaging DD 001")
_PHILIPS_SLICE_COUNT = (0x2001, 0x18, "Philips Imaging DD 001")
_PHILIPS_DYNAMIC_COUNT = (0x2001, 0x81, "Philips Imaging DD 001")
_SIEMENS_PROTOCOL_GROUPS = (0x0021, 0x0029)
_SIEMENS_PARAMETER = re.compile(
    rb"^(sSliceArray\.lSize|sKSpace\.lImagesPerSlab|sKSpace\.ucDimension)\s*=\s*(?:0x)?(\d{1,6})",
    re.MULTILINE,
)
_SIEMENS_DIMENSION_3D = 4


@dataclass(frozen=True)
class DeclaredCounts:
    """Each count is 0 if the header does not declare it."""

    image_count: int
    """Images of all echoes, time points and types. It can include other series' images."""
    slice_count: int
    """The exact number of slice positions."""
    min_slice_count: int
    """A lower bound on the number of slice positions."""
    acquired_echo_count: int
    """The scanner can combine the acquired echoes into fewer volumes."""
    time_point_count: int
    has_all_time_points: bool
    """Whether the scanner stores all time points in one series, rather than one in each."""
    concatenation_size: int


def read_declared_counts(dataset: Dataset) -> DeclaredCounts:
    image_count = read_image_count(dataset)
    slice_count, min_slice_count = _read_siemens_slice_counts(dataset)
    slice_count = (
        slice_count
        or get_integer(dataset, _PHILIPS_SLICE_COUNT)
        or get_integer(dataset, "NumberOfSlices")
    )
    # GE counts the locations before slice interpolation (ZIP), so there can be more slices.
    location_count = get_integer(dataset, _GE_LOCATIONS_IN_ACQUISITION)
    min_slice_count = min_slice_count or min(location_count, image_count or location_count)
    # A resampled series inherits the protocol of its source.
    image_type = ImageType.parse(dataset.get("ImageType"))
    if image_type.tokens and image_type.is_postprocessed:
        slice_count = min_slice_count = 0
    dynamic_count = get_integer(dataset, _PHILIPS_DYNAMIC_COUNT)
    return DeclaredCounts(
        image_count=image_count,
        slice_count=slice_count,
        min_slice_count=max(slice_count, min_slice_count),
        acquired_echo_count=0 if image_type.is_dixon else get_integer(dataset, _PHILIPS_ECHO_COUNT),
        time_point_count=dynamic_count or get_integer(dataset, "NumberOfTemporalPositions"),
        has_all_time_points=dynamic_count > 0,
        concatenation_size=get_integer(dataset, "InConcatenationTotalNumber")
        or get_integer(dataset, "InConcatenationNumber"),
    )


def read_image_count(dataset: Dataset) -> int:
    instance_count = get_integer(dataset, "NumberOfSeriesRelatedInstances")
    # A screen capture can copy its source's acquisition attributes, but is not one of its images.
    if dataset.get("SOPClassUID") not in MR_IMAGE_CLASSES:
        return instance_count
    acquisition_count = get_integer(dataset, "ImagesInAcquisition")
    series_count = get_integer(dataset, _GE_IMAGES_IN_SERIES)
    # GE's count is the series' fraction of the acquisition, or a running total if sent early.
    has_whole_volumes = series_count >= get_integer(dataset, _GE_LOCATIONS_IN_ACQUISITION) > 0
    if has_whole_volumes and acquisition_count % series_count == 0:
        return series_count
    return acquisition_count or series_count or instance_count


def get_integer(dataset: Dataset, attribute: str | tuple[int, int, str]) -> int:
    """Return the value of a keyword or of a private (group, offset, creator) attribute.

    The result is 0 if the value is absent, negative or not an integer.
    """
    try:
        if isinstance(attribute, str):
            return max(0, int(dataset[attribute].value))
        return max(0, int(dataset.get_private_item(*attribute).value))
    # pydicom parses values on access, and raises many exception types for invalid ones.
    except Exception:
        return 0


def _read_siemens_slice_counts(dataset: Dataset) -> tuple[int, int]:
    """Return the exact slice count and its lower bound, from the protocol's ASCCONV text."""
    parameters = {
        name: int(value)
        for parent in (dataset, *(dataset.get("SharedFunctionalGroupsSequence") or []))
        for content in _iterate_siemens_values(parent)
        for name, value in _SIEMENS_PARAMETER.findall(content)
    }
    array_size = parameters.get(b"sSliceArray.lSize", 0)
    if parameters.get(b"sKSpace.ucDimension") != _SIEMENS_DIMENSION_3D:
        return array_size, array_size
    # The scanner merges the overlapping slices of adjacent slabs.
    slab_size = parameters.get(b"sKSpace.lImagesPerSlab", 0)
    return slab_size if array_size == 1 else 0, slab_size


def _iterate_siemens_values(dataset: Dataset) -> Iterator[bytes]:
    """Yield the binary values of Siemens' private groups, without parsing any element."""
    for element in dataset.elements():
        if element.tag.group not in _SIEMENS_PROTOCOL_GROUPS:
            continue
        if isinstance(element.value, bytes):
            yield element.value
        elif isinstance(element.value, Sequence):
            for item in element.value:
                yield from _iterate_siemens_values(item)

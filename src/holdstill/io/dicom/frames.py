"""One slice of a classic or enhanced DICOM file, with the attributes that apply to it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset
from pydicom.datadict import add_private_dict_entry
from pydicom.tag import Tag

from holdstill.errors import HoldstillError
from holdstill.io.image_types import ImageType, split_tokens
from holdstill.io.suitability import ATTRIBUTE_KEYWORDS

_FUNCTIONAL_GROUP = {
    "ImagePositionPatient": "PlanePositionSequence",
    "ImageOrientationPatient": "PlaneOrientationSequence",
    "PixelSpacing": "PixelMeasuresSequence",
    "SliceThickness": "PixelMeasuresSequence",
    "SpacingBetweenSlices": "PixelMeasuresSequence",
    "RescaleSlope": "PixelValueTransformationSequence",
    "RescaleIntercept": "PixelValueTransformationSequence",
    "EffectiveEchoTime": "MREchoSequence",
    "FrameType": "MRImageFrameTypeSequence",
    "ComplexImageComponent": "MRImageFrameTypeSequence",
    "InPlanePhaseEncodingDirection": "MRFOVGeometrySequence",
    "TemporalPositionIndex": "FrameContentSequence",
}
_MAX_DIRECTION_ERROR = 0.15
_NEGLIGIBLE_DIRECTION_ERROR = 1e-5
PHILIPS_FRAME_SEQUENCE = Tag(0x2005, 0x140F)
SIEMENS_FRAME_SEQUENCE = Tag(0x0021, 0x11FE)
SIEMENS_IMAGE_TYPE = Tag(0x0021, 0x1175)
_PRIVATE_IMAGE_TYPE_PATHS = (
    (PHILIPS_FRAME_SEQUENCE, Tag("ImageType")),
    (SIEMENS_FRAME_SEQUENCE, SIEMENS_IMAGE_TYPE),
)
_GE_SEQUENCE_NAME = (0x0019, 0x109C)
_GE_COMPONENT = (0x0043, 0x102F)
_GE_COMPONENTS = {1: "PHASE", 2: "REAL", 3: "IMAGINARY"}

# Without these entries, pydicom leaves the elements unparsed in implicit VR files.
add_private_dict_entry("SIEMENS MR SDI 02", SIEMENS_FRAME_SEQUENCE, "SQ", "Frame Sequence")
add_private_dict_entry("SIEMENS MR SDI 02", SIEMENS_IMAGE_TYPE, "CS", "Image Type Text", "1-n")


@dataclass(frozen=True, eq=False)
class Frame:
    dataset: Dataset
    index: int
    """The index among the frames of `dataset`."""
    file_name: str = ""
    """For messages."""

    def get(self, keyword: str) -> Any:
        """An attribute of this frame, else of all frames, else of the file. None if empty."""
        if group := _FUNCTIONAL_GROUP.get(keyword):
            for groups in self._functional_groups:
                if (items := groups.get(group)) and keyword in items[0]:
                    return items[0].get(keyword)
        return self.dataset.get(keyword)

    def number(self, keyword: str, default: float = 0.0) -> float:
        value = self.get(keyword)
        return float(value) if isinstance(value, int | float) else default

    def vector(self, keyword: str, length: int) -> NDArray[np.float64]:
        vector = np.array(self.get(keyword) or (), float)
        if vector.shape != (length,) or not np.isfinite(vector).all():
            raise HoldstillError(f"a slice has no usable {keyword}")
        return vector

    @cached_property
    def position(self) -> NDArray[np.float64]:
        """Of the first pixel, in LPS millimetres."""
        return self.vector("ImagePositionPatient", 3)

    @cached_property
    def orientation(self) -> NDArray[np.float64]:
        """The directions along a row and down a column, in LPS, without rounding errors."""
        directions = self.vector("ImageOrientationPatient", 6).reshape(2, 3)
        left, singular_values, right = np.linalg.svd(directions, full_matrices=False)
        if np.abs(singular_values - 1).max() > _MAX_DIRECTION_ERROR:
            raise HoldstillError("a slice has no usable ImageOrientationPatient")
        is_orthonormal = np.abs(singular_values - 1).max() < _NEGLIGIBLE_DIRECTION_ERROR
        return np.ravel(directions if is_orthonormal else left @ right)

    @cached_property
    def normal(self) -> NDArray[np.float64]:
        return np.cross(self.orientation[:3], self.orientation[3:])

    @property
    def image_type(self) -> ImageType:
        attributes = self.get_attributes()
        return ImageType.parse(attributes["ImageType"], attributes["ImageTypeText"])

    @cached_property
    def contrast(self) -> tuple[float, str]:
        """What tells a series' volumes apart: the echo time and the kind of image."""
        echo = self.number("EffectiveEchoTime") or self.number("EchoTime")
        component = self.get("ComplexImageComponent") or self._ge_component()
        image_type = self.get("FrameType") or self.get("ImageType")
        values = (image_type, self._get_vendor_image_type(), component)
        return round(echo, 2), " ".join(token for value in values for token in split_tokens(value))

    @property
    def time(self) -> tuple[float, ...]:
        """Orders the frames that repeat a position."""
        keywords = ("TemporalPositionIndex", "TemporalPositionIdentifier", "InstanceNumber")
        return (*map(self.number, keywords), self.index)

    def get_attributes(self) -> dict[str, Any]:
        """Return the attributes that `get_refusal_reason` reads."""
        return {keyword: self.get(keyword) for keyword in ATTRIBUTE_KEYWORDS} | {
            "ImageType": self.get("FrameType") or self.get("ImageType"),
            "ImageTypeText": self._get_vendor_image_type(),
            "ComplexImageComponent": self.get("ComplexImageComponent") or self._ge_component(),
            "PulseSequenceName": self.get("PulseSequenceName") or self._ge(_GE_SEQUENCE_NAME),
        }

    def _get_vendor_image_type(self) -> Any:
        """Return the private image type, which in enhanced MR is more specific than FrameType."""
        candidates = [(self.dataset, SIEMENS_IMAGE_TYPE)]
        for sequence_tag, value_tag in _PRIVATE_IMAGE_TYPE_PATHS:
            for groups in self._functional_groups:
                if (sequence := groups.get(sequence_tag)) and sequence.VR == "SQ":
                    candidates += [(item, value_tag) for item in sequence.value]
        elements = (item[tag] for item, tag in reversed(candidates) if tag in item)
        return next((element.value for element in elements if element.VR == "CS"), None)

    @cached_property
    def _functional_groups(self) -> list[Dataset]:
        own = self.dataset.get("PerFrameFunctionalGroupsSequence") or []
        shared = self.dataset.get("SharedFunctionalGroupsSequence") or []
        return [*([own[self.index]] if self.index < len(own) else []), *shared]

    def _ge(self, tag: tuple[int, int]) -> Any:
        creator = self.dataset.get((tag[0], 0x0010))
        is_ge = creator is not None and str(creator.value).startswith("GEMS_")
        return self.dataset[tag].value if is_ge and tag in self.dataset else None

    def _ge_component(self) -> str | None:
        value = self._ge(_GE_COMPONENT)
        return _GE_COMPONENTS.get(value) if isinstance(value, int) else None


def frame_count(dataset: Dataset) -> int:
    return int(dataset.get("NumberOfFrames") or 1)

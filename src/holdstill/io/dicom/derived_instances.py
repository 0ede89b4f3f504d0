"""The instances of a derived series: copies of their sources with a new identity."""

import copy
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from numpy.typing import NDArray
from pydicom import Dataset, FileMetaDataset
from pydicom.tag import Tag
from pydicom.uid import ExplicitVRLittleEndian, generate_uid

from holdstill import __version__
from holdstill.io.dicom import descriptions
from holdstill.io.dicom.files import whole_number
from holdstill.io.dicom.frames import (
    PHILIPS_FRAME_SEQUENCE,
    SIEMENS_FRAME_SEQUENCE,
    SIEMENS_IMAGE_TYPE,
)
from holdstill.io.dicom.text import encode_text, preserve_text_bytes

_SERIES_NUMBER_OFFSET = 10_000
_PRIVATE_IDENTITY_TAGS = (PHILIPS_FRAME_SEQUENCE, SIEMENS_FRAME_SEQUENCE, SIEMENS_IMAGE_TYPE)
_IMAGE_TYPE_TAGS = (Tag("ImageType"), Tag("FrameType"), SIEMENS_IMAGE_TYPE)
_STALE_KEYWORDS = (
    *("SmallestImagePixelValue", "LargestImagePixelValue"),
    *("SmallestPixelValueInSeries", "LargestPixelValueInSeries"),
    *("IconImageSequence", "ExtendedOffsetTable", "ExtendedOffsetTableLengths"),
    *("EncapsulatedPixelDataValueTotalLength", "DataSetTrailingPadding"),
    *("DigitalSignaturesSequence", "MACParametersSequence", "InstanceCreatorUID"),
    *("ConcatenationUID", "InConcatenationNumber", "InConcatenationTotalNumber"),
    *("ConcatenationFrameOffsetNumber", "SOPInstanceUIDOfConcatenationSource"),
)


@dataclass(frozen=True)
class DerivedSeries:
    """The attributes that all instances of one derived series share."""

    derivation_type: descriptions.DerivationType
    derivation_description: str
    uid: str
    creation_time: datetime

    def derive_instance(self, source: Dataset, frames: NDArray[Any]) -> Dataset:
        title = descriptions.get_source_title(source)
        is_explicit_little_endian = source.original_encoding == (False, True)
        if not is_explicit_little_endian:
            preserve_text_bytes(source)
        # The copy shares its elements with the source, so they are replaced and never edited.
        derived = Dataset(dict(source.items()))
        if is_explicit_little_endian:
            # Elements that were never parsed can then be written out as they were read.
            derived.set_original_encoding(False, True, source.original_character_set)
        for keyword in _STALE_KEYWORDS:
            derived.pop(keyword, None)
        derived.update(self._create_identity(source, title))
        if "PerFrameFunctionalGroupsSequence" in source:
            derived.update(self._create_enhanced_derivation(source))
        else:
            image_type = ["DERIVED", "SECONDARY", *(_get_image_type(source)[2:] or ["OTHER"])]
            derived.update(self._create_derivation(source, ImageType=image_type))
        private_elements = Dataset(
            {tag: copy.deepcopy(source[tag]) for tag in _PRIVATE_IDENTITY_TAGS if tag in source}
        )
        self._update_nested_identity(private_elements)
        derived.update(private_elements)
        little_endian = frames.astype(frames.dtype.newbyteorder("<"), copy=False)
        derived.add_new("PixelData", "OW" if frames.itemsize > 1 else "OB", little_endian.tobytes())
        derived.file_meta = FileMetaDataset()
        derived.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
        return derived

    def _create_identity(self, source: Dataset, title: str) -> Dataset:
        return _create_item(
            SOPInstanceUID=generate_uid(None),
            SeriesNumber=(whole_number(source, "SeriesNumber") + _SERIES_NUMBER_OFFSET) % 2**31,
            SeriesDescription=descriptions.encode_series_description(
                title, source, self.derivation_type
            ),
            DerivationDescription=self.derivation_description,
            ContributingEquipmentSequence=[
                *source.get("ContributingEquipmentSequence", []),
                self._describe_equipment(source, title),
            ],
            **self._get_shared_values(),
        )

    def _create_enhanced_derivation(self, source: Dataset) -> Dataset:
        shared = copy.deepcopy(source.get("SharedFunctionalGroupsSequence") or [])
        per_frame = copy.deepcopy(source.PerFrameFunctionalGroupsSequence)
        for groups in (*shared, *per_frame):
            groups.pop("DerivationImageSequence", None)
            self._update_nested_identity(groups)
        for number, groups in enumerate(per_frame, 1):
            derivation = self._create_derivation(source)
            derivation.SourceImageSequence[0].ReferencedFrameNumber = number
            groups.DerivationImageSequence = [derivation]
        series = _create_item(
            SeriesInstanceUID=source.SeriesInstanceUID,
            ReferencedSOPSequence=[_create_reference(source)],
        )
        study = _create_item(
            StudyInstanceUID=source.get("StudyInstanceUID"), ReferencedSeriesSequence=[series]
        )
        return _create_item(
            # Enhanced MR allows only PRIMARY as the second value.
            ImageType=["DERIVED", *_get_image_type(source)[1:]],
            SourceImageEvidenceSequence=[study],
            PerFrameFunctionalGroupsSequence=per_frame,
            **({"SharedFunctionalGroupsSequence": shared} if shared else {}),
        )

    def _create_derivation(self, source: Dataset, **other_attributes: Any) -> Dataset:
        image = _create_reference(source)
        image.SpatialLocationsPreserved = "YES"
        image.PurposeOfReferenceCodeSequence = [
            _create_code("121322", "Source image for image processing operation")
        ]
        # No standard code means motion correction; schemes that start with 99 are private.
        code = _create_code(
            self.derivation_type.code, self.derivation_type.meaning, scheme="99HOLDSTILL"
        )
        return _create_item(
            DerivationCodeSequence=[code], SourceImageSequence=[image], **other_attributes
        )

    def _update_nested_identity(self, item: Dataset) -> None:
        """Replace the identity of the source where `item` or its sequences repeat it.

        Philips stores a classic header for each frame in a private sequence, from which archives
        create classic instances. Siemens repeats the image type.
        """
        if "SOPInstanceUID" in item:
            item.SOPInstanceUID = generate_uid(None)
            for keyword, value in self._get_shared_values().items():
                if keyword in item:
                    setattr(item, keyword, value)
        for tag, unparsed in list(item.items()):
            if tag in _IMAGE_TYPE_TAGS and item[tag].VR == "CS" and item[tag].VM > 1:
                item[tag].value = ["DERIVED", *item[tag].value[1:]]
            elif unparsed.VR == "SQ":
                for nested_item in item[tag].value:
                    self._update_nested_identity(nested_item)

    def _get_shared_values(self) -> dict[str, str]:
        timestamps = {
            "Date": f"{self.creation_time:%Y%m%d}",
            "Time": f"{self.creation_time:%H%M%S}",
        }
        events = ("Series", "InstanceCreation", "Content")
        values = {event + unit: value for event in events for unit, value in timestamps.items()}
        return values | {"SeriesInstanceUID": self.uid}

    def _describe_equipment(self, source: Dataset, title: str) -> Dataset:
        # dcm2niix would report a SoftwareVersions in this item as that of the scanner.
        description = f"holdstill {__version__}" + (f"; source series: {title}" if title else "")
        return _create_item(
            Manufacturer="holdstill",
            ContributionDescription=encode_text(description, source),
            ContributionDateTime=f"{self.creation_time:%Y%m%d%H%M%S}",
            PurposeOfReferenceCodeSequence=[_create_code("109102", "Processing Equipment")],
        )


def _get_image_type(dataset: Dataset) -> list[str]:
    value = dataset.get("ImageType") or []
    return [value] if isinstance(value, str) else list(value)


def _create_reference(source: Dataset) -> Dataset:
    return _create_item(
        ReferencedSOPClassUID=source.SOPClassUID, ReferencedSOPInstanceUID=source.SOPInstanceUID
    )


def _create_code(value: str, meaning: str, scheme: str = "DCM") -> Dataset:
    return _create_item(CodeValue=value, CodingSchemeDesignator=scheme, CodeMeaning=meaning)


def _create_item(**attributes: Any) -> Dataset:
    item = Dataset()
    for keyword, value in attributes.items():
        setattr(item, keyword, value)
    return item

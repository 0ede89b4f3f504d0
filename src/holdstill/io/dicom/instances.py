"""Loading the MR instances of a series, each one once."""

import hashlib
from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from numpy.typing import NDArray
from pydicom import Dataset
from pydicom.uid import (
    EnhancedMRImageStorage,
    LegacyConvertedEnhancedMRImageStorage,
    MRImageStorage,
)

from holdstill.errors import HoldstillError, UnsuitableScanError
from holdstill.io import limits
from holdstill.io.dicom.files import iterate_instances, read_dataset
from holdstill.io.dicom.frames import Frame, frame_count
from holdstill.io.dicom.pixels import decode_pixels
from holdstill.io.scan_files import ScanFiles

MR_IMAGE_CLASSES = (MRImageStorage, EnhancedMRImageStorage, LegacyConvertedEnhancedMRImageStorage)
_REPETITION_KEYWORDS = (
    *("TemporalPositionIndex", "TemporalPositionIdentifier", "AcquisitionNumber"),
    *("TriggerTime", "InversionTime", "FlipAngle"),
)


@dataclass(frozen=True, eq=False)
class Instance:
    name: str
    """The file or the archive entry, for messages."""
    dataset: Dataset

    @cached_property
    def frames(self) -> list[Frame]:
        return [Frame(self.dataset, index, self.name) for index in range(frame_count(self.dataset))]

    @cached_property
    def pixels(self) -> NDArray[Any]:
        """(frames, rows, columns). The first access removes the encoded pixels from `dataset`."""
        try:
            pixels = decode_pixels(self.dataset)
        except HoldstillError as error:
            raise HoldstillError(f"{self.name} {error}") from error
        del self.dataset.PixelData
        return pixels

    @property
    def number(self) -> float:
        return self.frames[0].number("InstanceNumber")


def load_instances(files: ScanFiles) -> list[Instance]:
    """Return the MR instances of the series `files`, sorted by instance number."""
    instances = []
    voxel_count = 0
    for name, source in iterate_instances(files):
        try:
            dataset = read_dataset(source)
            if "SeriesInstanceUID" not in dataset:
                raise EOFError
        except Exception as error:
            raise HoldstillError(f"{name} is truncated or unreadable") from error
        if dataset.get("SOPClassUID") not in MR_IMAGE_CLASSES:
            continue
        if not dataset.get("PixelData"):
            raise HoldstillError(f"{name} is truncated: it has no pixel data")
        if dataset.get("SamplesPerPixel", 1) != 1:
            raise UnsuitableScanError("holds colour values, not a magnitude MR image")
        count = frame_count(dataset)
        voxel_count += int(dataset.Columns) * int(dataset.Rows) * count
        limits.check_voxel_count(voxel_count)
        if count != 1 and count != len(dataset.get("PerFrameFunctionalGroupsSequence") or []):
            raise HoldstillError(f"{name} claims {count} frames but does not describe them")
        instances.append(Instance(name, dataset))
    if not instances:
        raise UnsuitableScanError("is not an MR image")
    _check_single_study(instances)
    return sorted(instances, key=lambda one: (one.number, str(one.dataset.SOPInstanceUID)))


def drop_duplicates(instances: list[Instance]) -> list[Instance]:
    """Remove repeated exports of an instance, whatever their UIDs and transfer syntaxes.

    Copies with different instance numbers are removed only if positions would otherwise have
    unequal numbers of slices, because a dynamic series can repeat a blank slice.
    """
    groups: dict[Hashable, list[Instance]] = defaultdict(list)
    for instance in instances:
        groups[tuple(map(_get_frame_key, instance.frames))].append(instance)
    unique_groups = [_keep_distinct(group, compares_numbers=True) for group in groups.values()]
    if len(set(map(len, unique_groups))) > 1:
        unique_groups = [_keep_distinct(group, compares_numbers=False) for group in unique_groups]
    kept = {instance for group in unique_groups for instance in group}
    return [instance for instance in instances if instance in kept]


def _get_frame_key(frame: Frame) -> Hashable:
    geometry = (*frame.position.round(2), *frame.orientation.round(2))
    return geometry, frame.contrast, *map(frame.number, _REPETITION_KEYWORDS)


def _keep_distinct(instances: list[Instance], *, compares_numbers: bool) -> list[Instance]:
    if len(instances) == 1:
        return instances
    distinct: dict[Hashable, Instance] = {}
    for instance in instances:
        pixels = instance.pixels
        digest = hashlib.sha256(pixels.astype(pixels.dtype.newbyteorder("<"), "C")).digest()
        distinct.setdefault((digest, compares_numbers and instance.number), instance)
    return list(distinct.values())


def _check_single_study(instances: list[Instance]) -> None:
    """Raise if the slices that discovery joined across series UIDs are not of one study."""
    series_uids, study_uids = (
        {str(instance.dataset.get(keyword)) for instance in instances}
        for keyword in ("SeriesInstanceUID", "StudyInstanceUID")
    )
    if len(series_uids) > 1 and len(study_uids) > 1:
        raise HoldstillError(
            f"its {len(instances)} slices have one SeriesInstanceUID each and different "
            "StudyInstanceUIDs; anonymise the series with a consistent mapping of UIDs"
        )

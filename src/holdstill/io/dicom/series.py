"""Identifying DICOM instances by content, and grouping them into series."""

import hashlib
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import IO, NamedTuple

from pydicom.filereader import read_partial
from pydicom.tag import Tag
from pydicom.uid import MediaStorageDirectoryStorage, MRImageStorage

from holdstill.io import names
from holdstill.io.dicom.files import tolerant, whole_number

_PROTOCOL_KEYWORDS = ("PatientID", "SeriesNumber", "SeriesDescription")
_IDENTITY_TAGS: list[int] = sorted(
    map(Tag, ("SOPClassUID", "SeriesInstanceUID", "InstanceNumber", *_PROTOCOL_KEYWORDS))
)
# Old exports have no preamble and start with one of the first elements of group 0008.
_PREFIXES_WITHOUT_PREAMBLE = tuple(b"\x08\x00" + bytes([tag, 0]) for tag in (0, 5, 8, 0x12, 0x16))
_MIN_REJOINED_SLICE_COUNT = 3


class Identity(NamedTuple):
    series_uid: str = ""
    """Empty if the file is DICOM but its header cannot be parsed."""
    series_number: int = 0
    instance_number: int = 0
    protocol: tuple[str, ...] = ()
    """For a classic MR slice, the attributes besides the UID that its series has in common."""


@dataclass
class Series[Key: Hashable]:
    uid: str
    number: int
    instances: dict[Key, Identity]
    """Keyed by path, or by index in an archive."""

    @property
    def name(self) -> str:
        """A file name that contains no text from the header."""
        return f"series-{self.number:04d}-{hashlib.sha256(self.uid.encode()).hexdigest()[:8]}"


def identify_file(path: Path) -> Identity | None:
    """Return the identity of the DICOM instance at `path`, or None if it is not one."""
    try:
        with path.open("rb") as file:
            return identify_stream(file, path.name)
    except OSError as error:
        may_be_dicom = isinstance(error, PermissionError) or _has_dicom_suffix(path.name)
        return Identity() if may_be_dicom else None


def identify_stream(stream: IO[bytes], file_name: str) -> Identity | None:
    prefix = stream.read(132)
    if prefix[128:] != b"DICM" and not prefix.startswith(_PREFIXES_WITHOUT_PREAMBLE):
        return Identity() if _has_dicom_suffix(file_name) else None
    stream.seek(0)
    try:
        with tolerant():
            header = read_partial(
                stream,  # type: ignore[arg-type]
                lambda tag, *_: tag > _IDENTITY_TAGS[-1],
                force=True,
                specific_tags=_IDENTITY_TAGS,
            )
            if header.file_meta.get("MediaStorageSOPClassUID") == MediaStorageDirectoryStorage:
                return None
            is_classic = header.get("SOPClassUID") == MRImageStorage
            return Identity(
                str(header.SeriesInstanceUID),
                whole_number(header, "SeriesNumber"),
                whole_number(header, "InstanceNumber"),
                tuple(str(header.get(keyword)) for keyword in _PROTOCOL_KEYWORDS if is_classic),
            )
    # pydicom raises arbitrary exception types. Reading the series reports the error.
    except Exception:
        return Identity()


def group_directory[Key: Hashable](identities: Mapping[Key, Identity]) -> list[Series[Key]]:
    """Group the instances of one directory. An unparsable one has a series with an empty UID."""
    parts = [
        Series(identity.series_uid, identity.series_number, {key: identity})
        for key, identity in identities.items()
    ]
    all_series = _rejoin_single_slices(merge_parts(part for part in parts if part.uid))
    unparsable_parts = [part for part in parts if not part.uid]
    if len(all_series) == 1:
        # An unparsable file may be the first or last slice, whose absence would leave no gap.
        return [_merge_series([*all_series, *unparsable_parts])]
    return all_series + unparsable_parts


def merge_parts[Key: Hashable](parts: Iterable[Series[Key]]) -> list[Series[Key]]:
    """Merge all parts that have the same UID."""
    return [_merge_series(group) for group in _group_by_uid(parts)]


def join_consecutive_parts[Key: Hashable](parts: Iterable[Series[Key]]) -> list[Series[Key]]:
    """Merge series that an export split over directories. Copies and excerpts stay separate."""
    all_series = []
    for group in _group_by_uid(parts):
        merged = _merge_series(group)
        numbers = sorted(identity.instance_number for identity in merged.instances.values())
        is_consecutive = numbers == list(range(numbers[0], numbers[0] + len(numbers)))
        all_series += [merged] if merged.uid and is_consecutive else group
    return all_series


def _rejoin_single_slices[Key: Hashable](all_series: list[Series[Key]]) -> list[Series[Key]]:
    """Merge slices to which an anonymiser gave one SeriesInstanceUID each."""
    groups: dict[Hashable, list[Series[Key]]] = defaultdict(list)
    for series in all_series:
        identity, *other_identities = series.instances.values()
        is_single_slice = identity.protocol and not other_identities
        groups[identity.protocol if is_single_slice else series.uid].append(series)
    return [
        series
        for group in groups.values()
        for series in ([_merge_series(group)] if len(group) >= _MIN_REJOINED_SLICE_COUNT else group)
    ]


def _group_by_uid[Key: Hashable](parts: Iterable[Series[Key]]) -> list[list[Series[Key]]]:
    groups = defaultdict(list)
    for part in parts:
        groups[part.uid].append(part)
    return list(groups.values())


def _merge_series[Key: Hashable](parts: list[Series[Key]]) -> Series[Key]:
    instances = {key: identity for part in parts for key, identity in part.instances.items()}
    return Series(parts[0].uid, parts[0].number, instances)


def _has_dicom_suffix(file_name: str) -> bool:
    return names.format_of(file_name) == names.DICOM

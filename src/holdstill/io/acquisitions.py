"""Telling which scans come from one acquisition, as echoes and Dixon images do."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable
from dataclasses import dataclass

from holdstill.errors import HoldstillError
from holdstill.io import names
from holdstill.io.dicom.files import read_first_header, tolerant
from holdstill.io.discovery import ScanFiles
from holdstill.io.reading import blaming
from holdstill.io.sidecars import read_sidecars
from holdstill.io.sizes import claimed_shape

MAX_SIBLING_COUNT = 8
"""The most scans that are searched for an acquisition's brightest volume. Each member reads them
all, so this constant bounds the reads for each scan."""

_ECHO_ENTITY = re.compile(r"_(?:echo-|e)(\d+)(?=[_.])")
"""In a file's name, as BIDS and dcm2niix write it."""
_SUBJECT_ENTITY = re.compile(r"(?:^|_)((?:sub|ses)-[^_.]+)")
_SUBJECT_FIELDS = ("StudyInstanceUID", "PatientID", "PatientName")


@dataclass(frozen=True)
class _Member:
    scan: ScanFiles
    acquisition_key: Hashable
    echo: float = 0.0
    """The echo's number in the file name, or else its echo time."""
    image_type: str = ""


def find_siblings(scans: Collection[ScanFiles]) -> dict[ScanFiles, tuple[ScanFiles, ...]]:
    """Return, for each of `scans`, at most `MAX_SIBLING_COUNT` others of its acquisition."""
    members = [_read_member(scan) for scan in scans]
    siblings_by_scan = {}
    for group in _group_by(members, lambda member: member.acquisition_key):
        is_small = len(group) <= MAX_SIBLING_COUNT
        for part in [group] if is_small else _group_by(group, lambda one: claimed_shape(one.scan)):
            candidates = _select_candidates(part)
            for member in part:
                others = (one.scan for one in candidates if one is not member)
                siblings_by_scan[member.scan] = tuple(others)
    return siblings_by_scan


def _select_candidates(group: list[_Member]) -> list[_Member]:
    """Return the members of `group` that can have the brightest volume of one acquisition."""
    if len(group) <= MAX_SIBLING_COUNT:
        return group
    # The images of one acquisition differ in echo or type. Repeats mean an anonymised time.
    if len({(member.echo, member.image_type) for member in group}) < len(group):
        return []
    return sorted(group, key=lambda member: member.echo)[:MAX_SIBLING_COUNT]


def _group_by(
    members: Iterable[_Member], get_key: Callable[[_Member], Hashable]
) -> Iterable[list[_Member]]:
    groups = defaultdict(list)
    for member in members:
        groups[get_key(member)].append(member)
    return groups.values()


def _read_member(scan: ScanFiles) -> _Member:
    try:
        with blaming(scan.location):
            return (
                _read_dicom_member(scan) if scan.format == names.DICOM else _read_file_member(scan)
            )
    except HoldstillError:  # The scan's own task reports the error.
        return _Member(scan, scan)


def _read_dicom_member(scan: ScanFiles) -> _Member:
    with tolerant():
        header = read_first_header(scan)
        time = header.get("AcquisitionDateTime") or header.get("AcquisitionTime")
        study = header.get("StudyInstanceUID")
        return _make_timed_member(
            scan, study, time, header.get("EchoTime"), header.get("ImageType")
        )


def _read_file_member(scan: ScanFiles) -> _Member:
    directory, name = scan.location.parent, scan.location.name
    if echo := _ECHO_ENTITY.search(name):
        return _Member(scan, (directory, _ECHO_ENTITY.sub("", name)), int(echo[1]))
    fields = read_sidecars(scan.sidecars)
    subject = *_SUBJECT_ENTITY.findall(name), *(str(fields.get(key)) for key in _SUBJECT_FIELDS)
    time, echo_time, image_type = map(fields.get, ("AcquisitionTime", "EchoTime", "ImageType"))
    return _make_timed_member(scan, (directory, subject), time, echo_time, image_type)


def _make_timed_member(
    scan: ScanFiles, study: Hashable, time: object, echo_time: object, image_type: object
) -> _Member:
    """Group `scan` by `study` and `time` to the second. Anonymisers write a time of all zeros."""
    whole_seconds = str(time or "").partition(".")[0]
    if not study or not whole_seconds.strip("0:"):
        return _Member(scan, scan)
    echo = float(echo_time) if isinstance(echo_time, int | float) else 0.0
    return _Member(scan, (study, whole_seconds), echo, str(image_type))

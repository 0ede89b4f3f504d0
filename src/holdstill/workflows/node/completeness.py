"""Whether a series is complete, according to its headers and to the record of its transfers."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations, pairwise

from holdstill.workflows.node.headers import (
    ImageHeader,
    ImageRecord,
    InstanceHeader,
    SlicePlane,
    compute_geometry_digest,
    read_header,
)
from holdstill.workflows.node.spool import Series, Spool, TransferState

_MAX_STEP_RATIO = 1.5
"""Of the distance between adjacent slices to the declared spacing. A missing slice gives 2."""


@dataclass(frozen=True)
class Deficit:
    """Evidence that a series lacks instances."""

    cause: str
    is_conclusive: bool = True
    """If False, a complete series can give the same evidence, so it only delays the delivery."""


@dataclass(frozen=True)
class Completeness:
    instances: frozenset[str]
    geometry: str
    journal_keys: frozenset[str]
    deficit: Deficit | None


def check_completeness(spool: Spool, series: Series) -> Completeness:
    instances = series.list_received()
    headers = [read_header(series.get_instance_path(instance)) for instance in instances]
    journal_keys = frozenset(header.journal_key for header in headers if header.journal_key)
    records = [
        ImageRecord(*entry)
        for key in journal_keys
        for entry in spool.get_image_journal(key).read_entries()
    ]
    evidence = HeaderEvidence(headers, records)
    geometry = compute_geometry_digest(headers)
    deficits = [
        *evidence.find_deficits(),
        *_find_transfer_deficits(series, instances, geometry, evidence.confirms_completeness),
    ]
    deficit = max(deficits, key=lambda deficit: deficit.is_conclusive, default=None)
    return Completeness(instances, geometry, journal_keys, deficit)


def _find_transfer_deficits(
    series: Series, instances: frozenset[str], geometry: str, is_confirmed: bool
) -> Iterator[Deficit]:
    delivered = series.read_delivered()
    if missing := series.read_expected() - instances - delivered:
        yield Deficit(f"{len(missing)} refused or evicted instances have not been sent again")
    if missing := delivered - instances:
        # Further echoes or time points of the delivered slices are complete volumes.
        yield Deficit(
            f"{len(missing)} instances of an earlier delivery have not been sent again",
            is_conclusive=geometry != series.read_delivered_geometry(),
        )
    state = series.get_transfer_state()
    if state is not TransferState.RELEASED and not is_confirmed:
        yield Deficit(
            f"the transfer was {state.value}, and no count in the headers confirms completeness",
            is_conclusive=state is TransferState.INTERRUPTED,
        )


class HeaderEvidence:
    """Compares the images of one series with the counts and geometry that they declare.

    Vendors count differently, so every declared count is used as a lower bound.
    `records` are the images seen so far that declare the same study and image count.
    """

    def __init__(self, headers: Sequence[InstanceHeader], records: Collection[ImageRecord]) -> None:
        self._headers = headers
        self._counts = {header.counts for header in headers}
        self._images = {image for header in headers for image in header.images}
        self._planes = {image.plane for image in self._images}
        self._image_count = _count_acquired_images(headers, records)
        self._planes_by_contrast: dict[str, Counter[SlicePlane]] = defaultdict(Counter)
        for image in self._images:
            self._planes_by_contrast[image.contrast][image.plane] += 1

    @property
    def confirms_completeness(self) -> bool:
        """Whether the headers give the extent of the volume, and the images cover it exactly."""
        return all(
            len(header.images) > 1 and not header.concatenation_uid for header in self._headers
        ) or any(
            counts.image_count == self._image_count or counts.slice_count == len(self._planes)
            for counts in self._counts
        )

    def find_deficits(self) -> Iterator[Deficit]:
        yield from self._check_counts()
        yield from self._check_volume_counts()
        yield from self._check_concatenations()
        if len(self._headers) > 1:
            yield from self._check_volume_sizes()
        if not self.confirms_completeness:
            yield from self._check_stacks()

    def _check_counts(self) -> Iterator[Deficit]:
        declared = max(counts.image_count for counts in self._counts)
        if self._image_count < declared:
            yield Deficit(f"{self._image_count} of {declared} images were received")
        declared = max(counts.min_slice_count for counts in self._counts)
        # A cine protocol can store each of its slices as a series.
        is_cine = len(self._planes) == 1 and self._count_repeats() > 1
        if len(self._planes) < declared:
            yield Deficit(f"{len(self._planes)} of {declared} slices were received", not is_cine)

    def _check_volume_counts(self) -> Iterator[Deficit]:
        declared = max(counts.time_point_count for counts in self._counts)
        time_points = {image.time_point for image in self._images}
        received = max(len(time_points), self._count_repeats())
        is_conclusive = received > 1 or any(counts.has_all_time_points for counts in self._counts)
        # A series with a single, later time point comes from a scanner that splits by time.
        if received < declared and (is_conclusive or max(time_points) <= 1):
            yield Deficit(f"{received} of {declared} time points were received", is_conclusive)
        declared = max(counts.acquired_echo_count for counts in self._counts)
        if (received := len(self._planes_by_contrast)) < declared:
            yield Deficit(f"{received} of {declared} echoes were received", is_conclusive=False)

    def _check_concatenations(self) -> Iterator[Deficit]:
        sizes = Counter(header.concatenation_uid for header in self._headers)
        for header in self._headers:
            received, declared = sizes[header.concatenation_uid], header.counts.concatenation_size
            # A concatenation has at least two instances, and its size is optional.
            if header.concatenation_uid and received < max(declared, 2):
                yield Deficit(f"only {received} instances of a concatenation were received")

    def _check_volume_sizes(self) -> Iterator[Deficit]:
        for first, second in combinations(self._planes_by_contrast.values(), 2):
            if len(first) != len(second) and not first.keys().isdisjoint(second):
                smaller, larger = sorted((len(first), len(second)))
                yield Deficit(f"one echo or image type has {smaller} slices and another {larger}")

    def _check_stacks(self) -> Iterator[Deficit]:
        stacks: dict[object, list[ImageHeader]] = defaultdict(list)
        for image in self._images:
            stacks[image.plane.orientation, image.plane.stack_id].append(image)
        for stack in stacks.values():
            yield from _check_slice_spacing(stack)
        positions: dict[str, set[int]] = defaultdict(set)
        for image in self._images:
            positions[image.plane.stack_id].add(image.in_stack_position)
        for stack_id, numbers in positions.items():
            if stack_id and 1 < len(numbers) < max(numbers):
                yield Deficit(
                    f"{len(numbers)} slices were received of a stack with "
                    f"InStackPositionNumber up to {max(numbers)}"
                )

    def _count_repeats(self) -> int:
        """Return the maximum number of images with one contrast and one plane."""
        return max(max(planes.values()) for planes in self._planes_by_contrast.values())


def _count_acquired_images(
    headers: Sequence[InstanceHeader], records: Collection[ImageRecord]
) -> int:
    """Count a series' stored and ignored images, and its acquisition's images in other series."""
    stored = {record for header in headers for record in header.records}
    by_series: dict[str, set[ImageRecord]] = defaultdict(set)
    for record in (*stored, *records):
        by_series[record.series].add(record)
    own = by_series.pop(next(iter(stored)).series)
    planes = {record.acquisition_plane for record in own}
    contrasts = {record.contrast for record in own}
    return len(own) + sum(
        len(other)
        for other in by_series.values()
        if "" not in planes
        and planes == {record.acquisition_plane for record in other}
        and contrasts.isdisjoint(record.contrast for record in other)
    )


def _check_slice_spacing(stack: Sequence[ImageHeader]) -> Iterator[Deficit]:
    """Detect a stack that has only every nth slice, as after one pass of an interleaved scan.

    The DICOM reader detects uneven spacing.
    """
    positions = sorted({image.plane.position_mm for image in stack} - {()})
    thickness_mm = max(image.thickness_mm for image in stack)
    spacing_mm = max(image.spacing_mm for image in stack)
    if len(positions) < 2:
        return
    step_mm = min(math.dist(*pair) for pair in pairwise(positions))
    if spacing_mm:
        # Some scanners store the gap between slices as SpacingBetweenSlices.
        is_gap = spacing_mm < thickness_mm and math.isclose(
            step_mm, thickness_mm + spacing_mm, rel_tol=0.02
        )
        if step_mm > _MAX_STEP_RATIO * spacing_mm and not is_gap:
            yield Deficit(
                f"slices are {step_mm:.3g} mm apart, but SpacingBetweenSlices is {spacing_mm:.3g}"
            )
    elif thickness_mm:
        numbers = sorted({image.instance_number for image in stack})
        stride = min((after - before for before, after in pairwise(numbers)), default=1)
        if stride > 1 and round(step_mm / thickness_mm) >= stride:
            yield Deficit(
                f"InstanceNumber advances by {stride}, and slices of {thickness_mm:.3g} mm "
                f"are {step_mm:.3g} mm apart"
            )

"""Which series count as complete, after real transfers to a receiver in this process."""

import pytest
from pydicom import Dataset, config, dcmread, uid
from pynetdicom import _config
from support.commands import wait_until
from support.nodes import Site
from support.scans import dicom_slices, phantom

from holdstill.workflows.node import receiver
from holdstill.workflows.node.completeness import check_completeness
from holdstill.workflows.node.config import Destination, NodeConfig
from holdstill.workflows.node.inbox import Inbox
from holdstill.workflows.node.spool import open_spool

COMPLETE, INCONCLUSIVE, INCOMPLETE = "complete", "inconclusive", "incomplete"
PHASE = {"ImageType": ["ORIGINAL", "PRIMARY", "P"]}
SECOND_ECHO = {"EchoTime": 9}


class ReceiverSite(Site):
    def __init__(self, spool):
        super().__init__(spool.root)
        self.spool, self.inbox = spool, Inbox(spool, 10**9)
        node_config = NodeConfig(self.port, Destination("ARCHIVE", "127.0.0.1", 104), spool.root)
        self.receiver = receiver.Receiver(node_config, spool, self.inbox)

    def check_series(self, dataset):
        wait_until(lambda: not self.inbox.transfers)
        return check_completeness(self.spool, self.spool.get_series(dataset.SeriesInstanceUID))

    def classify_series(self, dataset):
        deficit = self.check_series(dataset).deficit
        return (INCOMPLETE if deficit.is_conclusive else INCONCLUSIVE) if deficit else COMPLETE

    def send_and_classify(self, datasets, **options):
        assert not any(self.send_datasets(datasets, **options))
        return self.classify_series(datasets[0])


@pytest.fixture
def site(tmp_path, monkeypatch):
    # The receiver changes this global setting, which monkeypatch then restores.
    monkeypatch.setattr(_config, "UNRESTRICTED_STORAGE_SERVICE", False)
    with open_spool(tmp_path / "spool") as spool:
        site = ReceiverSite(spool)
        site.receiver.start()
        yield site
        site.receiver.stop()


def create_series(*volumes, private=(), **attributes):
    """Return 4 slices for each dictionary of attributes in `volumes`, volume by volume."""
    uids = {"StudyInstanceUID": uid.generate_uid(), "SeriesInstanceUID": uid.generate_uid()}
    datasets = [
        dataset
        for volume in volumes or [{}]
        for dataset in dicom_slices(phantom((8, 8, 4)), **(uids | attributes | volume))
    ]
    for number, dataset in enumerate(datasets, 1):
        dataset.InstanceNumber = number
        for group, creator, *element in private:
            dataset.private_block(group, creator, create=True).add_new(*element)
    return datasets


def get_ge_counts(location_count, image_count):
    return [
        (0x0021, "GEMS_RELA_01", 0x4F, "SS", location_count),
        (0x0025, "GEMS_SERS_01", 0x07, "SL", image_count),
    ]


def get_philips_counts(echo_count=1, dynamic_count=1):
    elements = [(0x18, "SL", 4), (0x14, "SL", echo_count), (0x81, "IS", dynamic_count)]
    return [(0x2001, "Philips Imaging DD 001", *element) for element in elements]


def get_siemens_protocol(dimension, array_size, slab_size):
    text = (
        f"### ASCCONV BEGIN ###\nsSliceArray.lSize = {array_size}\n"
        f"sKSpace.lImagesPerSlab = {slab_size}\nsKSpace.ucDimension = 0x{dimension}\n"
    )
    return [(0x0029, "SIEMENS CSA HEADER", 0x20, "OB", text.encode())]


def get_time_points(*numbers):
    return [{"TemporalPositionIdentifier": number} for number in numbers]


COUNTED_SERIES = {
    "standard count": create_series(ImagesInAcquisition=4),
    "count of all echoes": create_series({}, SECOND_ECHO, ImagesInAcquisition=8),
    "count with phase images": create_series({}, PHASE, ImagesInAcquisition=8),
    "count added by an archive": create_series(NumberOfSeriesRelatedInstances=4),
    "GE": create_series(ImagesInAcquisition=4, private=get_ge_counts(4, 4)),
    "GE slice interpolation": create_series(ImagesInAcquisition=4, private=get_ge_counts(2, 4)),
    "GE discarded locations": create_series(ImagesInAcquisition=4, private=get_ge_counts(8, 4)),
    "GE one phase of three": create_series(ImagesInAcquisition=12, private=get_ge_counts(4, 4)),
    "GE running total": create_series(ImagesInAcquisition=4, private=get_ge_counts(4, 2)),
    "Philips": create_series(private=get_philips_counts()),
    "Philips dynamic": create_series(
        *get_time_points(1, 2), private=get_philips_counts(dynamic_count=2)
    ),
    "Siemens 2D": create_series(private=get_siemens_protocol(2, 4, 64)),
    "Siemens 3D": create_series(private=get_siemens_protocol(4, 1, 4)),
    "UIH": create_series(NumberOfSlices=4),
}


@pytest.mark.parametrize("syntax", [uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian])
@pytest.mark.parametrize("name", COUNTED_SERIES)
def test_a_declared_count_decides_however_the_transfer_ends(site, name, syntax):
    datasets = COUNTED_SERIES[name]
    for dataset in datasets:
        dataset.file_meta.TransferSyntaxUID = syntax
    half = len(datasets) // 2
    assert site.send_and_classify(datasets[:half]) == INCOMPLETE
    site.send_datasets(datasets[half:], abort=True)
    assert site.classify_series(datasets[0]) == COMPLETE


COMPLETE_SERIES = {
    "no count": create_series(),
    "empty count": create_series(ImagesInAcquisition=None),
    "zero count": create_series(ImagesInAcquisition=0),
    "count of one": create_series(ImagesInAcquisition=1),
    "count per volume": create_series({}, SECOND_ECHO, ImagesInAcquisition=4),
    "another vendor's private tag": create_series(private=[(0x2001, "OTHER", 0x18, "SL", 99)]),
    "overlapping Siemens slabs": create_series(private=get_siemens_protocol(4, 2, 3)),
    "reformat with its source's protocol": create_series(
        ImageType=["ORIGINAL", "PRIMARY", "MPR"], private=get_siemens_protocol(4, 1, 176)
    ),
    "Dixon image from two echoes": create_series(
        ImageType=["DERIVED", "PRIMARY", "W", "W", "DERIVED"], private=get_philips_counts(2)
    ),
    "one series per time point": create_series(*get_time_points(2), NumberOfTemporalPositions=3),
    "gap as spacing": create_series(SliceThickness=1.5, SpacingBetweenSlices=0.5),
    "negative spacing": create_series(SpacingBetweenSlices=-2),
    "wide gap": create_series(SliceThickness=1),
}


@pytest.mark.parametrize("name", COMPLETE_SERIES)
def test_ordinary_headers_do_not_delay_a_complete_series(site, name):
    assert site.send_and_classify(COMPLETE_SERIES[name]) == COMPLETE


def create_stack():
    datasets = create_series(StackID="1")
    for dataset in datasets:
        dataset.InStackPositionNumber = dataset.InstanceNumber
    return datasets


def create_concatenation():
    datasets = create_series(ConcatenationUID=uid.generate_uid(), InConcatenationTotalNumber=4)
    for dataset in datasets:
        dataset.InConcatenationNumber = dataset.InstanceNumber
    return datasets


@pytest.mark.parametrize(
    ("datasets", "indices", "expected"),
    [
        (create_series(SpacingBetweenSlices=2), [0, 2], INCOMPLETE),
        (create_series(), [1, 3], INCOMPLETE),
        (create_series({}, SECOND_ECHO), range(6), INCOMPLETE),
        (create_stack(), [2, 3], INCOMPLETE),
        (create_concatenation(), range(3), INCOMPLETE),
        (
            create_series(*get_time_points(1, 2, 3), NumberOfTemporalPositions=3),
            range(8),
            INCOMPLETE,
        ),
        (
            create_series(*get_time_points(1, 2), NumberOfTemporalPositions=2),
            range(4),
            INCONCLUSIVE,
        ),
        (create_series({}, SECOND_ECHO, private=get_philips_counts(2)), range(4), INCONCLUSIVE),
    ],
    ids=["spacing", "stride", "echo", "stack", "concatenation", "time", "first time", "first echo"],
)
def test_missing_slices_and_volumes_are_detected_without_an_image_count(
    site, datasets, indices, expected
):
    assert site.send_and_classify([datasets[index] for index in indices]) == expected
    assert site.send_and_classify(datasets) == COMPLETE


@pytest.mark.parametrize(
    ("keyword", "expected"),
    [("ImagesInAcquisition", INCOMPLETE), ("NumberOfSeriesRelatedInstances", COMPLETE)],
)
def test_a_screen_capture_counts_as_an_instance_but_not_as_an_image(site, keyword, expected):
    datasets = create_series(**{keyword: 4})
    datasets[-1].SOPClassUID = uid.SecondaryCaptureImageStorage
    assert site.send_and_classify(datasets) == expected


def test_slices_exported_twice_count_once(site):
    datasets = create_series(ImagesInAcquisition=4)[:2]
    site.send_datasets(datasets)
    for dataset in datasets:
        dataset.SOPInstanceUID = uid.generate_uid()
    assert site.send_and_classify(datasets) == INCOMPLETE


@pytest.mark.parametrize(("acquisition_time", "expected"), [("1200", COMPLETE), ("13", INCOMPLETE)])
def test_an_image_count_includes_other_series_of_the_same_acquisition(
    site, acquisition_time, expected
):
    shared = {"StudyInstanceUID": uid.generate_uid(), "ImagesInAcquisition": 8}
    magnitude = create_series(AcquisitionTime="1200", **shared)
    assert site.send_and_classify(magnitude) == INCOMPLETE
    site.send_datasets(create_series(PHASE, AcquisitionTime=acquisition_time, **shared))
    assert site.classify_series(magnitude[0]) == expected


def test_an_abort_withholds_the_series_that_were_in_transfer(site):
    earlier, last = create_series(), create_series()
    site.send_datasets([*earlier, *last[:2]], abort=True)
    assert [site.classify_series(one[0]) for one in (earlier, last)] == [INCONCLUSIVE, INCOMPLETE]

    first, second = create_series(), create_series()
    site.send_datasets([first[0], second[0], first[1], second[1]], abort=True)
    assert [site.classify_series(one[0]) for one in (first, second)] == [INCOMPLETE, INCOMPLETE]


def test_an_idle_association_only_delays_its_series(site):
    datasets = create_series()
    association = site.associate(datasets)
    for dataset in datasets:
        association.send_c_store(dataset)
    (acceptor,) = site.inbox.transfers
    acceptor.network_timeout = 0.01
    wait_until(lambda: association.is_aborted)
    assert site.classify_series(datasets[0]) == INCONCLUSIVE


def test_a_refused_instance_is_required_until_it_is_stored(site):
    datasets, other = create_series(), create_series()
    association = site.associate(datasets)
    for dataset in (*other, *datasets[:2]):
        association.send_c_store(dataset)
    site.inbox.size_bytes = 10**9
    assert association.send_c_store(datasets[3]).Status == 0xA700
    association.release()
    site.inbox.update_size()
    assert site.classify_series(other[0]) == COMPLETE
    assert site.send_and_classify(datasets[2:3]) == INCOMPLETE
    assert site.send_and_classify(datasets[3:]) == COMPLETE


def test_an_unreadable_instance_withholds_its_series(site):
    datasets = create_series()
    del datasets[-1].SeriesInstanceUID
    assert site.send_datasets(datasets) == [0, 0, 0, 0xC000]
    assert site.classify_series(datasets[0]) == INCOMPLETE


@pytest.mark.parametrize(("count", "expected"), [(2, INCOMPLETE), (4, INCONCLUSIVE)])
def test_late_instances_are_forwarded_alone_only_as_complete_volumes(site, count, expected):
    datasets = create_series({}, SECOND_ECHO)[: 2 * count]
    site.send_datasets(datasets[:count])
    completeness = site.check_series(datasets[0])
    series = site.spool.get_series(datasets[0].SeriesInstanceUID)
    series.begin_derivation(completeness.instances)
    series.derived_directory.mkdir()
    series.finish_delivery(completeness.geometry)
    site.inbox.remove_series(series)
    assert site.send_and_classify(datasets[count:]) == expected
    assert site.send_and_classify(datasets[:count]) == COMPLETE


def test_a_multi_frame_instance_is_complete_even_after_an_abort(site):
    datasets = create_series(SOPClassUID=uid.EnhancedMRImageStorage, ImagesInAcquisition=4)
    enhanced = datasets[0]
    enhanced.NumberOfFrames = 4
    enhanced.PerFrameFunctionalGroupsSequence = [Dataset() for _ in datasets]
    for groups, dataset in zip(enhanced.PerFrameFunctionalGroupsSequence, datasets, strict=True):
        groups.PlanePositionSequence = [Dataset()]
        groups.PlanePositionSequence[0].ImagePositionPatient = dataset.ImagePositionPatient
    assert site.send_and_classify([enhanced], abort=True) == COMPLETE


@pytest.mark.filterwarnings("ignore::UserWarning:pydicom")
@pytest.mark.parametrize(
    ("case", "cause"),
    [
        ("ge_mprage_signed", "5 of 130 images"),
        ("philips_classic_mprage_sag", "6 of 170 slices"),
        ("philips_classic_echoes_mag_phase", "5 of 53 slices"),
        ("siemens_classic_3d", "4 of 208 slices"),
        ("siemens_xa_classic_jpeg_lossless", "6 of 96 slices"),
        ("uih_zero_filled_sag", "3 of 160 slices"),
        ("ge_implicit_vr", None),
        ("philips_enhanced_3d", None),
        ("siemens_xa_enhanced_3d", None),
    ],
)
def test_the_counts_of_real_scanners_are_read(site, shared, case, cause):
    with config.disable_value_validation():
        datasets = [dcmread(path) for path in sorted((shared / "formats" / case).iterdir())]
        assert not any(site.send_datasets(datasets))
        deficit = site.check_series(datasets[0]).deficit
    assert (deficit and deficit.cause.removesuffix(" were received")) == cause

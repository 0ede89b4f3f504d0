"""The node between two pynetdicom peers on loopback."""

import json
import os
import socket
import ssl
import threading

import numpy as np
import psutil
import pytest
from pydicom import config, uid
from pydicom.encaps import encapsulate
from support.certificates import Authority
from support.nodes import Site
from support.scans import PATIENT_ID, PATIENT_NAME, dicom_slices, phantom, save_dicom, snapshot

from holdstill.errors import HoldstillError
from holdstill.io.fingerprints import compute_digest
from holdstill.workflows.node.config import Destination, NodeConfig
from holdstill.workflows.node.spool import open_spool

WITHHELD = "kept for a retry, not forwarded"


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path)


def create_series(slice_count, **attributes):
    return dicom_slices(phantom((20, 18, slice_count)), **attributes)


def test_a_series_is_delivered_once_and_no_patient_data_remains(site):
    with config.disable_value_validation():
        slices = dicom_slices(
            SeriesInstanceUID="../../escape", SeriesDescription=PATIENT_NAME, ImagesInAcquisition=6
        )
    with site.archive.listen() as archive, site.run_node("--series", "plastic|localizer") as node:
        (listening,) = psutil.Process(node.process.pid).net_connections()
        assert listening.laddr == ("127.0.0.1", site.port)
        association = site.associate()
        assert association.send_c_echo().Status == 0
        association.release()

        assert not any(site.send_datasets([*reversed(slices), slices[0]]))
        node.wait_for_log("delivered 6 instances")
        node.wait_until_empty()
        derived = sorted(archive.datasets.values(), key=lambda dataset: dataset.InstanceNumber)
        pixels = np.stack([dataset.pixel_array for dataset in derived]).T
        np.testing.assert_array_equal(pixels, phantom().astype(np.uint16))

        ignored = {
            "own output": derived,
            "series filter": dicom_slices(),
            "localiser": dicom_slices(SeriesDescription="localizer"),
            "not an MR image": dicom_slices(SOPClassUID=uid.CTImageStorage),
        }
        for reason, datasets in ignored.items():
            assert not any(site.send_datasets(datasets))
            node.wait_for_log(reason)
        with config.disable_value_validation():
            assert not any(site.send_datasets(slices))
        node.wait_until_empty()
        assert archive.get_series_sizes() == [6]

        node.process.terminate()
        assert node.process.wait() == 0
    assert node.spool.stat().st_mode & 0o777 == 0o700
    remaining = repr(snapshot(site.directory))
    assert not any(text in remaining for text in (PATIENT_NAME, PATIENT_ID, "escape"))


def test_delivery_resumes_after_an_outage_a_late_instance_and_a_kill(site):
    slices, archive = dicom_slices(), site.archive
    archive.get_status = lambda event: 0xA700 if len(archive.datasets) == 4 else 0
    with site.run_node() as node:
        site.send_datasets(slices[:5])
        node.wait_for_log("cannot be reached: Connection refused")
        site.send_datasets(slices[5:])
        node.wait_for_log("correcting 6 instances")
        with archive.listen():
            node.wait_for_log("refused an instance with status 0xa700")
    archive.get_status, archive.request_count = lambda event: 0, 0
    with archive.listen(), site.run_node() as node:
        node.wait_until_empty()
    assert "correcting" not in node.log
    assert archive.request_count == 2
    assert archive.get_series_sizes() == [6]


def test_the_node_works_and_terminates_while_the_archive_is_unresponsive(site):
    is_storing, may_answer = threading.Event(), threading.Event()

    def block(event):
        is_storing.set()
        may_answer.wait()
        return 0

    site.archive.get_status = block
    with site.archive.listen(), site.run_node() as node:
        try:
            site.send_datasets(create_series(6))
            assert is_storing.wait(120)
            site.send_datasets(create_series(7))
            node.wait_for_log("correcting 7 instances")
            node.process.terminate()
            assert node.process.wait() == 0
            assert "did not answer" not in node.log
        finally:
            may_answer.set()


def test_incomplete_series_are_kept_past_the_timeout_and_a_restart_until_the_rest_arrives(site):
    counted = create_series(24, ImagesInAcquisition=24)
    aborted, gapped = create_series(7), create_series(8)
    with site.archive.listen() as archive:
        with site.run_node("--patience", 0) as node:
            site.send_datasets(counted[:12])
            site.send_datasets(aborted[:3], abort=True)
            site.send_datasets(gapped[:2] + gapped[3:])
            node.wait_for_log(WITHHELD, 3)
            assert "12 of 24 images" in node.log
        with site.run_node("--patience", 0) as node:
            node.wait_for_log(WITHHELD, 3)
            assert not archive.datasets
            site.send_datasets([*counted[12:], *aborted[3:], gapped[2]])
            node.wait_until_empty()
    assert archive.get_series_sizes() == [7, 8, 24]


def test_a_possibly_incomplete_series_is_delivered_after_the_timeout(site):
    earlier, confirmed = create_series(5), create_series(6, ImagesInAcquisition=6)
    with site.archive.listen() as archive:
        with site.run_node() as node:
            site.send_datasets([*earlier, *confirmed], abort=True)
            node.wait_for_log("delivered 6 instances")
            node.wait_for_log("possibly incomplete")
            assert archive.get_series_sizes() == [6]
        with site.run_node("--patience", 0) as node:
            node.wait_until_empty()
    assert archive.get_series_sizes() == [5, 6]


def test_a_late_instance_gives_a_new_series_if_the_earlier_ones_were_kept(site):
    slices = dicom_slices()
    with site.archive.listen() as archive, site.run_node("--keep", 600) as node:
        site.send_datasets(slices[:5])
        node.wait_for_log("delivered 5")
        site.send_datasets(slices[5:])
        node.wait_for_log("delivered 6")
    assert archive.get_series_sizes() == [5, 6]


def test_a_series_with_a_refused_instance_is_withheld_and_evicted_only_for_space(site):
    large = dicom_slices(phantom((64, 64, 12)))
    with site.archive.listen() as archive:
        with site.run_node("--spool-limit", 4e-5, "--patience", 0) as node:
            assert site.send_datasets(large) == [0] * 4 + [0xA700] * 8
            assert sum(map(len, snapshot(node.spool / "series").values())) <= 4e4
            node.wait_for_log(WITHHELD)
            assert len(list(node.spool.glob("series/*/received/*.dcm"))) == 4
            assert not any(site.send_datasets(dicom_slices()))
            node.wait_for_log("removed undelivered, because the spool is full")
            node.wait_until_empty()
        with site.run_node("--patience", 0) as node:
            site.send_datasets(large[4:])
            node.wait_for_log("4 refused or evicted instances")
            site.send_datasets(large[:4])
            node.wait_until_empty()
    assert archive.get_series_sizes() == [6, 12]


def create_encapsulated(sop_class, transfer_syntax, **attributes):
    dataset = dicom_slices(SOPClassUID=sop_class, **attributes)[0]
    dataset.add_new("PixelData", "OB", encapsulate([b"\xff\xd8\xff\xd9"]))
    dataset["PixelData"].is_undefined_length = True
    dataset.file_meta.TransferSyntaxUID = transfer_syntax
    return dataset


def test_unsupported_objects_do_not_affect_the_rest_of_a_transfer(site):
    slices, deflated = create_series(6), create_series(7)
    for dataset in deflated:
        dataset.file_meta.TransferSyntaxUID = uid.DeflatedExplicitVRLittleEndian
    same_series = {"SeriesInstanceUID": slices[0].SeriesInstanceUID}
    palette = dicom_slices(SOPClassUID=uid.ColorPaletteStorage)[0]
    del palette.SeriesInstanceUID
    unsupported = [
        create_encapsulated(uid.SecondaryCaptureImageStorage, uid.JPEGBaseline8Bit),
        create_encapsulated(uid.VideoEndoscopicImageStorage, uid.MPEG4HP41),
        create_encapsulated(
            uid.MRImageStorage, uid.JPEGBaseline8Bit, SamplesPerPixel=3, **same_series
        ),
        dicom_slices(SOPClassUID="1.3.12.2.1107.5.9.1", **same_series)[0],  # Siemens CSA
        dicom_slices(SOPClassUID="1.2.840.10008.5.1.4.1.1.6")[0],  # Retired
        palette,
    ]
    with site.archive.listen() as archive, site.run_node() as node:
        assert not any(site.send_datasets([*slices[:3], *unsupported, *slices[3:], *deflated]))
        node.wait_for_log("delivered", 2)
    assert archive.get_series_sizes() == [6, 7]


def create_volumes(*image_types, **attributes):
    """Return one series with a volume of 6 slices for each backslash-separated ImageType."""
    attributes |= {"StudyInstanceUID": uid.generate_uid(), "SeriesInstanceUID": uid.generate_uid()}
    return [
        dataset
        for image_type in image_types
        for dataset in dicom_slices(ImageType=image_type.split("\\"), **attributes)
    ]


def test_dixon_images_are_delivered_and_parameter_maps_are_ignored(site):
    maps = [rf"ORIGINAL\PRIMARY\{name} MAP\{name}\UNSPECIFIED" for name in ("T1", "T2", "B0")]
    philips_dixon = [rf"DERIVED\PRIMARY\{name}\{name}\DERIVED" for name in ("W", "F", "IP", "OP")]
    series = [
        *map(create_volumes, maps),
        create_volumes(r"DERIVED\PRIMARY\DIXON\WATER"),
        create_volumes(r"ORIGINAL\PRIMARY\DIXON\OUT_PHASE"),
        create_volumes(*philips_dixon, maps[2], ImagesInAcquisition=30),
    ]
    with site.archive.listen() as archive, site.run_node() as node:
        assert not any(site.send_datasets([dataset for one in series for dataset in one]))
        node.wait_until_empty()
    assert node.log.count("ignored: it is a computed map") == 4
    assert archive.get_series_sizes() == [6, 6, 24]


def test_a_series_is_delivered_once_an_ignored_series_completes_its_image_count(site):
    acquisition = {"StudyInstanceUID": uid.generate_uid(), "AcquisitionTime": "120000"}
    acquisition["ImagesInAcquisition"] = 12
    with site.archive.listen() as archive, site.run_node() as node:
        site.send_datasets(dicom_slices(**acquisition))
        node.wait_for_log("6 of 12 images")
        site.send_datasets(dicom_slices(ImageType=["ORIGINAL", "PRIMARY", "P"], **acquisition))
        node.wait_until_empty()
    assert archive.get_series_sizes() == [6]


def test_tls_with_a_default_openssl_authority_and_only_allowed_titles(site):
    authority, other = (Authority(site.directory / name) for name in ("site", "other"))
    identity = authority.issue_certificate("peer")
    client = authority.create_context(identity, ssl.Purpose.SERVER_AUTH)
    server = authority.create_context(identity, ssl.Purpose.CLIENT_AUTH)
    options = ["--tls-cert", identity, "--tls-ca", authority.certificate, "--allow", "SCANNER"]
    with site.archive.listen(server) as archive, site.run_node(*options) as node:
        assert not site.associate().is_established
        node.wait_for_log("check that the peer uses TLS")
        for untrusted, cause in (
            (other.issue_certificate("peer"), "unable to get local issuer certificate"),
            (None, "peer did not return a certificate"),
        ):
            context = authority.create_context(untrusted, ssl.Purpose.SERVER_AUTH)
            assert not site.associate(tls_context=context).is_established
            node.wait_for_log(cause)
        with socket.create_connection(("127.0.0.1", site.port)):  # An idle peer blocks no other.
            assert site.associate(title="UNLISTED", tls_context=client).is_rejected
        node.wait_for_log("'UNLISTED' at 127.0.0.1: Calling AE title not recognised")
        assert not any(site.send_datasets(dicom_slices(), tls_context=client))
        node.wait_for_log("delivered")
    assert archive.get_series_sizes() == [6]


def write_first_release_series(spool, received, derived=(), markers=()):
    """Write a series in the layout of spool format 1, which had no journals at first."""
    directory = spool / "series" / compute_digest(received[0].SeriesInstanceUID)
    (directory / "received").mkdir(parents=True)
    instances = [compute_digest(dataset.SOPInstanceUID) for dataset in received]
    for instance, dataset in zip(instances, received, strict=True):
        dataset.save_as(directory / "received" / f"{instance}.dcm", enforce_file_format=True)
    if derived:
        save_dicom(directory / "derived", derived)
        (directory / "sources.json").write_text(json.dumps({"instances": sorted(instances)}))
    for marker in markers:
        (directory / marker).touch()
    return directory


def test_a_spool_of_the_first_release_is_resumed(site):
    spool, archive = site.directory / "spool", site.archive
    interrupted, delivered, result = create_series(6), create_series(4), create_series(7)
    partial = create_series(8, ImagesInAcquisition=8)
    write_first_release_series(spool, create_series(5))
    write_first_release_series(spool, interrupted[:3], markers=["interrupted"])
    write_first_release_series(spool, create_series(7), result, markers=["sending"])
    write_first_release_series(spool, partial[:3], create_series(3))
    expired = write_first_release_series(spool, create_series(9)[:2], markers=["interrupted"])
    os.utime(expired, (0, 0))
    (spool / "spool.json").write_text('{"format_version": 1}')
    (spool / "delivered").mkdir()
    receipt = {"instances": [compute_digest(dataset.SOPInstanceUID) for dataset in delivered]}
    receipt_path = spool / "delivered" / f"{compute_digest(delivered[0].SeriesInstanceUID)}.json"
    receipt_path.write_text(json.dumps(receipt))
    archive.datasets = {dataset.SOPInstanceUID: dataset for dataset in result[:3]}

    with archive.listen(), site.run_node("--patience", 0) as node:
        node.wait_for_log(": delivered", 2)
        node.wait_for_log(WITHHELD, 3)
        node.wait_for_log("older than 30 days")
        assert archive.get_series_sizes() == [5, 7]
        site.send_datasets([*interrupted[3:], *partial[3:], *delivered])
        node.wait_until_empty()
    assert archive.get_series_sizes() == [5, 6, 7, 8]


def test_invalid_or_unsafe_settings_are_refused(tmp_path):
    assert Destination.parse("PACS@[::1]:104") == Destination("PACS", "::1", 104)
    with pytest.raises(HoldstillError, match="AET@HOST:PORT"):
        Destination.parse("localhost:104")
    for host in ("0.0.0.0", "", "::"):
        with pytest.raises(HoldstillError, match="--allow"):
            NodeConfig(104, Destination("PACS", "localhost", 104), tmp_path, host=host)


def test_a_spool_belongs_to_one_node_and_one_format(tmp_path):
    def get_error_message(root):
        with pytest.raises(HoldstillError) as caught, open_spool(root):
            pass
        return str(caught.value)

    with open_spool(tmp_path / "spool"):
        assert "another node" in get_error_message(tmp_path / "spool")
    assert "is not a spool" in get_error_message(tmp_path)
    (tmp_path / "spool" / "spool.json").write_text('{"format_version": 2}')
    assert "format version 2" in get_error_message(tmp_path / "spool")

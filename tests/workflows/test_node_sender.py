"""Forwarding: resumption, timeouts and the causes of failure."""

import socket
import ssl
import threading
import time
from contextlib import suppress

import pytest
from pydicom import uid
from support.certificates import Authority
from support.nodes import Archive
from support.scans import dicom_slices, save_dicom

from holdstill.errors import HoldstillError
from holdstill.workflows.node import sender
from holdstill.workflows.node.config import Destination, NodeConfig, TlsConfig
from holdstill.workflows.node.spool import open_spool


@pytest.fixture
def archive():
    return Archive()


@pytest.fixture
def files(tmp_path):
    return sorted(save_dicom(tmp_path / "derived").iterdir())


def create_sender(port, tls=None):
    destination = Destination("ARCHIVE", "127.0.0.1", port)
    return sender.Sender(NodeConfig(104, destination, spool=None, tls=tls))


def send_files(port, files, tls=None):
    stored = []
    create_sender(port, tls).send_files(files, stored.append)
    return stored


def test_a_duplicate_counts_as_stored(archive, files):
    with archive.listen():
        send_files(archive.port, files[:3])
        assert send_files(archive.port, files) == files
    assert archive.get_series_sizes() == [6]


@pytest.mark.parametrize(
    ("status", "stored_indices", "cause"),
    [
        (0xA700, [0, 1], "0xa700 .*Out of Resources"),
        (0xC123, [0, 1, 3, 4, 5], "0xc123 .*Cannot Understand"),
        (0xD000, [0, 1, 3, 4, 5], "0xd000 .*non-standard"),
    ],
)
def test_only_a_lack_of_resources_stops_at_a_refused_instance(
    archive, files, status, stored_indices, cause
):
    archive.get_status = lambda event: status if event.dataset.InstanceNumber == 3 else 0
    stored = []
    with archive.listen(), pytest.raises(HoldstillError, match=cause):
        create_sender(archive.port).send_files(files, stored.append)
    assert stored == [files[index] for index in stored_indices]


def test_acknowledgements_apply_to_one_destination_and_one_result(tmp_path):
    with open_spool(tmp_path / "spool") as spool:
        series = spool.get_series("1.2.3")
        files = sorted(save_dicom(series.derived_directory).iterdir())
        series.add_acknowledged("FIRST", files[0])
        with (series.directory / "acknowledged.jsonl").open("a") as journal:
            journal.write('\n["FIRST", "IM0')  # Truncated by a crash.
        series.add_acknowledged("FIRST", files[1])
        assert series.list_unacknowledged("FIRST") == files[2:]
        assert series.list_unacknowledged("SECOND") == files
        series.begin_derivation(frozenset())
        assert series.list_unacknowledged("FIRST") == files


def test_the_timeout_allows_for_the_upload(archive, tmp_path, monkeypatch):
    (dataset, *_) = dicom_slices()
    dataset.PixelData = bytes(4_000_000)
    files = list(save_dicom(tmp_path / "derived", [dataset]).iterdir())
    node_sender, stored = create_sender(archive.port), []
    monkeypatch.setattr(sender, "RESPONSE_TIMEOUT_SECONDS", 0.5)
    # To the sender, an upload that is still in the network's buffers is a late response.
    archive.get_status = lambda event: time.sleep(1.5) or 0
    with archive.listen():
        node_sender.send_files(files, stored.append)
    assert stored == files


def test_the_timeout_doubles_when_it_expires(archive, files, monkeypatch):
    node_sender, may_answer = create_sender(archive.port), threading.Event()
    monkeypatch.setattr(sender, "RESPONSE_TIMEOUT_SECONDS", 0.95)
    archive.get_status = lambda event: may_answer.wait() and 0
    with archive.listen():
        try:
            for seconds in (1, 2):
                with pytest.raises(HoldstillError, match=f"did not answer .* in {seconds} s"):
                    node_sender.send_files(files, print)
        finally:
            may_answer.set()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"calling_titles": ["OTHER"]}, "rejected the association: Calling AE title"),
        ({"sop_class": uid.CTImageStorage}, "accepts no MR storage SOP class"),
        ({"sop_class": uid.EnhancedMRImageStorage}, "does not accept MR Image Storage"),
    ],
)
def test_a_failed_negotiation_names_its_cause(archive, files, options, cause):
    with archive.listen(**options), pytest.raises(HoldstillError, match=cause):
        send_files(archive.port, files)


def test_a_closed_connection_is_not_reported_as_unreachable(files):
    def close_connection():
        with suppress(OSError), server.accept()[0] as connection:
            connection.recv(2**16)

    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=close_connection).start()
        with pytest.raises(HoldstillError, match=r"closed the connection .* requires no TLS"):
            send_files(server.getsockname()[1], files)


def test_a_tls_failure_names_its_cause(archive, files, tmp_path):
    authority, other = Authority(tmp_path / "site"), Authority(tmp_path / "other")
    identity = authority.issue_certificate("node")
    tls = TlsConfig(identity, authority=authority.certificate)
    for trusted, server_identity, cause in (
        (authority, other.issue_certificate("archive"), "unable to get local issuer certificate"),
        (authority, authority.issue_certificate("moved", "127.0.0.2"), "IP address mismatch"),
        (other, identity, "this node's (TLS )?certificate"),
    ):
        context = trusted.create_context(server_identity, ssl.Purpose.CLIENT_AUTH)
        with archive.listen(context), pytest.raises(HoldstillError, match=cause):
            send_files(archive.port, files, tls)
    with archive.listen(), pytest.raises(HoldstillError, match="check that the peer uses TLS"):
        send_files(archive.port, files, tls)
    assert not archive.datasets

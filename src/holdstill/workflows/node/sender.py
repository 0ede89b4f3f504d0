"""The Storage SCU that forwards results to the destination."""

import socket
import ssl
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import cast

from pydicom import dcmread
from pydicom.uid import ExplicitVRLittleEndian, ImplicitVRLittleEndian
from pynetdicom import AE, evt
from pynetdicom.association import Association
from pynetdicom.status import STORAGE_SERVICE_CLASS_STATUS, code_to_category
from pynetdicom.transport import AssociationSocket

from holdstill.errors import HoldstillError
from holdstill.io.dicom.assembly import MR_IMAGE_CLASSES
from holdstill.workflows.node.config import NodeConfig
from holdstill.workflows.node.transport import SocketFactory, describe_socket_error

RESPONSE_TIMEOUT_SECONDS = 30.0
MIN_UPLOAD_BYTES_PER_SECOND = 32_000
_MAX_TIMEOUT_FACTOR = 32
_DUPLICATE_INSTANCE = 0x0111
_OUT_OF_RESOURCES = range(0xA700, 0xA800)


class Sender:
    """One thread at a time may call `send_files`. Any thread may call `stop`."""

    def __init__(self, config: NodeConfig) -> None:
        self._destination = config.forward
        self._tls_context = None
        if config.tls and config.forward_tls:
            self._tls_context = config.tls.create_context(ssl.Purpose.SERVER_AUTH)
        self._entity = AE(config.title)
        self._entity.connection_timeout = self._entity.acse_timeout = RESPONSE_TIMEOUT_SECONDS
        # pynetdicom's idle timer counts an upload as idle time.
        self._entity.network_timeout = None
        for sop_class in MR_IMAGE_CLASSES:
            # One context each, so that explicit VR is used wherever it is accepted at all.
            for syntax in (ExplicitVRLittleEndian, ImplicitVRLittleEndian):
                self._entity.add_requested_context(sop_class, syntax)
        self._timeout_factor = 1
        self._socket: socket.socket | None = None
        self._socket_errors: list[OSError] = []
        self._is_stopped = False

    def send_files(self, files: Sequence[Path], on_stored: Callable[[Path], None]) -> None:
        """Send `files`, and call `on_stored` for each that the destination has or already had.

        Raises `HoldstillError` with the cause unless the destination has stored all of them.
        """
        if not files:
            return
        association = self._open_association()
        refusals = []
        try:
            for index, file in enumerate(files):
                status = self._send_file(association, file, message_id=index % 0xFFFF + 1)
                # The UIDs are this node's own, so a duplicate is from a lost acknowledgement.
                is_duplicate = status == _DUPLICATE_INSTANCE
                if is_duplicate or code_to_category(status) in ("Success", "Warning"):
                    on_stored(file)
                else:
                    refusals.append(status)
                if status in _OUT_OF_RESOURCES:
                    break
        finally:
            association.release()
        if refusals:
            _, meaning = STORAGE_SERVICE_CLASS_STATUS.get(refusals[0], (None, "non-standard"))
            raise HoldstillError(
                f"{self._destination} refused an instance with status {refusals[0]:#06x} "
                f"({meaning})"
            )
        self._timeout_factor = 1

    def stop(self) -> None:
        """Make `send_files` fail without waiting for the current upload."""
        self._is_stopped = True
        if self._socket:
            # SSLSocket.shutdown would also disable encryption for the thread that is sending.
            with suppress(OSError):
                socket.socket.shutdown(self._socket, socket.SHUT_RDWR)

    def _open_association(self) -> Association:
        destination = self._destination
        self._socket = None
        errors = self._socket_errors = []
        factory = SocketFactory(
            self._tls_context, RESPONSE_TIMEOUT_SECONDS, lambda error, _: errors.append(error)
        )
        start_time = time.monotonic()
        try:
            association = self._entity.associate(
                destination.host,
                destination.port,
                ae_title=destination.title,
                tls_args=(cast(ssl.SSLContext, factory), destination.host),
                evt_handlers=[(evt.EVT_CONN_OPEN, self._on_connected)],
            )
        except OSError as error:
            raise HoldstillError(f"{destination} cannot be resolved: {error}") from error
        if association.is_established:
            return association
        response = association.acceptor.primitive
        if association.is_rejected and response:
            cause = f"rejected the association: {response.reason_str}"
        elif association.rejected_contexts:
            cause = "accepts no MR storage SOP class in a little-endian transfer syntax"
        elif errors and isinstance(errors[0], ssl.SSLError):
            cause = f"has no TLS session: {describe_socket_error(errors[0])}"
        elif errors and not self._socket:
            cause = f"cannot be reached: {describe_socket_error(errors[0])}"
        elif time.monotonic() - start_time >= RESPONSE_TIMEOUT_SECONDS:
            cause = f"did not answer the association request in {RESPONSE_TIMEOUT_SECONDS:.0f} s"
        else:
            hint = "accepts this node's certificate" if self._tls_context else "requires no TLS"
            cause = f"closed the connection during the association request; check that it {hint}"
        raise HoldstillError(f"{destination} {cause}")

    def _on_connected(self, event: evt.Event) -> None:
        self._socket = cast(AssociationSocket, event.assoc.dul.socket).socket
        self._set_timeout(event.assoc, RESPONSE_TIMEOUT_SECONDS)
        if self._is_stopped:
            self.stop()

    def _set_timeout(self, association: Association, seconds: float) -> None:
        association.dimse_timeout = seconds
        # Without a socket timeout, aborting would block on a peer that has stopped reading.
        if self._socket:
            with suppress(OSError):
                self._socket.settimeout(seconds)

    def _send_file(self, association: Association, file: Path, message_id: int) -> int:
        """Return the status of the C-STORE response."""
        # The DIMSE timer starts before the upload does.
        upload_seconds = file.stat().st_size / MIN_UPLOAD_BYTES_PER_SECOND
        timeout = (RESPONSE_TIMEOUT_SECONDS + upload_seconds) * self._timeout_factor
        self._set_timeout(association, timeout)
        dataset = dcmread(file)
        if all(
            context.abstract_syntax != dataset.SOPClassUID
            for context in association.accepted_contexts
        ):
            raise HoldstillError(f"{self._destination} does not accept {dataset.SOPClassUID.name}")
        start_time = time.monotonic()
        # pynetdicom raises RuntimeError if the association has already ended.
        with suppress(RuntimeError):
            if "Status" in (response := association.send_c_store(dataset, message_id)):
                return int(response.Status)
        if time.monotonic() - start_time >= timeout:
            self._timeout_factor = min(2 * self._timeout_factor, _MAX_TIMEOUT_FACTOR)
            cause = f"did not answer a C-STORE request in {timeout:.0f} s"
        elif self._socket_errors:
            cause = f"lost the connection: {describe_socket_error(self._socket_errors[0])}"
        else:
            cause = "aborted the association"
        raise HoldstillError(f"{self._destination} {cause}")

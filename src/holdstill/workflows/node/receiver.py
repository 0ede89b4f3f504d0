"""The Verification and Storage SCP."""

import logging
import ssl
from contextlib import suppress
from typing import cast

from pynetdicom import AE, evt
from pynetdicom.dimse_primitives import C_STORE

from holdstill.errors import HoldstillError
from holdstill.io.dicom.assembly import MR_IMAGE_CLASSES
from holdstill.io.fingerprints import compute_digest
from holdstill.workflows.node import admission
from holdstill.workflows.node.config import NodeConfig
from holdstill.workflows.node.counts import read_image_count
from holdstill.workflows.node.headers import InstanceHeader, parse_header
from holdstill.workflows.node.inbox import Inbox
from holdstill.workflows.node.spool import Series, Spool, TransferState
from holdstill.workflows.node.transport import SocketFactory, describe_socket_error

log = logging.getLogger(__name__)

SUCCESS, OUT_OF_RESOURCES, CANNOT_UNDERSTAND = 0x0000, 0xA700, 0xC000
IDLE_TIMEOUT_SECONDS = 60.0


class Receiver:
    def __init__(self, config: NodeConfig, spool: Spool, inbox: Inbox) -> None:
        self._config, self._spool, self._inbox = config, spool, inbox
        self._entity = AE(config.title)
        self._entity.require_calling_aet = list(config.allowed_titles)
        self._entity.maximum_pdu_size = 2**17
        self._entity.network_timeout = IDLE_TIMEOUT_SECONDS
        admission.accept_all_storage(self._entity)

    def start(self) -> None:
        config = self._config
        tls_context = config.tls.create_context(ssl.Purpose.CLIENT_AUTH) if config.tls else None
        factory = SocketFactory(tls_context, IDLE_TIMEOUT_SECONDS, _log_socket_error)
        try:
            self._entity.start_server(
                (config.host, config.port),
                block=False,
                ssl_context=cast(ssl.SSLContext, factory),
                evt_handlers=[
                    (evt.EVT_REQUESTED, admission.select_transfer_syntaxes),
                    (evt.EVT_C_STORE, self._on_store),
                    (evt.EVT_RELEASED, self._on_end),
                    (evt.EVT_ABORTED, self._on_end),
                    (evt.EVT_REJECTED, _log_rejection),
                ],
            )
        except OSError as error:
            cause = error.strerror or error
            raise HoldstillError(
                f"cannot listen on {config.host}:{config.port}: {cause}"
            ) from error

    def stop(self) -> None:
        self._entity.shutdown()

    def _on_store(self, event: evt.Event) -> int:
        request = cast(C_STORE, event.request)
        series, header, reason = None, None, None
        instance = compute_digest(str(request.AffectedSOPInstanceUID))
        try:
            dataset = event.dataset
            series = self._spool.get_series(str(dataset.SeriesInstanceUID))
            instance = compute_digest(str(dataset.SOPInstanceUID))
            reason = admission.find_reason_to_ignore(dataset, self._config.series_pattern)
            if read_image_count(dataset):
                header = parse_header(dataset)
        # The exception's text is not logged, because it can quote the header.
        except Exception:
            if request.AffectedSOPClassUID not in MR_IMAGE_CLASSES:
                reason = admission.NOT_MR_IMAGE
            if not reason:
                log.warning("%s: refused an instance that cannot be parsed", _get_label(series))
                return self._refuse_instance(event, series, instance, CANNOT_UNDERSTAND)
        try:
            self._accept_instance(event, series, instance, header, reason)
        except (HoldstillError, OSError) as error:
            log.error("%s: refused an instance: %s", _get_label(series), error)
            # An ignored instance is never stored, so the series must not wait for it.
            expected_series = None if reason else series
            return self._refuse_instance(event, expected_series, instance, OUT_OF_RESOURCES)
        return SUCCESS

    def _accept_instance(
        self,
        event: evt.Event,
        series: Series | None,
        instance: str,
        header: InstanceHeader | None,
        reason_to_ignore: str | None,
    ) -> None:
        with self._inbox.lock:
            transfer = self._inbox.transfers[event.assoc]
            if series and not reason_to_ignore:
                self._inbox.store_instance(transfer, series, instance, event.encoded_dataset())
            elif series not in transfer.ignored_series:
                transfer.ignored_series.add(series)
                log.info("%s: ignored: it %s", _get_label(series), reason_to_ignore)
            if header:
                self._inbox.record_images(header)

    def _refuse_instance(
        self, event: evt.Event, series: Series | None, instance: str, status: int
    ) -> int:
        # If the disk is full, the marker of the interrupted transfer withholds the series.
        with self._inbox.lock, suppress(OSError):
            self._inbox.record_refusal(self._inbox.transfers[event.assoc], series, instance)
        return status

    def _on_end(self, event: evt.Event) -> None:
        state = TransferState.INTERRUPTED
        if event.event == evt.EVT_RELEASED:
            state = TransferState.RELEASED
        elif event.assoc.dul.idle_timer_expired() and event.assoc.dimse.message is None:
            # Some senders keep an association open for later use.
            state = TransferState.SUSPENDED
        with self._inbox.lock:
            self._inbox.end_transfer(event.assoc, state)


def _get_label(series: Series | None) -> str:
    return str(series or "unidentified series")


def _log_rejection(event: evt.Event) -> None:
    caller, response = event.assoc.requestor, event.assoc.acceptor.primitive
    reason = response.reason_str if response else "no reason given"
    log.warning(
        "rejected an association from %r at %s: %s", caller.ae_title, caller.address, reason
    )


def _log_socket_error(error: OSError, peer: str) -> None:
    log.warning("the connection from %s failed: %s", peer, describe_socket_error(error))

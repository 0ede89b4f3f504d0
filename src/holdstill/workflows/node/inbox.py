"""Writes received instances to the spool, within its size limit, and tracks their transfers."""

import logging
import threading
import time
from collections import defaultdict
from dataclasses import dataclass, field

from holdstill.errors import HoldstillError
from holdstill.io.atomic import remove_whole
from holdstill.workflows.node.headers import InstanceHeader
from holdstill.workflows.node.spool import Series, Spool, TransferState, write_file

log = logging.getLogger(__name__)


@dataclass
class Transfer:
    """The state of one association."""

    series: set[Series] = field(default_factory=set)
    """The series of which it has offered an instance for storage."""
    current_series: Series | None = None
    is_interleaved: bool = False
    """Whether the sender has returned to an earlier series, so that any can be unfinished."""
    ignored_series: set[Series | None] = field(default_factory=set)
    refused: dict[str, Series | None] = field(default_factory=dict)
    """The instances that were refused and not stored afterwards, with their series."""


class Inbox:
    """Hold `lock` to call a method or to modify the spool.

    An association is identified by the thread that serves it.
    """

    def __init__(self, spool: Spool, max_size_bytes: int) -> None:
        self.lock = threading.Lock()
        self.size_bytes = spool.compute_size_bytes()
        self.transfers: dict[threading.Thread, Transfer] = defaultdict(Transfer)
        self.evictable: list[Series] = []
        """The series that may be removed when the spool is full, in order of removal."""
        self.journal_times: dict[str, float] = {}
        """The monotonic time of the last entry in each image journal."""
        self._spool, self._max_size_bytes = spool, max_size_bytes
        self._transfer_times: dict[Series, float] = defaultdict(time.monotonic)
        self._growth_times: dict[Series, float] = defaultdict(time.monotonic)

    @property
    def is_over_limit(self) -> bool:
        return self.size_bytes > self._max_size_bytes

    def update_size(self) -> None:
        self.size_bytes = self._spool.compute_size_bytes()

    def get_last_transfer_time(self, series: Series) -> float | None:
        """Return the monotonic time of the last transfer of `series`, or None during one."""
        # An association ends without an event if its thread raises an exception.
        for thread in [thread for thread in self.transfers if not thread.is_alive()]:
            del self.transfers[thread]
        if any(series in transfer.series for transfer in self.transfers.values()):
            return None
        return self._transfer_times[series]

    def get_last_growth_time(self, series: Series) -> float:
        """Return the monotonic time at which `series` last gained a new instance."""
        return self._growth_times[series]

    def store_instance(
        self, transfer: Transfer, series: Series, instance: str, content: bytes
    ) -> None:
        """Write an instance and flush it to disk. Raises `HoldstillError` if it does not fit."""
        self._switch_series(transfer, series)
        path = series.get_instance_path(instance)
        is_new = not path.exists()
        growth_bytes = len(content) - (0 if is_new else path.stat().st_size)
        if growth_bytes > 0:
            self._reserve_space(growth_bytes)
        write_file(path, content)
        self.size_bytes += growth_bytes
        transfer.refused.pop(instance, None)
        if is_new:
            self._growth_times[series] = time.monotonic()

    def record_images(self, header: InstanceHeader) -> None:
        """Count an instance, stored or ignored, towards the image count that it declares."""
        if header.journal_key:
            self._spool.get_image_journal(header.journal_key).append(header.records)
            self.journal_times[header.journal_key] = time.monotonic()

    def record_refusal(self, transfer: Transfer, series: Series | None, instance: str) -> None:
        """`series` is None if the instance is too damaged to identify it."""
        transfer.refused[instance] = series or transfer.current_series
        if series:
            self._switch_series(transfer, series)
            series.add_expected([instance])

    def end_transfer(self, thread: threading.Thread, state: TransferState) -> None:
        """`state` applies to the series that the sender was transferring last."""
        transfer = self.transfers.pop(thread, Transfer())
        for series in transfer.series:
            self._transfer_times[series] = time.monotonic()
            if series in transfer.refused.values():
                series.set_transfer_state(TransferState.INTERRUPTED)
            elif state is TransferState.INTERRUPTED:
                log.warning("%s: the association was aborted", series)
                # A concurrent association may have cleared the marker.
                if transfer.is_interleaved or series == transfer.current_series:
                    series.set_transfer_state(state)
            elif self.get_last_transfer_time(series) is not None:
                series.set_transfer_state(state)

    def remove_series(self, series: Series) -> None:
        remove_whole(series.directory)
        self._transfer_times.pop(series, None)
        self._growth_times.pop(series, None)
        if series in self.evictable:
            self.evictable.remove(series)
        self.update_size()

    def evict_series(self, series: Series, cause: str) -> None:
        """Remove an undelivered series. Its remainder alone will not count as complete."""
        series.add_expected(series.list_received())
        self.remove_series(series)
        log.error("%s: removed undelivered, because %s; send the whole series again", series, cause)

    def _switch_series(self, transfer: Transfer, series: Series) -> None:
        self._transfer_times[series] = time.monotonic()
        if series == transfer.current_series:
            return
        previous, transfer.current_series = transfer.current_series, series
        if series not in transfer.series:
            transfer.series.add(series)
            if series in self.evictable:
                self.evictable.remove(series)
            series.set_transfer_state(TransferState.INTERRUPTED)
            if previous and not transfer.is_interleaved:
                previous.set_transfer_state(TransferState.SUSPENDED)
            suffix = " again; only new instances will count" if series.read_delivered() else ""
            log.info("%s: arriving%s", series, suffix)
        elif not transfer.is_interleaved:
            transfer.is_interleaved = True
            for unfinished in transfer.series:
                unfinished.set_transfer_state(TransferState.INTERRUPTED)

    def _reserve_space(self, size_bytes: int) -> None:
        while self.size_bytes + size_bytes > self._max_size_bytes:
            if not self.evictable or size_bytes > self._max_size_bytes:
                raise HoldstillError(
                    f"the spool is full (--spool-limit {self._max_size_bytes / 1e9:g})"
                )
            self.evict_series(self.evictable[0], "the spool is full")

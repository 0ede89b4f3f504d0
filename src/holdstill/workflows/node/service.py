"""The node's main loop, which corrects complete series and delivers the results."""

import logging
import threading
import time
import warnings
from concurrent.futures import Future, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial

from holdstill.errors import HoldstillError, UnsuitableScanError
from holdstill.io import ScanFiles, names
from holdstill.io.atomic import remove_whole
from holdstill.workflows import remote
from holdstill.workflows.node.completeness import Completeness, Deficit, check_completeness
from holdstill.workflows.node.config import NodeConfig
from holdstill.workflows.node.inbox import Inbox
from holdstill.workflows.node.receiver import Receiver
from holdstill.workflows.node.sender import Sender
from holdstill.workflows.node.spool import RETENTION_DAYS, Series, Spool, open_spool
from holdstill.workflows.pool import WORKER_DIED, Worker
from holdstill.workflows.resources import usable_cores
from holdstill.workflows.tasks import Settings

log = logging.getLogger(__name__)

_POLL_INTERVAL_SECONDS = 0.25
_MAX_RETRY_DELAY_SECONDS = 60.0
_CLEANUP_INTERVAL_SECONDS = 3600.0


def run_node(config: NodeConfig, settings: Settings, stop: threading.Event) -> None:
    """Run a node until `stop` is set. Unfinished work is resumed at the next start."""
    # pydicom's warnings quote header values.
    warnings.filterwarnings("ignore", module="pydicom")
    with open_spool(config.spool) as spool, ExitStack() as stack:
        inbox = Inbox(spool, config.max_spool_bytes)
        scheduler = _Scheduler(config, settings, spool, inbox)
        stack.callback(scheduler.stop)
        scheduler.load_model()
        receiver = Receiver(config, spool, inbox)
        receiver.start()
        stack.callback(receiver.stop)
        log.info("%s listens on %s:%d", config.title, config.host, config.port)
        log.info("forwarding to %s; the spool is %s", config.forward, config.spool)
        delay = _POLL_INTERVAL_SECONDS
        while not stop.wait(delay):
            try:
                scheduler.poll()
                delay = _POLL_INTERVAL_SECONDS
            except (HoldstillError, OSError) as error:
                log.error("the spool is unavailable: %s", error)
                delay = _MAX_RETRY_DELAY_SECONDS


@dataclass
class _Status:
    """What is known of a series as of one transfer. The next transfer invalidates it."""

    transfer_time: float
    completeness: Completeness
    check_time: float
    failure: Deficit | None = None
    """Why the correction failed. The first failure is inconclusive, so it is tried again."""
    is_unsuitable: bool = False
    logged_message: str = ""
    retry_time: float = 0.0
    retry_delay: float = 0.5


@dataclass(frozen=True)
class _Job[Value]:
    series: Series
    status: _Status
    future: Future[Value]


class _Scheduler:
    """Runs at most one correction and one delivery at a time."""

    def __init__(self, config: NodeConfig, settings: Settings, spool: Spool, inbox: Inbox) -> None:
        self._config, self._settings, self._spool, self._inbox = config, settings, spool, inbox
        self._worker = Worker(usable_cores())
        self._sender = Sender(config)
        self._delivery_executor = ThreadPoolExecutor(1)
        self._correction: _Job[str] | None = None
        self._delivery: _Job[None] | None = None
        self._statuses: dict[Series, _Status] = {}
        self._cleanup_time = 0.0

    def load_model(self) -> None:
        self._worker.submit(remote.prepare, self._settings).result()

    def stop(self) -> None:
        self._sender.stop()
        self._worker.stop()
        self._delivery_executor.shutdown()

    def poll(self) -> None:
        with self._inbox.lock:
            if self._correction and self._correction.future.done():
                correction, self._correction = self._correction, None
                self._finish_correction(correction)
            if self._delivery and self._delivery.future.done():
                delivery, self._delivery = self._delivery, None
                self._finish_delivery(delivery)
            if time.monotonic() >= self._cleanup_time:
                self._cleanup_time = time.monotonic() + _CLEANUP_INTERVAL_SECONDS
                self._spool.remove_expired_records()
            spooled = self._spool.list_series()
        self._statuses = {key: self._statuses[key] for key in spooled if key in self._statuses}
        active = {job.series for job in (self._correction, self._delivery) if job}
        # Series that have never failed, or failed longest ago, are delivered first.
        retry_times = {series: status.retry_time for series, status in self._statuses.items()}
        for series in sorted(spooled, key=lambda series: retry_times.get(series, 0.0)):
            if series not in active and (status := self._update_status(series)):
                with self._inbox.lock:
                    if self._get_settled_time(series) == status.transfer_time:
                        self._advance_series(series, status)

    def _get_settled_time(self, series: Series) -> float | None:
        """Return the time of the last transfer of `series`, if the settle time has passed."""
        if not series.directory.exists():
            return None
        transfer_time = self._inbox.get_last_transfer_time(series)
        if transfer_time is None or time.monotonic() - transfer_time < self._config.settle_seconds:
            # A result from before a restart does not wait again.
            return transfer_time if series.derived_directory.exists() else None
        return transfer_time

    def _update_status(self, series: Series) -> _Status | None:
        """Return the status of a series that is settled and has undelivered instances."""
        with self._inbox.lock:
            if (transfer_time := self._get_settled_time(series)) is None:
                return None
            status = self._statuses.get(series)
            is_current = status is not None and status.transfer_time == transfer_time
            if status and is_current and not self._is_count_outdated(status):
                return status
            has_result = series.derived_directory.exists()
            if not has_result and series.list_received() <= series.read_delivered():
                if time.monotonic() - transfer_time >= self._config.keep_seconds:
                    self._inbox.remove_series(series)
                return None
            if series in self._inbox.evictable:
                self._inbox.evictable.remove(series)
        check_time = time.monotonic()
        # Reading the headers takes seconds, so it must not block the receiver.
        try:
            completeness = check_completeness(self._spool, series)
        except HoldstillError, OSError:
            raise
        except Exception as error:
            deficit = Deficit(f"a header cannot be parsed ({type(error).__name__})")
            completeness = Completeness(series.list_received(), "", frozenset(), deficit)
        if status and is_current:
            status.completeness, status.check_time = completeness, check_time
        else:
            status = self._statuses[series] = _Status(transfer_time, completeness, check_time)
        return status

    def _is_count_outdated(self, status: _Status) -> bool:
        """Whether images that can satisfy the series' declared count have arrived since."""
        settle_start = time.monotonic() - self._config.settle_seconds
        return status.completeness.deficit is not None and any(
            status.check_time < self._inbox.journal_times.get(key, 0.0) < settle_start
            for key in status.completeness.journal_keys
        )

    def _advance_series(self, series: Series, status: _Status) -> None:
        instances = status.completeness.instances
        if series.derived_directory.exists() and instances != series.read_sources():
            log.info("%s: discarding the result, because more instances have arrived", series)
            remove_whole(series.derived_directory)
            self._inbox.update_size()
            return
        has_result = series.derived_directory.exists()
        deficit = status.completeness.deficit
        if not (deficit and deficit.is_conclusive):
            deficit = status.failure or deficit
        stalled_seconds = time.monotonic() - self._inbox.get_last_growth_time(series)
        is_timed_out = stalled_seconds >= self._config.incomplete_series_timeout
        if deficit and (deficit.is_conclusive or not (is_timed_out or has_result)):
            self._withhold_series(series, status, deficit, is_timed_out)
        elif has_result:
            if not self._delivery and time.monotonic() >= status.retry_time:
                self._start_delivery(series, status)
        elif not self._correction and not self._is_backlogged():
            self._start_correction(series, status)

    def _withhold_series(
        self, series: Series, status: _Status, deficit: Deficit, is_timed_out: bool
    ) -> None:
        if is_timed_out and status.is_unsuitable:
            log.info("%s: ignored and removed: %s", series, deficit.cause)
            self._inbox.remove_series(series)
            return
        qualifier = "incomplete" if deficit.is_conclusive else "possibly incomplete"
        problem = "not corrected" if deficit is status.failure else qualifier
        action = "kept for a retry, not forwarded" if is_timed_out else "waiting for more instances"
        message = f"{problem}: {deficit.cause}; {action}"
        if message != status.logged_message:
            status.logged_message = message
            log.log(logging.ERROR if is_timed_out else logging.WARNING, "%s: %s", series, message)
        if is_timed_out and series.is_past_retention():
            self._inbox.evict_series(series, f"it is older than {RETENTION_DAYS} days")
        elif is_timed_out and series not in self._inbox.evictable:
            self._inbox.evictable.append(series)

    def _is_backlogged(self) -> bool:
        """Whether the spool is over its limit while results are waiting for the destination."""
        return self._inbox.is_over_limit and any(
            series.derived_directory.exists() and series not in self._inbox.evictable
            for series in self._statuses
        )

    def _start_correction(self, series: Series, status: _Status) -> None:
        instances = status.completeness.instances
        log.info("%s: correcting %d instances", series, len(instances))
        series.begin_derivation(instances)
        paths = tuple(map(series.get_instance_path, sorted(instances)))
        files = ScanFiles(series.directory, names.DICOM, paths)
        future = self._worker.submit(remote.derive, files, series.derived_directory, self._settings)
        self._correction = _Job(series, status, future)

    def _finish_correction(self, job: _Job[str]) -> None:
        error = job.future.exception()
        self._inbox.update_size()
        if error is None:
            job.status.failure = None
            log.info("%s: %s", job.series, job.future.result())
            return
        cause = WORKER_DIED if isinstance(error, BrokenProcessPool) else _describe_error(error)
        job.status.failure = Deficit(
            cause.removeprefix(f"{job.series.directory}: "),
            is_conclusive=job.status.failure is not None,
        )
        job.status.is_unsuitable = isinstance(error, UnsuitableScanError)

    def _start_delivery(self, series: Series, status: _Status) -> None:
        destination = str(self._config.forward)
        future = self._delivery_executor.submit(
            self._sender.send_files,
            series.list_unacknowledged(destination),
            partial(series.add_acknowledged, destination),
        )
        self._delivery = _Job(series, status, future)

    def _finish_delivery(self, job: _Job[None]) -> None:
        series, status = job.series, job.status
        if error := job.future.exception():
            status.retry_delay = min(2 * status.retry_delay, _MAX_RETRY_DELAY_SECONDS)
            status.retry_time = time.monotonic() + status.retry_delay
            cause = _describe_error(error)
            log.warning("%s: %s; trying again in %.0f s", series, cause, status.retry_delay)
            return
        instance_count = len(list(series.derived_directory.iterdir()))
        series.finish_delivery(status.completeness.geometry)
        self._statuses.pop(series, None)
        self._inbox.update_size()
        log.info("%s: delivered %d instances", series, instance_count)


def _describe_error(error: BaseException) -> str:
    """Only the messages of holdstill and of the operating system are free of patient data."""
    if isinstance(error, HoldstillError):
        return str(error)
    return (isinstance(error, OSError) and error.strerror) or type(error).__name__

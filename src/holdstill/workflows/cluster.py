"""Running tasks on a Dask cluster whose workers see the same files."""

import asyncio
import threading
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

from holdstill.errors import HoldstillError
from holdstill.workflows import remote, tls
from holdstill.workflows.extras import require_extra
from holdstill.workflows.pool import WORKER_DIED
from holdstill.workflows.tasks import Result, Settings, Task

if TYPE_CHECKING:
    from distributed import Client, Future

NO_WORKER_TIMEOUT_SECONDS = 60.0
"""How long a cluster that has lost all its workers is given to start a replacement."""
POLL_INTERVAL_SECONDS = 2.0


def run_on_cluster(
    tasks: Sequence[Task], settings: Settings, address: str, notify: Callable[[str], None]
) -> Generator[Result]:
    """Yield the results of `tasks`, whose paths must be absolute, as they arrive.

    Dask runs a dead worker's task again, and may run one twice; the manifest makes that harmless.
    `notify` receives a message whenever the run starts to wait for workers.
    """
    require_extra("cluster", "--scheduler")
    import distributed

    if Path(settings.model).is_dir() and settings.model != "default":
        settings = replace(settings, model=str(Path(settings.model).absolute()))
    with _connect_client(address) as client, _WorkerWatchdog(client, notify) as watchdog:
        try:
            settings_digest = watchdog.submit(remote.prepare, settings).result()
            futures = {
                watchdog.submit(remote.work, task, settings, settings_digest): task
                for task in tasks
            }
            for future in distributed.as_completed(futures, loop=client.loop):
                task = futures.pop(future)
                try:
                    yield future.result()
                except distributed.KilledWorker:
                    yield Result.problem(task, "failed", WORKER_DIED)
        except (distributed.CancelledError, distributed.KilledWorker, OSError) as error:
            cause = "all workers were lost" if watchdog.has_expired else "the cluster was lost"
            raise HoldstillError(
                f"{address}: {cause}; finished scans are kept, so run again to resume"
            ) from error


class _WorkerWatchdog:
    """Cancels the futures that it submitted once the cluster has lost all its workers.

    A cluster that has never had a worker is waited for, because its jobs may still be queued.
    """

    def __init__(self, client: Client, notify: Callable[[str], None]) -> None:
        self.has_expired = False
        self._client, self._notify = client, notify
        self._futures: WeakValueDictionary[object, Future[Any]] = WeakValueDictionary()
        self._stop_event = threading.Event()
        self._thread = threading.Thread(target=self._watch_workers, daemon=True)

    def submit(self, function: Callable[..., object], *arguments: object) -> Future[Any]:
        future: Future[Any] = self._client.submit(
            remote.call_on_cluster, function, *arguments, pure=False
        )
        self._futures[future.key] = future
        return future

    def __enter__(self) -> _WorkerWatchdog:
        self._thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._stop_event.set()
        self._thread.join(POLL_INTERVAL_SECONDS)

    def _watch_workers(self) -> None:
        idle_since: float | None = None
        has_seen_workers = False
        while not self._stop_event.wait(POLL_INTERVAL_SECONDS):
            # If the scheduler is lost, the client cancels the futures itself.
            with suppress(OSError, RuntimeError):
                if self._client.nthreads() and not self.has_expired:
                    idle_since, has_seen_workers = None, True
                elif idle_since is None:
                    idle_since = time.monotonic()
                    self._notify("The cluster has no workers; waiting for one.")
                elif time.monotonic() - idle_since > NO_WORKER_TIMEOUT_SECONDS and (
                    has_seen_workers or self._has_logged_worker_loss()
                ):
                    self.has_expired = True
                    self._client.cancel(list(self._futures.values()))

    def _has_logged_worker_loss(self) -> bool:
        # An expected removal is that of an idle worker, by a cluster that scales itself.
        events = (event for _, event in self._client.get_events("all"))
        return any(one.get("action") == "remove-worker" and not one["expected"] for one in events)


@contextmanager
def _connect_client(address: str) -> Iterator[Client]:
    import cloudpickle
    from distributed import Client, Security
    from distributed.comm.core import connect

    with ExitStack() as stack:
        try:
            # A client that fails to connect takes a minute to close, so a bare connection is tried
            # first. Closing it can break the scheduler's other TLS connections until it is patched.
            with asyncio.Runner() as runner:
                arguments = Security().get_connection_args("client")
                connection = runner.run(connect(address, **arguments))
                try:
                    client = stack.enter_context(Client(address, set_as_default=False))
                    if connection.peer_address.startswith("tls://"):
                        tls.dask_setup()
                        # By value, because holdstill need not be installed on the scheduler.
                        cloudpickle.register_pickle_by_value(tls)
                        client.run_on_scheduler(tls.dask_setup)
                finally:
                    connection.abort()
        except (OSError, ValueError, TypeError, RuntimeError) as error:
            raise HoldstillError(f"{address}: no scheduler can be reached: {error}") from error
        yield client

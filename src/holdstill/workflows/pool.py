"""Running tasks in worker processes on this machine.

Each worker is an executor of its own, so when one dies (a decoder crashes, or the system is out of
memory) the scan to blame is known and the others go on.
"""

import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from contextlib import ExitStack
from functools import cache
from multiprocessing.connection import Connection

from holdstill import startup
from holdstill.errors import HoldstillError
from holdstill.workflows import remote, resources
from holdstill.workflows.tasks import Result, Settings, Task

WORKER_DIED = "its worker died: out of memory, or a decoder crashed"


class Worker:
    """One process that keeps its model loaded, and is started again if it dies."""

    def __init__(self, threads: int) -> None:
        self._threads = threads
        self._executor: ProcessPoolExecutor | None = None

    def submit[**Arguments, Value](
        self,
        function: Callable[Arguments, Value],
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> Future[Value]:
        if self._executor:
            try:
                return self._executor.submit(function, *args, **kwargs)
            except BrokenProcessPool:
                self.stop()
        context = multiprocessing.get_context("spawn")
        lifeline, self._lifeline = context.Pipe(duplex=False)
        self._executor = ProcessPoolExecutor(1, context, _start, (self._threads, lifeline))
        return self._executor.submit(function, *args, **kwargs)

    def stop(self) -> None:
        """End the process at once, whatever it is doing."""
        if self._executor:
            self._lifeline.close()
            self._executor.shutdown(cancel_futures=True)
            self._executor = None


def run_locally(tasks: Sequence[Task], settings: Settings, jobs: int) -> Generator[Result]:
    """Results as they come. Scans wait their turn where together they would not fit in memory."""
    cores, memory = resources.usable_cores(), resources.usable_memory()
    jobs = max(1, min(jobs, cores, len(tasks), int(memory / resources.WORKER_BYTES / 2)))
    memory -= int(jobs * resources.WORKER_BYTES)
    need = cache(resources.memory_for)
    idle = [Worker(threads=cores // jobs) for _ in range(jobs)]
    waiting, crashed = deque(tasks), set[str]()
    running: dict[Future[Result], tuple[Worker, Task]] = {}

    def fits(task: Task) -> bool:
        beside = [other for _, other in running.values()]
        if not beside:
            return True
        # A scan whose worker died gets its second try with the machine to itself.
        alone = any(one.name in crashed for one in (task, *beside))
        return not alone and sum(need(one.scan) for one in (task, *beside)) <= memory

    with ExitStack() as stack:
        for worker in idle:
            stack.callback(worker.stop)
        try:
            loading = [worker.submit(remote.prepare, settings) for worker in idle]
            settings_digest = [future.result() for future in loading].pop()
        except BrokenProcessPool as error:
            raise HoldstillError("a worker died while it loaded the model") from error

        while waiting or running:
            while waiting and idle and fits(waiting[0]):
                worker, task = idle.pop(), waiting.popleft()
                running[worker.submit(remote.work, task, settings, settings_digest)] = worker, task
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                worker, task = running.pop(future)
                idle.append(worker)
                if not isinstance(future.exception(), BrokenProcessPool):
                    yield future.result()
                elif task.name in crashed:
                    yield Result.problem(task, "failed", WORKER_DIED)
                else:
                    crashed.add(task.name)
                    waiting.appendleft(task)


def _start(threads: int, lifeline: Connection) -> None:
    asked = os.environ.get("OMP_NUM_THREADS", "")
    threads = min(threads, int(asked)) if asked.isdigit() and int(asked) else threads
    os.environ["OMP_NUM_THREADS"] = os.environ["MKL_NUM_THREADS"] = str(threads)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent hears Ctrl-C too, and stops us.

    def exit_with_parent() -> None:
        lifeline.poll(None)  # Returns when the other end closes, which a kill does too.
        os._exit(1)

    threading.Thread(target=exit_with_parent, daemon=True).start()
    startup.avoid_page_faults()
    startup.load_torch()

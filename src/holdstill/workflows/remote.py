"""What is sent to workers. Naming these functions loads no torch in the process that sends them."""

from collections.abc import Callable
from pathlib import Path

from holdstill.io import ScanFiles
from holdstill.workflows import tls
from holdstill.workflows.tasks import Result, Settings, Task


def call_on_cluster[Value](function: Callable[..., Value], *arguments: object) -> Value:
    """Call `function` in a Dask worker, whose TLS connections are protected from then on."""
    tls.dask_setup()
    return function(*arguments)


def prepare(settings: Settings) -> str:
    from holdstill.workflows import worker

    return worker.prepare(settings)


def work(task: Task, settings: Settings, settings_digest: str) -> Result:
    from holdstill.workflows import worker

    return worker.work(task, settings, settings_digest)


def derive(files: ScanFiles, output: Path, settings: Settings) -> str:
    from holdstill.workflows import worker

    return worker.derive(files, output, settings)

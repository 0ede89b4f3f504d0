"""The folder that a run writes: the best model so far, checkpoints, and TensorBoard logs."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout
from torch.utils.tensorboard import SummaryWriter

from holdstill.errors import HoldstillError
from holdstill.io.atomic import PARTIAL_NAMES, contents, remove, wrap_write_errors
from holdstill.training.objectives.base import Validation

CHECKPOINTS, LOGS = "checkpoints", "logs"
CHECKPOINT_PATTERN = f"step-{'[0-9]' * 9}.safetensors"
_LOCK_NAME = ".lock"


def check_folder(output_directory: Path) -> Path:
    """Return `output_directory` resolved. Raise unless it is empty, absent or a training run."""
    directory = output_directory.resolve()
    checkpoints = directory / CHECKPOINTS
    is_empty = not directory.exists() or (
        directory.is_dir()
        and all(
            (entry == checkpoints and entry.is_dir()) or entry.match(PARTIAL_NAMES)
            for entry in contents(directory)
        )
    )
    is_run = (checkpoints / _LOCK_NAME).exists() or any(checkpoints.glob(CHECKPOINT_PATTERN))
    if not is_empty and not is_run:
        raise HoldstillError(
            f"{output_directory}: exists already, and is not a training run to resume"
        )
    return directory


class Log:
    """TensorBoard's record of a run."""

    def __init__(self, writer: SummaryWriter) -> None:
        self._writer = writer

    def scalars(self, group: str, values: Mapping[str, float], step: int) -> None:
        for name, value in values.items():
            self._writer.add_scalar(f"{group}/{name}", value, step)

    def validation(self, validation: Validation, step: int) -> None:
        self.scalars("held out", validation.figures, step)
        for name, picture in validation.pictures.items():
            self._writer.add_image(name, picture.float().cpu(), step, dataformats="HW")
        self._writer.flush()


@contextmanager
def claim(output_directory: Path, step: int) -> Iterator[Log]:
    """Lock `output_directory`, delete its temporary files, and log from `step` onwards."""
    directory = check_folder(output_directory)
    checkpoints = directory / CHECKPOINTS
    with wrap_write_errors(output_directory):
        checkpoints.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(checkpoints / _LOCK_NAME).acquire(blocking=False)
        except Timeout as error:
            raise HoldstillError(f"{output_directory}: another run is training into it") from error
    with lock:
        if step == 0 and any(checkpoints.glob(CHECKPOINT_PATTERN)):
            raise HoldstillError(
                f"{output_directory}: another run has trained into it; run again to resume that"
            )
        for temporary_path in [*directory.glob(PARTIAL_NAMES), *checkpoints.glob(PARTIAL_NAMES)]:
            remove(temporary_path)
        with SummaryWriter(directory / LOGS, purge_step=step + 1) as writer:
            yield Log(writer)

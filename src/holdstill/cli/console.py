"""What the user sees. Results go to standard output; progress and faults to standard error."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich import progress as bars
from rich.console import Console

errors = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def printable(text: str) -> str:
    """One line, in which a file's name cannot act on the terminal."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def say(text: str) -> None:
    print(printable(text))


def note(text: str, style: str | None = None) -> None:
    errors.print(printable(text), style=style)


def complain(text: str) -> None:
    note(f"holdstill: {text}", "red")


def print_json(content: object) -> None:
    print(json.dumps(content, allow_nan=False))


def progress_bar(*columns: bars.ProgressColumn) -> bars.Progress:
    """A bar that is drawn only on a terminal, and leaves nothing behind."""
    return bars.Progress(
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        *columns,
        bars.TimeElapsedColumn(),
        console=errors,
        transient=True,
        redirect_stdout=False,
        disable=not errors.is_terminal,
    )


@contextmanager
def steps(first: str) -> Iterator[Callable[[str, float], None]]:
    """Show the progress of one scan; gives the function to tell each step to."""
    with progress_bar() as bar:
        task = bar.add_task(first, total=None)
        yield lambda step, done: bar.update(task, description=step, total=1, completed=done)

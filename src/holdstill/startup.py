"""Starting and ending quickly, for our own processes: the command line and batch workers."""

import atexit
import ctypes
import gc
import os
import platform
import sys
from collections.abc import Callable
from importlib import import_module

M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4
"""From glibc's malloc.h."""
KEPT_BYTES = 1 << 30


def avoid_page_faults() -> None:
    """Call before torch loads. Its large temporary arrays then get huge pages, and reuse them."""
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_MAX, 0)
        libc.mallopt(M_TRIM_THRESHOLD, KEPT_BYTES)


def import_without(name: str, hidden: str) -> None:
    """Import a module as if `hidden`, which it would load but we do not need it to, were absent."""
    if hidden not in sys.modules:
        sys.modules[hidden] = None  # type: ignore[assignment]
        try:
            import_module(name)
        finally:
            del sys.modules[hidden]


def load_torch() -> None:
    """Importing torch makes many objects that live for good: spare them the garbage collector."""
    gc.disable()
    import_module("torch")
    gc.freeze()
    gc.enable()


def run_without_teardown(program: Callable[[], None]) -> None:
    """If the program succeeds, end after its exit handlers. Unloading torch takes 0.1 s more."""
    succeeded = False

    def leave() -> None:
        if succeeded:
            sys.stdout.flush()
            sys.stderr.flush()
            os._exit(0)

    atexit.register(leave)  # Handlers run in reverse order, so the program's come before it.
    try:
        program()
    except SystemExit as ending:
        succeeded = not ending.code
        raise

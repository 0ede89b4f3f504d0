"""Running the command line as a user does."""

import subprocess
import sys
import time

HOLDSTILL = [sys.executable, "-m", "holdstill"]


def holdstill(*words, status=0, **options):
    done = subprocess.run([*HOLDSTILL, *map(str, words)], capture_output=True, text=True, **options)
    assert done.returncode == status, done.stderr
    return done


def wait_until(condition, seconds=120):
    """The limit only keeps a broken test from hanging."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)
    return value

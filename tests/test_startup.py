import subprocess
import sys

import pytest

PROGRAM = """
import atexit, sys
from holdstill.startup import run_without_teardown

def program():
    atexit.register(print, "tidied")
    print("worked")
    {ending}

run_without_teardown(program)
"""


@pytest.mark.parametrize(("ending", "code"), [("sys.exit(0)", 0), ("sys.exit(3)", 3), ("1 / 0", 1)])
def test_a_quick_end_keeps_the_output_the_handlers_and_the_status(ending, code):
    words = [sys.executable, "-c", PROGRAM.format(ending=ending)]
    done = subprocess.run(words, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stdout.split()) == (code, ["worked", "tidied"])

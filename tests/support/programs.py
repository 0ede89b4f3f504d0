"""Outside programs that serve as references."""

import os
import re
import shutil
import subprocess

import pytest

# pynetdicom installs a storescu and an echoscu of its own beside Python; dcmtk's are the system's.
SYSTEM_PATH = os.pathsep.join(["/usr/bin", "/usr/sbin", "/usr/local/bin", "/opt/homebrew/bin"])


def program(name):
    found = shutil.which(name, path=SYSTEM_PATH)
    if not found:
        pytest.skip(f"{name} is not installed")
    return found


def dicom_errors(files):
    """The kinds of error that dciodvfy finds in each file, and dcentvfy between them."""
    files = [str(file) for file in files]
    commands = [[program("dciodvfy"), file] for file in files] + [[program("dcentvfy"), *files]]
    output = "".join(
        subprocess.run(command, capture_output=True, text=True, errors="replace").stderr
        for command in commands
    )
    errors = (line for line in output.splitlines() if line.startswith("Error"))
    return {re.sub(r" (in|for) file <.*", "", error) for error in errors}


def new_dicom_errors(sources, derived):
    # Enhanced MR makes acquisition details optional in derived images, which dciodvfy disputes.
    errors = dicom_errors(derived) - dicom_errors(sources)
    return {error for error in errors if "present when condition unsatisfied" not in error}

"""The examples in the manual's pages on use run as they are written."""

import json
import re
import shlex
import shutil
import tomllib
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
import typer
from support.scans import dicom_slices, phantom, save_dicom, save_nifti
from support.workflows import InProcess
from typer.testing import CliRunner

from holdstill.api.demo import INSTALL_IMAGE
from holdstill.cli import app
from holdstill.io import read_scan
from holdstill.io.traces import read_trace
from holdstill.workflows import batch

DOCS = Path(__file__).resolve().parents[1] / "docs"
JUDGED = (48, 48, 12)
"""A much smaller scan would pass every example by coming back unread."""


def read(page):
    return (DOCS / page).read_text(encoding="utf-8")


def examples(page, language):
    found = re.findall(rf"^```{language}\n(.*?)^```", read(page), re.DOTALL | re.MULTILINE)
    assert found
    return "".join(found)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(batch.Runner, "run", InProcess.run)
    save_nifti(tmp_path / "scan.nii.gz", phantom(JUDGED))
    save_nifti(tmp_path / "study" / "T1.nii", phantom(JUDGED))
    save_dicom(tmp_path / "dicom" / "t1", dicom_slices(phantom(JUDGED)))


def run(line):
    result = CliRunner().invoke(app, shlex.split(line)[1:], catch_exceptions=False)
    assert result.exit_code == 0, line
    assert "Too small" not in result.stdout, f"{line}: the model never ran"
    return result.stdout


def run_commands(page):
    for line in examples(page, "sh").splitlines():
        run(line)


def first_column(page, heading):
    """The names in code type that open the rows of the tables under a heading."""
    section = read(page).split(f"# {heading}\n")[1].split("\n#")[0]
    return set(re.findall(r"`(\w+)`", "".join(re.findall(r"^\|[^|]*", section, re.MULTILINE))))


def test_commands():
    run_commands("commands.md")
    nodded, again = (nib.load(f"{name}.nii.gz").get_fdata() for name in ("nodded", "again"))
    np.testing.assert_allclose(again, nodded, atol=0.05)
    assert read_scan("t1_corrected").volumes[0].shares_grid_with(read_scan("t1.nii.gz").volumes[0])


def test_batches():
    run_commands("batches.md")
    assert Path("corrected/reports/T1.nii.html").exists()


def test_the_readme():
    shutil.copytree("dicom/t1", "dicom_folder")
    run_commands("../README.md")
    exec(examples("../README.md", "python"), {})
    assert Path("grades.tsv").exists()


def test_the_json_fields_are_those_that_are_printed():
    (record,) = json.loads(run("holdstill correct scan.nii.gz -o out.nii --fast --json"))
    assert first_column("commands.md", "JSON") == record.keys()


@pytest.mark.parametrize(
    ("page", "commands"),
    [("commands.md", ["correct", "simulate", "evaluate"]), ("simulation.md", ["simulate"])],
)
def test_the_options_that_are_named_exist(page, commands):
    known = typer.main.get_command(app).commands
    options = {name for one in commands for option in known[one].params for name in option.opts}
    assert set(re.findall(r"`(--[a-z-]+)", read(page))) - options <= {"--no-deps"}  # pip's


def test_installing_names_real_extras_and_the_demo_s_image():
    extras = tomllib.loads(read("../pyproject.toml"))["project"]["optional-dependencies"]
    for page in ("../README.md", "contributing.md"):
        (extra,) = re.findall(r'"\.\[(\w+)\]"', examples(page, "console"))
        assert extra in extras
    for page in ("../README.md", "commands.md"):
        assert INSTALL_IMAGE in examples(page, "console")


def test_links_lead_somewhere():
    for page in [DOCS.parent / "README.md", *DOCS.glob("*.md")]:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
            target = page.parent / path if path else page
            assert target.exists(), (page.name, path)
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text("utf-8").lower(), re.MULTILINE)
                assert anchor in [re.sub(r"[^\w-]", "", h.replace(" ", "-")) for h in headings]


def test_python():
    names = {}
    exec(examples("python.md", "python"), names)
    assert Path("converted.nii.gz").exists()
    results = {"assess": "grading", "correct": "result", "simulate": "moved"}
    for verb, name in results.items():
        (row,) = re.findall(rf"^\| `{verb}` \| `(\w+)` \|(.*)", read("python.md"), re.MULTILINE)
        assert type(names[name]).__name__ == row[0]
        assert set(re.findall(r"`(\w+)`", row[1])) <= set(dir(names[name]))


def test_the_trace():
    Path("trace.tsv").write_text(examples("formats.md", "tsv"))
    assert read_trace(Path("trace.tsv")).poses[-1].tolist() == [1.5, 0, -0.5, 2, 0, 0]

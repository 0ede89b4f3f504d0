import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support.scans import phantom, save_nifti

from holdstill.networks.drcyclegan import DRCycleGAN
from holdstill.networks.folder import save_model
from holdstill.networks.moconet import MoCoNet

CHECKOUT = Path(__file__).parents[2]


def run(module, *words):
    command = [sys.executable, "-m", module, *map(str, words)]
    done = subprocess.run(command, cwd=CHECKOUT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done


def test_the_page_is_built_and_a_second_run_measures_only_what_is_asked(tmp_path):
    pytest.importorskip("torchio")
    voxels = phantom((32, 40, 16))
    for name in ("clean/head", "clean/liver", "real/knee_rescan"):
        save_nifti(tmp_path / f"{name}.nii", voxels)
    save_nifti(tmp_path / "real/knee_moved.nii", (voxels + np.roll(voxels, 2, 1)) / 2)
    save_model(DRCycleGAN(2, residual=True), tmp_path / "models" / "untrained", {})
    save_model(MoCoNet(2, residual=True), tmp_path / "models" / "moconet", {})
    words = [tmp_path / "clean", tmp_path / "real", "-o", tmp_path / "out", "--count", 1]
    words += ["--slice-count", 2, "--models", tmp_path / "models"]

    run("benchmarks", *words)

    results = json.loads((tmp_path / "out/results.json").read_text())
    for suite in ("paper", "torchio", "breath", "real"):
        (case,) = results[suite].values()
        assert 0 < case["best blur"]["percentage_error"] <= case["input"]["percentage_error"]
        assert {"moconet", "fast", "default", "truth"} <= set(case)
    row = next(
        line
        for line in (tmp_path / "out/tables.md").read_text().splitlines()
        if "untrained" in line
    )
    assert row.count("(1.000, 1.00)") == 3
    assert "data:image/jpeg" in (tmp_path / "out/index.html").read_text()
    assert "MoCoNet against the size" in (tmp_path / "out/index.html").read_text()
    again = run("benchmarks", *words, "--redo", "fast").stderr.splitlines()
    assert [line.split(": ")[-1] for line in again] == ["fast"] * 4


def test_made_domains_share_nobody(tmp_path):
    for person in range(4):
        save_nifti(tmp_path / f"scans/sub-{person}.nii", phantom((32, 32, 8)))
    run("benchmarks.make_domains", tmp_path / "scans", tmp_path, "--repeats", 2)
    clean, corrupted = (
        [path.name.split("_")[0] for path in (tmp_path / domain).iterdir()]
        for domain in ("clean", "corrupted")
    )
    assert (len(clean), len(corrupted)) == (2, 4)
    assert set(clean).isdisjoint(corrupted)

"""Time every command and function, and their peers: python -m benchmarks.speed STILL_1MM_HEAD"""

import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, NamedTuple

import dicom2nifti
import nibabel
import torch
import torchio
import typer

import holdstill
from benchmarks.page import Table
from benchmarks.speed_inputs import FILES, FINE, HEAD, SERIES, STILL, make_inputs
from holdstill.cli.console import note
from holdstill.io import read_scan
from holdstill.networks.folder import save_model
from holdstill.networks.moconet import MoCoNet

VERBS: dict[str, Callable[[Path], object]] = {
    "assess": holdstill.assess,
    "correct": holdstill.correct,
    "correct --fast": partial(holdstill.correct, fast=True),
    "simulate": partial(holdstill.simulate, movements=2, seed=0),
    "evaluate": holdstill.evaluate,
}
SEEDS = range(5)
REPEATS = 3
"""For our commands on the 1 mm heads, which are short enough for a hiccup to matter."""
WATCH = """
import resource, subprocess, sys, time
started = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
kilobytes = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
print(time.perf_counter() - started, kilobytes * 1024 / 1e9)
"""


class Run(NamedTuple):
    seconds: float
    gigabytes: float


def measure(words: list[str | Path]) -> Run:
    """From a small process, because a child starts with its parent's peak memory as its own."""
    return Run(*map(float, subprocess.check_output([sys.executable, "-c", WATCH, *words]).split()))


def command(verb: str, scan: Path, *options: str | Path) -> Run:
    """The whole command, from starting Python to the written file: the median of a few runs."""
    repeats = REPEATS if scan.name in (FILES[HEAD], FILES[STILL]) and not options else 1
    return sorted(_run(verb, scan, *options) for _ in range(repeats))[repeats // 2]


def _run(verb: str, scan: Path, *options: str | Path) -> Run:
    words = [sys.executable, "-m", "holdstill", *verb.split(), scan, *options]
    if verb == "simulate":
        words += ["--motion", "sudden", "--movements", "2", "--seed", "0"]
    with TemporaryDirectory() as folder:
        if verb not in ("assess", "evaluate"):
            words += ["-o", Path(folder, scan.name)]
        run = measure(words)
    note(f"{verb} {scan.name}: {run.seconds:.1f} s, {run.gigabytes:.1f} GB")
    return run


def seconds(call: Callable[[], object]) -> float:
    started = time.perf_counter()
    call()
    return time.perf_counter() - started


def simulators(still: Path) -> tuple[float, float]:
    """Ours and TorchIO's, on a loaded image. The time of ours depends on when the head moves."""
    voxels = torch.from_numpy(nibabel.load(still).get_fdata(dtype="f4"))
    image, peer = torchio.ScalarImage(tensor=voxels[None]), torchio.RandomMotion(num_transforms=2)
    ours = partial(holdstill.simulate, voxels, voxel_size=(1, 1, 1), movements=2, severity=5)
    return (
        sum(seconds(partial(ours, seed=seed)) for seed in SEEDS) / len(SEEDS),
        sum(seconds(partial(peer, image)) for _ in SEEDS) / len(SEEDS),
    )


def readers(series: Path) -> tuple[float, float]:
    ours, peer = (
        lambda: read_scan(series).volumes[0].voxels(),
        lambda: dicom2nifti.dicom_series_to_nifti(series, None, reorient_nifti=False),
    )
    return min(seconds(ours) for _ in SEEDS), min(seconds(peer) for _ in SEEDS)


def main(
    head: Path,
    inputs: Annotated[Path, typer.Option(help="Where the scans are made.")] = Path("build/speed"),
) -> None:
    if not (inputs / "moconet").exists():
        inputs.mkdir(parents=True)
        make_inputs(head, inputs)
        save_model(MoCoNet(), inputs / "moconet", {})
    scans = {name: inputs / file for name, file in FILES.items()}
    runs = {name: {verb: command(verb, scan) for verb in VERBS} for name, scan in scans.items()}
    rows = [
        [name, *(f"{run.seconds:.1f} s, {run.gigabytes:.1f} GB" for run in row.values())]
        for name, row in runs.items()
    ]
    for name in (next(iter(FILES)), HEAD):
        times = (seconds(partial(function, scans[name])) for function in VERBS.values())
        rows.append([f"{name}, in Python", *(f"{taken:.1f} s" for taken in times)])
    print(Table("Times", ["Scan", *(f"`{verb}`" for verb in VERBS)], rows).markdown())

    moconet = command("correct", scans[HEAD], "--model", inputs / "moconet").seconds
    pairs = [
        *((f"`{verb}`", "MoCoNet", runs[HEAD][verb].seconds, moconet) for verb in list(VERBS)[:3]),
        ("`correct`, still", "MoCoNet", runs[STILL]["correct"].seconds, moconet),
        ("`simulate`, in Python", "TorchIO", *simulators(scans[STILL])),
        ("Reading DICOM", "dicom2nifti", *readers(scans[SERIES])),
        (f"`correct`, {HEAD}", FINE, runs[HEAD]["correct"].seconds, runs[FINE]["correct"].seconds),
    ]
    rows = [
        [what, f"{ours:.2f}", peer, f"{theirs:.2f}", f"{theirs / ours:.1f}"]
        for what, peer, ours, theirs in pairs
    ]
    print(
        Table("Ratios", ["What", "Seconds", "Against", "Seconds", "Times faster"], rows).markdown()
    )


if __name__ == "__main__":
    typer.run(main)

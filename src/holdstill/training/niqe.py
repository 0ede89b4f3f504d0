"""Fitting NIQE to a user's own clean scans."""

from pathlib import Path

from holdstill.errors import HoldstillError
from holdstill.io.targets import resolve_target
from holdstill.metrics.niqe import FILE_NAME, fit_niqe, save_niqe
from holdstill.training.scans import Note, read_folder


def refit_niqe(clean: Path, output: Path, note: Note = print) -> int:
    """Write the model of the scans in `clean` into `output`, and return how many there were."""
    target = resolve_target(output / FILE_NAME, overwrite=True)
    if target.signature:
        raise HoldstillError(f"{output}: holds a NIQE model already")
    scans = read_folder(clean, note)
    model = fit_niqe((scan.voxels.float(), scan.spacing) for scan in scans)
    save_niqe(model, target.location.parent)
    return len(scans)

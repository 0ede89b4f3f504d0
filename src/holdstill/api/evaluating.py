"""`holdstill.evaluate`."""

import math
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from holdstill.api.engine import working_on
from holdstill.api.inputs import ScanLike, VoxelSize, open_scan, tensors
from holdstill.api.records import Record
from holdstill.errors import HoldstillError
from holdstill.metrics import registration
from holdstill.metrics.scores import Scores, score
from holdstill.networks.devices import choose_device
from holdstill.scan import Volume


@dataclass(frozen=True, kw_only=True)
class Evaluation(Scores):
    """The scores of one volume."""

    input: str
    volume: int
    shift_mm: tuple[float, ...] | None = None
    """With `turn_deg`, the movement that registration found, along LR, AP and SI."""
    turn_deg: tuple[float, ...] | None = None

    def record(self) -> Record:
        """What `--json` prints. JSON has no infinity, so equal images have a PSNR of null."""
        values = {"input": self.input, "volume": self.volume} | asdict(self)
        return {
            name: None if isinstance(value, float) and not math.isfinite(value) else value
            for name, value in values.items()
        }


def evaluate(
    image: ScanLike,
    reference: ScanLike | None = None,
    *,
    voxel_size: VoxelSize = None,
    register: bool = False,
    niqe_model: str | Path | None = None,
    device: str = "auto",
) -> list[Evaluation]:
    """Score each magnitude volume of an image, alone or against a clean reference.

    `register` first aligns a rescan rigidly and matches its brightness. NaN voxels are left out.
    """
    if register and reference is None:
        raise HoldstillError("registration needs a reference")
    where = choose_device(device)
    scan = open_scan(image, voxel_size, force=True)
    references: list[Volume | None] = [None] * len(scan.volumes)
    if reference is not None:
        truth = open_scan(reference, voxel_size, force=True)
        if len(truth.volumes) not in (1, len(scan.volumes)):
            raise HoldstillError(f"{truth.name}: has another number of volumes than {scan.name}")
        references = [volume for volume, _ in tensors(truth, where)]
        references *= len(scan.volumes) // len(references)

    evaluations = []
    for index, (volume, usable) in enumerate(tensors(scan, where)):
        if isinstance(usable, str):
            continue
        voxels, clean, shift, turn = _with_gaps(volume, where), None, None, None
        with working_on(scan):
            if other := references[index]:
                clean = _with_gaps(other, where)
                if register:
                    fit = registration.register(clean, other.ras_affine, voxels, volume.ras_affine)
                    clean, shift, turn = fit.volume, fit.shift, fit.rotation
                elif clean.shape != voxels.shape or not np.allclose(
                    other.ras_affine, volume.ras_affine, atol=1e-2
                ):
                    raise HoldstillError("is not on the reference's grid; use --register")
            model = Path(niqe_model) if niqe_model else None
            scores = asdict(score(voxels, volume.spacing, clean, niqe_model=model))
        evaluations.append(
            Evaluation(**scores, input=scan.name, volume=index, shift_mm=shift, turn_deg=turn)
        )
    return evaluations


def _with_gaps(volume: Volume, device: torch.device) -> Tensor:
    """The metrics leave NaN voxels out, so they must still be there."""
    return torch.from_numpy(volume.voxels()).to(device)

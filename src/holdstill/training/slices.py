"""The papers' examples: normalised 2D slices, alone or in simulated pairs."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from holdstill.networks.slicewise import SliceModel
from holdstill.physics.frame import Frame
from holdstill.physics.simulation import simulate
from holdstill.physics.traces import MotionKind
from holdstill.results import Axis
from holdstill.training import augmentation
from holdstill.training.scans import TrainingScan

SLICES_PER_SCAN = 64


@dataclass(frozen=True)
class Slicer:
    """Cuts scans into (slices, channels, readout, phase) crops of one size."""

    shape: tuple[int, int]
    device: torch.device

    def alone(self, rng: Generator, scan: TrainingScan) -> Tensor:
        """One channel: the scan as it is, along its first phase axis."""
        volume = scan.voxels.permute(Frame.along(scan.phase_axes[0], scan.spacing).order)
        chosen = volume[_body_slices(rng, volume)].to(self.device).float()
        chosen = augmentation.random_flips(rng, chosen, [1])
        return self._crop(rng, augmentation.vary_brightness(rng, chosen)[:, None])

    def pairs(
        self,
        rng: Generator,
        scan: TrainingScan,
        *,
        model: SliceModel,
        motion: MotionKind,
        severity: float,
        axis: Axis,
    ) -> Tensor:
        """Three channels: moved and still, as `model` normalises them, and where the tissue is."""
        frame = Frame.along(scan.axis_nearest(axis), scan.spacing)
        volume = augmentation.random_flips(rng, scan.voxels.to(self.device).float(), [0])
        simulation = simulate(
            augmentation.vary_brightness(rng, volume),
            scan.spacing,
            motion=motion,
            severity=severity,
            phase_axis=frame.phase_axis,
            noise=augmentation.log_uniform(rng, 0.003, 0.02),
            seed=int(rng.integers(1 << 62)),
        )
        moved, still = frame.enter(simulation.moved), frame.enter(simulation.still)
        # The moved scan's statistics serve for both, since they alone are known when correcting.
        normalisation = model.normalisation(moved)
        channels = [normalisation.apply(moved), normalisation.apply(still), (still > 0.1).float()]
        chosen = _body_slices(rng, scan.voxels.permute(frame.order))
        return self._crop(rng, torch.stack(channels, 1)[chosen])

    def _crop(self, rng: Generator, slices: Tensor) -> Tensor:
        """A few different windows, each shared by some slices."""
        crops = []
        for part in torch.chunk(slices, 4):
            part = augmentation.random_window(rng, part, -2, self.shape[0])
            crops.append(augmentation.random_window(rng, part, -1, self.shape[1]))
        return torch.cat(crops)


def _body_slices(rng: Generator, volume: Tensor) -> list[int]:
    """Random slices, each as likely as it has tissue."""
    tissue = (volume[:, ::4, ::4] > 0.1).sum((1, 2)).numpy() + 1e-6
    chosen: list[int] = rng.choice(len(volume), SLICES_PER_SCAN, p=tissue / np.sum(tissue)).tolist()
    return chosen

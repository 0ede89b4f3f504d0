"""What a scanner leaves out of k-space, and what it does to the image afterwards."""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from holdstill.errors import HoldstillError
from holdstill.physics.operators.grappa import get_min_calibration_line_count, reconstruct_grappa

UNFOLDING_DAMPING = 1e-5


@dataclass(frozen=True)
class Scanner:
    """The defaults read all of k-space and leave the image alone."""

    acceleration: int = 1
    """Parallel imaging: only every n-th line is read. SENSE, unless `calibration_lines` is set."""
    partial_fourier: float = 1.0
    """The share of the lines that is read. The earliest are left at zero."""
    phase_resolution: float = 1.0
    """The central share of the lines that is read. The rest are left at zero."""
    oversampling: float = 0.0
    """The share by which the field of view is longer along the phase axis than the image."""
    distortion: float = 0.0
    """Millimetres by which distortion correction moves the edge of the field of view."""
    shading: float = 0.0
    """The log of the gain that intensity correction gives the centre over the edge."""
    calibration_lines: int = 0
    """The number of central lines that calibrate GRAPPA. They are acquired during the motion."""
    shot_duration: float = 0.0
    """The fraction of the repetition time that a shot lasts. The pose changes during the shot."""

    def __post_init__(self) -> None:
        limits = {
            "acceleration": (1, 4),
            "partial_fourier": (0.55, 1),
            "phase_resolution": (0.25, 1),
            "oversampling": (0, 1),
            "distortion": (-20, 20),
            "shading": (-2, 2),
            "shot_duration": (0, 1),
        }
        for name, (least, most) in limits.items():
            if not least <= getattr(self, name) <= most:
                raise HoldstillError(f"{name.replace('_', ' ')} must be from {least} to {most}")
        min_line_count = get_min_calibration_line_count(self.acceleration)
        if self.calibration_lines and (
            self.acceleration == 1 or self.calibration_lines < min_line_count
        ):
            raise HoldstillError(
                f"calibration_lines requires acceleration >= 2 and a value >= {min_line_count}, "
                f"got {self.calibration_lines} with acceleration={self.acceleration}"
            )

    def margins(self, lines: int) -> tuple[int, int]:
        """The air to add before and after the image along the phase axis. The centre stays."""
        total = math.ceil(lines * (1 + self.oversampling) / self.acceleration) * self.acceleration
        before = total // 2 - lines // 2
        return before, total - lines - before

    def reconstruct(self, images: Tensor, maps: Tensor | None) -> Tensor:
        """Fully sampled images, (z, r, p) or one for each of the coil `maps`, as if read so."""
        if self.acceleration > 1:
            if maps is None or len(maps) < 2 * self.acceleration:
                raise HoldstillError(
                    f"an acceleration of {self.acceleration} needs {2 * self.acceleration} coils"
                )
            if self.calibration_lines:
                images = reconstruct_grappa(images, self.acceleration, self.calibration_lines)
            else:
                images = self._unfold(images, maps)
        if min(self.partial_fourier, self.phase_resolution) < 1:
            line = torch.fft.fftfreq(images.shape[-1], device=images.device) / self.phase_resolution
            read = (line >= 0.5 - self.partial_fourier) & (line <= 0.5)
            images = torch.fft.ifft(torch.fft.fft(images) * read)
        return images

    def finish(self, image: Tensor, spacing: tuple[float, float, float]) -> Tensor:
        """Correct a magnitude image's distortion and intensity. Both vary with the radius."""
        if not (self.distortion or self.shading):
            return image
        axes = [torch.linspace(-1, 1, size, device=image.device) for size in image.shape]
        position = torch.stack(torch.meshgrid(*axes, indexing="ij"), -1)
        half = image.new_tensor(image.shape) * image.new_tensor(spacing) / 2
        squared_radius = (position * half / half.max()).square().sum(-1)
        if self.distortion:
            source = position * (1 - self.distortion / half.max() * squared_radius)[..., None]
            image = F.grid_sample(image[None, None], source.flip(-1)[None], align_corners=True)[
                0, 0
            ]
        return image * (-self.shading * squared_radius).exp()

    def _unfold(self, images: Tensor, maps: Tensor) -> Tensor:
        """Skipping lines folds the image onto itself. Least squares over the coils parts it."""
        folded = torch.unflatten(images, -1, (self.acceleration, -1)).sum(-2).movedim(0, -1)
        seen = torch.unflatten(maps, -1, (self.acceleration, -1)).permute(1, 2, 4, 0, 3)
        damping = UNFOLDING_DAMPING * torch.eye(self.acceleration, device=maps.device)
        parts: Tensor = torch.linalg.solve(seen.mH @ seen + damping, seen.mH @ folded[..., None])
        return parts[..., 0].mT.flatten(-2)

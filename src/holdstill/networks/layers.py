"""What the detector and the predictor share.

Both take (batch, slices, readout, phase) volumes in which bright tissue is 1 and every size is a
multiple of `SIZE_STEP`. They fold each 2 x 2 x 2 cell of voxels into channels, and keep channels
last, which is the fast layout on both CPU and GPU.
"""

import math
from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

HAS_ONEDNN: bool = torch.backends.mkldnn.is_available()  # type: ignore[no-untyped-call]
SIZE_STEP = 4
SPECTRAL_CHANNELS = 16
"""How many channels are taken to k-space."""


def line_basis(size: int, device: torch.device) -> Tensor:
    """The orthonormal real DFT: rows 2k and 2k + 1 are line k. It leaves out the Nyquist term.

    A matrix rather than an FFT, because it runs in half precision on tensor cores.
    """
    line = torch.arange(size // 2, device=device)[:, None]
    angle = line * torch.arange(size, device=device) % size * (2 * math.pi / size)
    gain = ((1 + (line > 0)) / size).sqrt()
    return torch.stack([gain * angle.cos(), -gain * angle.sin()], 1).flatten(0, 1)


def fold(features: Tensor) -> Tensor:
    """(batch, z, r, p, channels) to (batch, z / 2, r / 2, p / 2, 8 * channels)."""
    batch, z, r, p, channels = features.shape
    cells = features.reshape(batch, z // 2, 2, r // 2, 2, p // 2, 2 * channels)
    return cells.permute(0, 1, 3, 5, 2, 4, 6).flatten(4)


def unfold(cells: Tensor) -> Tensor:
    """The inverse of `fold`."""
    batch, z, r, p, _ = cells.shape
    features = cells.reshape(batch, z, r, p, 2, 2, -1).permute(0, 1, 4, 2, 5, 3, 6)
    return features.reshape(batch, 2 * z, 2 * r, 2 * p, -1)


def brightness_and_detail(volume: Tensor) -> list[Tensor]:
    """Two inputs of about unit size: ringing is too faint beside the anatomy in the first."""
    smooth = volume
    for reach in (1, 2):
        smooth = smooth / 2 + (smooth.roll(reach, -1) + smooth.roll(-reach, -1)) / 4
    return [2 * volume - 0.7, 16 * (volume - smooth)]


class Convolution(nn.Conv3d):
    """Size-preserving, on features whose channels are last."""

    def __init__(
        self, inputs: int, outputs: int, kernel: tuple[int, int, int] = (1, 3, 3), bias: bool = True
    ) -> None:
        padding = kernel[0] // 2, kernel[1] // 2, kernel[2] // 2
        super().__init__(inputs, outputs, kernel, padding=padding, bias=bias)

    def forward(self, input: Tensor) -> Tensor:
        features = input.movedim(-1, 1)
        if input.is_cpu and HAS_ONEDNN and not torch.is_autocast_enabled("cpu"):
            # For one thin slab, PyTorch's dispatch prefers a kernel that is ten times slower.
            geometry = cast(tuple[int, ...], self.padding), self.stride, self.dilation
            output = torch.mkldnn_convolution(features, self.weight, self.bias, *geometry, 1)
            return output.movedim(1, -1)
        return super().forward(features).movedim(1, -1)


class Block(nn.Module):
    """A residual pair of convolutions, one within the slices and one across them."""

    def __init__(self, width: int, leak: float = 0.1) -> None:
        super().__init__()
        self.leak = leak
        self.within = Convolution(width, width)
        self.across = Convolution(width, width, (3, 1, 3), bias=False)

    def forward(self, features: Tensor) -> Tensor:
        change: Tensor = self.across(F.leaky_relu(self.within(features), self.leak, inplace=True))
        return change.add_(features)

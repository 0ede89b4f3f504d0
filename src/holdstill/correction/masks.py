"""Scans that were masked after they were acquired, as skull-stripped ones are.

The cut is a sharp edge that never moved, so every cue takes it for proof that nothing did.
"""

from torch import Tensor

from holdstill.correction.grid import BODY_LEVEL, blur
from holdstill.results import Spacing

CUT_SHARE = 0.3
"""Of the voxels beside zeros. Where only air was zeroed, fewer than this are tissue."""
EDGE_MM, SHADING_MM, FADING_MM = 2.0, 2.5, 5.0


def without_cut(volume: Tensor, spacing: Spacing) -> Tensor:
    """Detail fades out just inside a cut, and brightness beyond it."""
    kept = (volume != 0).float()
    shading = blur(volume, spacing, SHADING_MM) / blur(kept, spacing, SHADING_MM).clamp(min=0.02)
    shading *= (2.5 * blur(kept, spacing, FADING_MM)).clamp(0, 1)
    depth = ((blur(kept, spacing, EDGE_MM) - 0.6) / 0.38).clamp(0, 1)
    return shading.lerp(volume, kept * depth.square() * (3 - 2 * depth))


def is_cut(volume: Tensor, level: float) -> bool:
    """Whether zeros begin in the middle of tissue, in a good share of the rows."""
    rows = volume[::4, ::4, 3:-3]  # some scanners zero the border of every image
    beside_zeros = (rows[..., 1:] + rows[..., :-1])[(rows == 0).diff()]
    tissue = int((beside_zeros > BODY_LEVEL * level).sum())
    return tissue > max(CUT_SHARE * len(beside_zeros), rows[..., 0].numel() / 10)

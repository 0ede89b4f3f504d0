"""How steep an image's edges are. Needs no reference, and falls when an image is blurred."""

import torch
from torch import Tensor

from holdstill.metrics.foreground import foreground
from holdstill.physics.frame import slice_axis
from holdstill.results import AXES, Spacing

EDGE_SHARE = 0.1
"""The steepest tenth of the body counts as edges; the rest is mostly noise and ringing."""


def edge_strength(image: Tensor, spacing: Spacing) -> float:
    """The mean gradient of the edges, in per cent of the body's mean intensity per millimetre.

    Steps between thick slices are anatomy, not sharpness, and are left out.
    """
    squared = torch.zeros_like(image)
    for axis, name in enumerate(AXES):
        if name != slice_axis(spacing) and image.shape[axis] > 1:
            squared += torch.gradient(image, spacing=spacing[axis], dim=axis)[0].square()
    body = foreground(image)
    gradients = squared[body].nan_to_num(0, 0, 0).sqrt()
    edges = gradients.topk(max(1, round(EDGE_SHARE * len(gradients))), sorted=False).values
    return float(100 * edges.mean() / image[body].mean())

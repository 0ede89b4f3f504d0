"""Every metric of one image, together."""

from dataclasses import dataclass, replace
from pathlib import Path

from torch import Tensor

from holdstill.metrics import fidelity
from holdstill.metrics.niqe import load_niqe, niqe
from holdstill.metrics.sharpness import edge_strength
from holdstill.results import Spacing


@dataclass(frozen=True)
class Scores:
    """The quality of one volume. The last four are None without a reference."""

    edge_strength: float
    """Per cent of the body's mean intensity per millimetre. Blur lowers it."""
    niqe: float | None
    """The distance from the statistics of clean scans; None where the slices are too small."""
    percentage_error: float | None = None
    psnr: float | None = None
    """In decibels; infinite if the image equals its reference."""
    ssim: float | None = None
    reference_edge_strength: float | None = None


def score(
    image: Tensor,
    spacing: Spacing,
    reference: Tensor | None = None,
    *,
    niqe_model: Path | None = None,
) -> Scores:
    """Measure a 3D image, alone or against a reference on the same grid and intensity scale."""
    scores = Scores(edge_strength(image, spacing), niqe(image, spacing, load_niqe(niqe_model)))
    if reference is None:
        return scores
    mask = fidelity.compared_voxels(image, reference)
    return replace(
        scores,
        percentage_error=fidelity.percentage_error(image, reference, mask),
        psnr=fidelity.psnr(image, reference, mask),
        ssim=fidelity.ssim(image, reference, mask),
        reference_edge_strength=edge_strength(reference, spacing),
    )

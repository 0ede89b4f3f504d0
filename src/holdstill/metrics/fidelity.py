"""How near an image is to a reference on the same grid and intensity scale.

Each measure is taken over the reference's foreground, because empty air agrees with itself and
would flatter any image. Voxels that are not finite in either image are left out.
"""

import torch
from torch import Tensor

from holdstill.errors import HoldstillError
from holdstill.metrics.filters import gaussian_blur
from holdstill.metrics.foreground import foreground, peak

SSIM_SIGMA = 1.5
"""The width of SSIM's Gaussian window, in voxels (Wang et al. 2004)."""


def compared_voxels(image: Tensor, reference: Tensor) -> Tensor:
    """The mask over which an image is compared with its reference."""
    if image.shape != reference.shape:
        raise HoldstillError(
            f"the image has {tuple(image.shape)} voxels and the reference "
            f"{tuple(reference.shape)}; register them first"
        )
    mask = foreground(reference) & image.isfinite()
    if not mask.any():
        raise HoldstillError("the image has no values where the reference shows the body")
    return mask


def percentage_error(image: Tensor, reference: Tensor, mask: Tensor | None = None) -> float:
    """100 RMS(image - reference) / RMS(reference)."""
    mask = compared_voxels(image, reference) if mask is None else mask
    return float(100 * _rms((image - reference)[mask]) / _rms(reference[mask]))


def psnr(image: Tensor, reference: Tensor, mask: Tensor | None = None) -> float:
    """The reference's peak over RMS(image - reference), in decibels; infinite for equal images."""
    mask = compared_voxels(image, reference) if mask is None else mask
    return float(20 * torch.log10(peak(reference) / _rms((image - reference)[mask])))


def ssim(image: Tensor, reference: Tensor, mask: Tensor | None = None) -> float:
    """Mean structural similarity, with the reference's peak as the dynamic range."""
    mask = compared_voxels(image, reference) if mask is None else mask
    known = image.isfinite() & reference.isfinite()
    level = peak(reference)
    x, y = (torch.where(known, volume / level, 0) for volume in (image, reference))
    window = [SSIM_SIGMA] * image.ndim
    coverage = gaussian_blur(known.to(x.dtype), window)[mask]

    def local_mean(volume: Tensor) -> Tensor:
        return gaussian_blur(volume, window)[mask] / coverage

    mean_x, mean_y = local_mean(x), local_mean(y)
    mean_power = mean_x.square() + mean_y.square()
    variances = local_mean(x.square() + y.square()) - mean_power
    covariance = local_mean(x * y) - mean_x * mean_y
    luminance = (2 * mean_x * mean_y + 0.01**2) / (mean_power + 0.01**2)
    structure = (2 * covariance + 0.03**2) / (variances + 0.03**2)
    return float((luminance * structure).mean())


def _rms(values: Tensor) -> Tensor:
    return values.square().mean().sqrt()

"""NIQE (Mittal, Soundararajan and Bovik 2013), with clean MR scans in place of photographs.

Local contrast in clean images follows a regular distribution, and artefacts bend it. Patches are
described by 36 parameters of that distribution, and an image scores its patches' distance from
those of clean scans. Lower is better.
"""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

from holdstill.errors import HoldstillError
from holdstill.io.publishing import publish_text
from holdstill.io.targets import resolve_target
from holdstill.metrics.filters import gaussian_blur
from holdstill.metrics.foreground import peak
from holdstill.physics.frame import slice_axis
from holdstill.results import AXES, Spacing

FORMAT_VERSION = 1
FILE_NAME = "niqe.json"
SHIPPED = Path(__file__).parent.parent / "models" / "niqe"
FEATURES = 36
PATCH = 32
"""Pixels. The original's 96 would leave four patches to an MR slice."""
SLICES_PER_PLANE = 24
FEWEST_PATCHES = FEATURES + 1
CONTRAST_FLOOR = 0.01
"""Of bright tissue: fainter detail is not magnified to full contrast."""


@dataclass(frozen=True)
class NiqeModel:
    """The mean and covariance of the features of a set of patches, in double precision."""

    mean: Tensor
    covariance: Tensor

    @classmethod
    def of(cls, features: Tensor) -> NiqeModel:
        features = features.cpu().double()
        return cls(features.mean(0), features.T.cov())


def niqe(image: Tensor, spacing: Spacing, model: NiqeModel) -> float | None:
    """The score of an (LR, AP, SI) volume; None if too few patches lie in the body."""
    features = patch_features(image, spacing)
    if len(features) < FEWEST_PATCHES:
        return None
    found = NiqeModel.of(features)
    gap = found.mean - model.mean
    spread = torch.linalg.pinv((found.covariance + model.covariance) / 2, hermitian=True)
    return float((gap @ spread @ gap).sqrt())


def fit_niqe(scans: Iterable[tuple[Tensor, Spacing]]) -> NiqeModel:
    """The model of these clean volumes."""
    features = torch.cat([patch_features(volume, spacing) for volume, spacing in scans])
    if len(features) < FEWEST_PATCHES:
        raise HoldstillError(f"the scans hold too few {PATCH} x {PATCH} patches of tissue for NIQE")
    return NiqeModel.of(features)


def patch_features(volume: Tensor, spacing: Spacing) -> Tensor:
    """(patches, 36), from all three planes, or from the slices of a thick-slice stack."""
    scaled = volume.nan_to_num(0, 0, 0) / peak(volume)
    found = [scaled.new_empty(0, FEATURES)]
    for axis, name in enumerate(AXES):
        slices = scaled.movedim(axis, 0)
        if slice_axis(spacing) in (None, name) and min(slices.shape[1:]) >= PATCH:
            found.append(_plane_features(slices[:: -(-len(slices) // SLICES_PER_PLANE)]))
    return torch.cat(found)


def shape_and_sides(samples: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Fit an asymmetric generalised Gaussian to each row, by moments.

    Returns its shape (2 for a Gaussian, 1 for a Laplacian) and the RMS of each side of zero.
    """
    squares = samples.square()
    left, right = (
        ((squares * side).sum(1) / side.sum(1).clamp(min=1) + 1e-12).sqrt()
        for side in (samples < 0, samples > 0)
    )
    skew = left / right
    ratio = samples.abs().mean(1).square() / (squares.mean(1) + 1e-12)
    ratio = ratio * (skew**3 + 1) * (skew + 1) / (skew**2 + 1) ** 2
    shapes = torch.linspace(0.2, 10, 4901, device=samples.device)
    nearest = torch.searchsorted(_moment_ratio(shapes), ratio).clamp(max=len(shapes) - 1)
    return shapes[nearest], left, right


def _moment_ratio(shape: Tensor) -> Tensor:
    """E|x| squared over E(x squared) of a generalised Gaussian. It rises with the shape."""
    return (2 * (2 / shape).lgamma() - (1 / shape).lgamma() - (3 / shape).lgamma()).exp()


def _plane_features(slices: Tensor) -> Tensor:
    # Patches in the air, or on a masked scan's outline, would measure the padding and the mask.
    in_body = _patches(gaussian_blur(slices, (2, 2)) > 0.08, PATCH).float().mean(1) > 0.9
    features = []
    for scale in (1, 2):
        images = F.avg_pool2d(slices, scale)
        detail = images - gaussian_blur(images, (7 / 6, 7 / 6))
        contrast = detail / (gaussian_blur(detail.square(), (7 / 6, 7 / 6)).sqrt() + CONTRAST_FLOOR)
        shape, left, right = shape_and_sides(_patches(contrast, PATCH // scale)[in_body])
        features += [shape, (left.square() + right.square()) / 2]
        for neighbour in ((0, 1), (1, 0), (1, 1), (1, -1)):
            products = contrast * contrast.roll(neighbour, (1, 2))
            shape, left, right = shape_and_sides(_patches(products, PATCH // scale)[in_body])
            mean = (right - left) * _moment_ratio(shape).sqrt()
            features += [shape, mean, left.square(), right.square()]
    return torch.stack(features, 1)


def _patches(images: Tensor, size: int) -> Tensor:
    """(patches, size * size), overlapping by half."""
    return images.unfold(1, size, size // 2).unfold(2, size, size // 2).reshape(-1, size * size)


def save_niqe(model: NiqeModel, folder: Path) -> None:
    content = {
        "format_version": FORMAT_VERSION,
        "mean": model.mean.tolist(),
        "covariance": model.covariance.tolist(),
    }
    publish_text(resolve_target(folder / FILE_NAME), json.dumps(content) + "\n")


def load_niqe(folder: Path | None = None) -> NiqeModel:
    """The model in `folder`, or the shipped one."""
    path = (folder or SHIPPED) / FILE_NAME
    try:
        content = json.loads(path.read_bytes())
        if content["format_version"] > FORMAT_VERSION:
            raise HoldstillError(f"{path}: was written by a newer holdstill; upgrade to read it")
        return NiqeModel(
            torch.tensor(content["mean"], dtype=torch.float64).view(FEATURES),
            torch.tensor(content["covariance"], dtype=torch.float64).view(FEATURES, FEATURES),
        )
    except (OSError, ValueError, KeyError, TypeError, RuntimeError) as error:
        cause = getattr(error, "strerror", None) or error
        raise HoldstillError(f"{path}: is not a NIQE model ({cause})") from error

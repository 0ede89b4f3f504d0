"""The methods that are compared, and how one result is measured."""

import time
from collections.abc import Callable
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from benchmarks.cases import Images
from holdstill.correction import baselines, pipeline
from holdstill.metrics.fidelity import compared_voxels, percentage_error
from holdstill.metrics.filters import gaussian_blur
from holdstill.metrics.foreground import foreground, peak
from holdstill.metrics.scores import score
from holdstill.networks.folder import load_model
from holdstill.networks.model import Model
from holdstill.networks.slicewise import SliceModel
from holdstill.physics.frame import Frame, slice_axis
from holdstill.report.pictures import picture_uri, upright
from holdstill.results import AXES

Method = Callable[[Images], Tensor]
Record = dict[str, Any]

BLUR_SIGMAS = (0.0, 0.4, 0.6, 0.8, 1.2, 1.8)
BLIND_SIGMA = 0.6
"""In voxels. Where there is no truth to choose the best by, this shows what blur does to NIQE."""
SAMPLED_SLICES = 12


def unchanged(images: Images) -> Tensor:
    return images.moved


def best_blur(images: Images) -> Tensor:
    """Chosen knowing the truth, along the phase axis alone or along every finely sampled one."""
    fine = [axis != slice_axis(images.spacing) for axis in AXES]
    if images.truth is None:
        return gaussian_blur(images.moved, [BLIND_SIGMA * used for used in fine])
    truth, mask = images.truth, compared_voxels(images.moved, images.truth)
    candidates = (
        gaussian_blur(images.moved, [sigma * used for used in axes])
        for axes in (fine, [axis == images.phase_axis for axis in AXES])
        for sigma in BLUR_SIGMAS
    )
    return min(candidates, key=lambda blurred: percentage_error(blurred, truth, mask))


def with_model(name_or_folder: str | Path, device: torch.device, fast: bool = False) -> Method:
    return partial(_correct, load_model(name_or_folder, device), fast)


def _correct(model: Model, fast: bool, images: Images) -> Tensor:
    if isinstance(model, SliceModel):
        return baselines.apply(model, images.moved, images.spacing, images.phase_axis)
    axes = [images.phase_axis]
    return pipeline.correct(images.moved, images.spacing, model, axes=axes, fast=fast)[0]


def few_slices(images: Images) -> Images:
    """Evenly spaced axial slices of the body: all that a 2D network needs to be measured."""
    assert images.truth is not None
    body = foreground(images.truth)
    tissue = body.sum((0, 1))
    (showing,) = (tissue > 0.2 * tissue.max()).nonzero(as_tuple=True)
    chosen = showing[torch.linspace(0, len(showing) - 1, SAMPLED_SLICES).long()]
    spacing = (*images.spacing[:2], 4 * max(images.spacing))  # marks them as a stack of slices
    # The body is found before slices are dropped, or distant slices would widen each other's.
    truth = torch.where(body, images.truth, torch.nan)
    return replace(
        images, moved=images.moved[..., chosen], truth=truth[..., chosen], spacing=spacing
    )


def measure(method: Method, images: Images, *, in_full: bool) -> Record:
    """The error and the time; `in_full` adds the other scores and a picture."""
    started = time.perf_counter()
    result = method(images)
    result[0, 0, 0].item()  # waits for a GPU
    record: Record = {"seconds": time.perf_counter() - started}
    if not in_full:
        assert images.truth is not None
        return record | {"percentage_error": percentage_error(result, images.truth)}
    return record | asdict(score(result, images.spacing, images.truth)) | picture(result, images)


def picture(volume: Tensor, images: Images) -> Record:
    """The slice in which the moved scan has most tissue, in the moved scan's window."""
    axis = Frame.along(images.phase_axis, images.spacing).order[0]
    across, up = (other for other in range(3) if other != axis)
    level = peak(images.moved)
    fullest = int((images.moved > 0.3 * level).sum((across, up)).argmax())
    (image,) = upright(volume.cpu().numpy(), axis, [fullest])
    width, height = (volume.shape[index] * images.spacing[index] for index in (across, up))
    return {"picture": picture_uri(image, 0, level), "aspect": width / height}

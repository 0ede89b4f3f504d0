"""MoCoNet's feature maps for one scan, as a labelled picture."""

from pathlib import Path

import torch
from matplotlib.figure import Figure

from holdstill.errors import HoldstillError
from holdstill.io import read_scan
from holdstill.io.publishing import Publication
from holdstill.io.targets import InputFiles, resolve_target
from holdstill.networks.features import feature_sheet
from holdstill.networks.folder import CONFIG, WEIGHTS, load_model, model_folder
from holdstill.networks.moconet import MoCoNet
from holdstill.networks.slicewise import pad_slices
from holdstill.physics.frame import Frame
from holdstill.results import Axis

WIDTH_INCHES = 14


def export_features(
    source: Path,
    output: Path,
    *,
    model: str | Path,
    phase_axis: Axis = "AP",
    overwrite: bool = False,
) -> None:
    """Write a PNG of the maps that the middle slice of the scan's first volume excites."""
    network = load_model(model)
    if not isinstance(network, MoCoNet):
        raise HoldstillError(f"{model}: is a {network.method} model; feature maps need a moconet")
    scan = read_scan(source)
    model_files = [model_folder(model) / name for name in (CONFIG, WEIGHTS)]
    target = resolve_target(output, InputFiles([*scan.files, *model_files]), overwrite=overwrite)
    frame = Frame.along(phase_axis, scan.volumes[0].spacing)
    volume = frame.enter(torch.from_numpy(scan.volumes[0].finite_voxels()))
    image = pad_slices(network.normalisation(volume).apply(volume)[len(volume) // 2][None])
    names, sheet = feature_sheet(network, image)

    aspect = frame.spacing[2] / frame.spacing[1]
    height = WIDTH_INCHES * aspect * sheet.shape[0] / sheet.shape[1]
    figure = Figure(figsize=(WIDTH_INCHES, height), layout="constrained")
    panel = figure.add_subplot()
    panel.imshow(sheet.numpy(), cmap="gray", aspect=aspect)
    panel.set_xticks([])
    panel.set_yticks([(row + 0.5) * image.shape[3] for row in range(len(names))], names)
    with Publication([target]) as publication:
        figure.savefig(publication.stage(target), format="png", dpi=120)

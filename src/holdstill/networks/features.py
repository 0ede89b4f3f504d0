"""MoCoNet's feature maps as one picture, like figure 4 of its paper."""

import torch
import torch.nn.functional as F
from torch import Tensor

from holdstill.networks.moconet import MoCoNet

MAPS_PER_LEVEL = 8


@torch.no_grad()
def feature_sheet(model: MoCoNet, image: Tensor) -> tuple[list[str], Tensor]:
    """The levels' names, and a grey picture of what one normalised slice excites in them.

    Each level has a row, down the encoder and then up the decoder, with its liveliest channels
    first. Each map has its own window, and is turned so that the phase axis runs upwards.
    """
    rows = {}
    for name, features in model.feature_maps(image):
        liveliest = features[0].flatten(1).std(1).argsort(descending=True)[:MAPS_PER_LEVEL]
        maps = F.interpolate(features[:, liveliest].float(), image.shape[2:])[0]
        white = maps.flatten(1).quantile(0.995, 1).clamp(min=1e-12)
        maps = F.pad(maps / white[:, None, None], [0, 0, 0, 0, 0, MAPS_PER_LEVEL - len(maps)])
        rows[name] = maps.flip(1, 2).flatten(0, 1).T
    return list(rows), torch.cat(list(rows.values())).clamp(0, 1)

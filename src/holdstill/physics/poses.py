"""Rigid poses: a shift in millimetres, then a rotation vector in degrees about the centre voxel."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor


def rotation_matrices(poses: Tensor) -> Tensor:
    """(..., 6) poses to (..., 3, 3) matrices, by Rodrigues' formula."""
    vector = torch.deg2rad(poses[..., 3:])
    identity = torch.eye(3, dtype=poses.dtype, device=poses.device).expand(*vector.shape, 3)
    cross = torch.linalg.cross(identity, vector[..., None, :].expand_as(identity))
    half_turns = vector.norm(dim=-1)[..., None, None] / math.pi
    bend = torch.sinc(half_turns / 2).square() / 2
    matrices: Tensor = identity + torch.sinc(half_turns) * cross + bend * cross @ cross
    return matrices


def rotation_vectors(matrices: Tensor) -> Tensor:
    """(..., 3, 3) matrices to rotation vectors in degrees, for turns under 90 degrees."""
    skew = (matrices - matrices.mT) / 2
    sine = torch.stack([skew[..., 2, 1], skew[..., 0, 2], skew[..., 1, 0]], -1)
    angle = sine.norm(dim=-1, keepdim=True).clamp(max=1).asin()
    return torch.rad2deg(sine / (angle / math.pi).sinc())


def compose(second: Tensor, first: Tensor) -> Tensor:
    """The pose reached by making the movement `first` and then `second`."""
    turn = rotation_matrices(second)
    shift = (turn @ first[..., :3, None])[..., 0] + second[..., :3]
    return torch.cat([shift, rotation_vectors(turn @ rotation_matrices(first))], -1)


def inverse(poses: Tensor) -> Tensor:
    """The movements that undo these."""
    shift = (rotation_matrices(poses).mT @ poses[..., :3, None])[..., 0]
    return -torch.cat([shift, poses[..., 3:]], -1)


def about(poses: Tensor, centre: Tensor) -> Tensor:
    """The same movements, described as turning about a point `centre` millimetres away."""
    shift = poses[..., :3] + rotation_matrices(poses) @ centre - centre
    return torch.cat([shift, poses[..., 3:]], -1)


def permute(poses: Tensor, order: Sequence[int]) -> Tensor:
    """The same movements, for the volume after `volume.permute(order)`."""
    handedness = 1 if (order[1] - order[0]) % 3 == 1 else -1
    return torch.cat([poses[..., :3][..., order], handedness * poses[..., 3:][..., order]], -1)


def fits_swapped(pair: Tensor, last: Tensor) -> bool:
    """Whether a (2, 6) pair follows on from the `last` one better with its sides swapped."""
    return bool((pair.flip(0) - last).norm(dim=1).sum() < (pair - last).norm(dim=1).sum())


def to_pairs(poses: Tensor) -> Tensor:
    """(phase, 6) poses as (phase // 2, 2, 6): those of lines +k and -k, for k from 0."""
    middle = len(poses) // 2
    return torch.stack([poses[middle : 2 * middle], poses[1 : middle + 1].flip(0)], 1)


def from_pairs(pairs: Tensor, phase: int) -> Tensor:
    """The inverse of `to_pairs`. Lines beyond the last pair keep its poses."""
    line = torch.arange(phase, device=pairs.device) - phase // 2
    return pairs[line.abs().clamp(max=len(pairs) - 1), (line < 0).long()]

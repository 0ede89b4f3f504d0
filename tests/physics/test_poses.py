from itertools import permutations

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

from holdstill.physics import poses as rigid

POSES = torch.tensor(np.random.default_rng(0).uniform(-20, 20, (5, 6)))
POINT = torch.tensor([30.0, -12.0, 7.0], dtype=torch.float64)


def move(poses, point):
    return (rigid.rotation_matrices(poses) @ point[..., None])[..., 0] + poses[..., :3]


def test_rotations_agree_with_scipy_both_ways():
    matrices = rigid.rotation_matrices(POSES)
    expected = Rotation.from_rotvec(POSES[:, 3:].numpy(), degrees=True).as_matrix()
    np.testing.assert_allclose(matrices, expected, atol=1e-12)
    np.testing.assert_allclose(rigid.rotation_vectors(matrices), POSES[:, 3:], atol=1e-9)


def test_composing_is_moving_twice_and_the_inverse_moves_back():
    first, second = POSES, POSES.flip(0) / 2
    twice = move(second, move(first, POINT))
    torch.testing.assert_close(move(rigid.compose(second, first), POINT), twice)
    torch.testing.assert_close(move(rigid.inverse(first), move(first, POINT)), POINT.expand(5, 3))


def test_another_centre_describes_the_same_movement():
    centre = torch.tensor([4.0, 9.0, -20.0], dtype=torch.float64)
    seen_from_there = move(rigid.about(POSES, centre), POINT - centre) + centre
    torch.testing.assert_close(seen_from_there, move(POSES, POINT))


@pytest.mark.parametrize("order", list(permutations(range(3))))
def test_permuted_poses_move_permuted_points(order):
    moved = move(rigid.permute(POSES, order), POINT[list(order)])
    torch.testing.assert_close(moved, move(POSES, POINT)[:, list(order)])


@pytest.mark.parametrize("lines", [10, 11])
def test_pairs_hold_lines_plus_and_minus_k(lines):
    poses = (torch.arange(lines) - lines // 2.0)[:, None].expand(-1, 6)
    pairs = rigid.to_pairs(poses)
    assert pairs[3, :, 0].tolist() == [3, -3]
    assert torch.equal(rigid.from_pairs(pairs, lines)[1:10], poses[1:10])

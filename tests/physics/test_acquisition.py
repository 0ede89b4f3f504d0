import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation
from support.heads import blobs

from holdstill.physics import acquisition, chunks
from holdstill.physics.acquisition import Acquisition, harmonics
from holdstill.physics.coils import draw_sensitivity

GRIDS = [((24, 28, 32), (1.0, 1.0, 1.0)), ((25, 31, 33), (1.2, 0.9, 1.0))]


def random_poses(lines, size=5, seed=0):
    poses = np.random.default_rng(seed).uniform(-size, size, (lines, 6))
    poses[lines // 2 - 1 : lines // 2 + 2] = 0
    return torch.tensor(poses, dtype=torch.float32)


def turns(poses):
    return Rotation.from_rotvec(np.array(poses[..., 3:]), degrees=True).as_matrix()


def relative_error(found, expected):
    return np.linalg.norm(np.asarray(found) - np.asarray(expected)) / np.linalg.norm(expected)


def by_definition(volume, spacing, poses, transform):
    """`transform(points)` is the volume's DFT at (n, 3) frequencies in cycles per voxel."""
    axes = [
        np.fft.fftshift(np.fft.fftfreq(n, d)) for n, d in zip(volume.shape, spacing, strict=True)
    ]
    k = np.stack(np.meshgrid(*axes, indexing="ij"), -1)
    points = np.einsum("zrpi,pij->zrpj", k, turns(poses.numpy())) * spacing
    ramp = np.exp(-2j * np.pi * (k * poses[:, :3].numpy()).sum(-1))
    spectrum = transform(points.reshape(-1, 3)).reshape(volume.shape) * ramp
    return np.fft.fftshift(np.fft.ifftn(np.fft.ifftshift(spectrum)))


@pytest.mark.parametrize(("shape", "spacing"), GRIDS)
def test_agrees_with_a_direct_dft(shape, spacing):
    volume, poses = blobs(shape, spacing), random_poses(shape[2])

    def direct(points):
        z, r, p = (
            np.exp(-2j * np.pi * points[:, axis, None] * (np.arange(size) - size // 2))
            for axis, size in enumerate(shape)
        )
        return np.einsum("zrp,nz,nr,np->n", volume.numpy(), z, r, p, optimize=True)

    expected = by_definition(volume, spacing, poses, direct)
    assert relative_error(volume, expected) > 0.5
    assert relative_error(Acquisition(shape, spacing, poses)(volume), expected) < 2e-3


def test_agrees_with_finufft_at_the_largest_turns():
    finufft = pytest.importorskip("finufft")
    shape, spacing = (48, 56, 64), (1.0, 1.0, 1.0)
    volume = blobs(shape)
    poses = random_poses(64) * torch.tensor([1, 1, 1, 3.4, 3.4, 3.4])

    def reference(points):
        radians = np.ascontiguousarray(2 * np.pi * points.T)
        return finufft.nufft3d2(*radians, volume.numpy().astype(complex), eps=1e-6)

    expected = by_definition(volume, spacing, poses, reference)
    assert relative_error(Acquisition(shape, spacing, poses)(volume), expected) < 3e-3


@pytest.mark.parametrize(("shape", "spacing"), GRIDS)
def test_one_pose_for_all_lines_moves_the_object(shape, spacing):
    pose = np.array([1.3, -2.1, 0.7, 6, -4, 9])
    poses = torch.tensor(pose, dtype=torch.float32).expand(shape[2], 6)
    moved = Acquisition(shape, spacing, poses)(blobs(shape, spacing))
    assert relative_error(moved, blobs(shape, spacing, (turns(pose), pose[:3]))) < 3e-3


def test_a_shift_by_whole_voxels_rolls_even_white_noise():
    volume = torch.randn(12, 15, 16, generator=torch.Generator().manual_seed(0))
    poses = torch.tensor([2.0, -6.0, 1.5, 0, 0, 0]).expand(16, 6)
    moved = Acquisition(volume.shape, (1, 2, 0.5), poses)(volume)
    assert relative_error(moved, volume.roll((2, -3, 3), (0, 1, 2))) < 2e-3


@pytest.mark.parametrize(("shape", "spacing"), GRIDS)
@pytest.mark.parametrize("in_pieces", [False, True])
def test_the_adjoint_is_the_adjoint(shape, spacing, in_pieces, monkeypatch):
    if in_pieces:
        monkeypatch.setitem(chunks.CHUNK_SAMPLES, "cpu", 5000)
        monkeypatch.setattr(acquisition, "KEPT_PLAN_SAMPLES", 0)
    generator = torch.Generator().manual_seed(1)
    volume = torch.randn(shape, generator=generator)
    operator = Acquisition(shape, spacing, random_poses(shape[2]))
    image = operator(volume) / 10 + torch.randn(shape, generator=generator, dtype=torch.complex64)
    forward = (operator(volume).conj() * image).real.sum()
    assert float((volume * operator.adjoint(image)).sum()) == pytest.approx(
        float(forward), rel=1e-4
    )


def test_lines_at_rest_are_untouched():
    volume = blobs((24, 28, 32))
    change = torch.fft.fft(Acquisition(volume.shape, (1, 1, 1), random_poses(32))(volume) - volume)
    assert change[..., [0, 1, -1]].abs().max() < 1e-5
    assert change[..., 2].abs().max() > 0.1


def test_coils_stay_with_the_scanner():
    shape, pose = (24, 28, 32), np.array([2.0, -1.5, 2.5, 3, 5, -4])
    sensitivity = draw_sensitivity(np.random.default_rng(0), shape, 3, 1.5, torch.device("cpu"))
    poses = torch.tensor(pose, dtype=torch.float32).expand(32, 6)
    images = Acquisition(shape, (1, 1, 1), poses)(blobs(shape), sensitivity)
    maps = sensitivity @ harmonics(32, torch.device("cpu"))
    assert relative_error(images, maps * blobs(shape, pose=(turns(pose), pose[:3]))) < 5e-3

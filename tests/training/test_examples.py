import numpy as np
import pytest
import torch
from support.heads import head

from holdstill.training.examples.anatomy import resample_block
from holdstill.training.examples.motion import estimate_apparent_pose
from holdstill.training.examples.processing import PROCESSING_STEPS
from holdstill.training.examples.sampler import compute_scan_probabilities
from holdstill.training.examples.slabs import process_acquisition, simulate_acquisition
from holdstill.training.objectives.restorer import compute_restoration_loss
from holdstill.training.scans import TrainingScan


@pytest.fixture(scope="module")
def volume():
    return head((24, 48, 40))


def test_a_unit_step_copies_voxels_mirrors_slices_and_pads_with_zeros(volume):
    block = resample_block(volume, (28, 52, 40), (1, 1, 1), (12, 24, 20))
    torch.testing.assert_close(block[2:26, 2:50], volume, atol=1e-4, rtol=0)
    torch.testing.assert_close(block[0], block[4], atol=1e-4, rtol=0)
    assert block[:, :2].abs().max() < 1e-4


def test_the_apparent_pose_ignores_a_transient_at_the_centre_of_kspace():
    poses = np.full((128, 6), 1.0)
    poses[63:66], poses[100:] = 5, -3
    np.testing.assert_allclose(estimate_apparent_pose(poses), 1, atol=0.01)


@pytest.mark.parametrize(
    "process", sorted({step for step, _ in PROCESSING_STEPS}, key=lambda f: f.__name__)
)
def test_processing_changes_a_motion_free_image_and_its_target_alike(volume, process):
    rng, images = np.random.default_rng(0), volume.expand(3, -1, -1, -1) + 0.01
    for _ in range(4):
        image, target, _ = process(rng, images)
        torch.testing.assert_close(image, target)
        assert not torch.equal(image, images[0])


@pytest.mark.parametrize("is_on_axis", [True, False])
def test_simulated_slabs_have_errors_only_with_motion(volume, is_on_axis):
    rng, scan = np.random.default_rng(0), TrainingScan("a", volume.half(), (1, 1, 1), ("AP",))
    shape, errors = (8, 24, 48), []
    for _ in range(10):
        acquisition = simulate_acquisition(rng, scan, shape, volume.device, is_on_axis=is_on_axis)
        slab = process_acquisition(rng, acquisition, 1)
        assert slab.images.shape == (4, *shape)
        assert slab.images.isfinite().all()
        assert torch.equal(*slab.remove_motion().images[:2])
        errors.append(float(slab.slice_errors.mean()))
    assert 2 < np.median(errors) < 40


def test_subjects_count_equally_and_rare_kinds_of_scan_count_more(volume):
    subjects = [("a", 1), ("a", 1), ("b", 1), ("c", 1), ("d", 1), ("stack", 4)]
    scans = [TrainingScan(name, volume, (1, 1, size), ("AP",)) for name, size in subjects]
    assert compute_scan_probabilities(scans) == pytest.approx(np.array([1, 1, 2, 2, 2, 4]) / 12)


@pytest.mark.parametrize("is_simulated", [True, False])
def test_only_a_simulation_constrains_the_split_into_artefact_and_noise(is_simulated):
    clean, noise, artefact = torch.rand(3, 1, 4, 8, 16, generator=torch.manual_seed(0))
    images = torch.stack([clean + noise + artefact, clean + noise, clean, torch.ones_like(clean)])

    def compute_loss(*corrections):
        outputs = (*corrections, torch.zeros(1, 4, 8))
        return compute_restoration_loss(lambda _: outputs, images, torch.tensor([is_simulated]))[0]

    correct_split, swapped = compute_loss(-artefact, -noise), compute_loss(-noise, -artefact)
    assert bool(swapped > correct_split + 0.1) == is_simulated
    assert correct_split < compute_loss(0 * artefact, 0 * noise) - 0.1

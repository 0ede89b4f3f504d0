import re
from dataclasses import replace

import nibabel as nib
import numpy as np
import pytest
import torch
from scipy import ndimage
from support.heads import head, trunk

from holdstill.errors import HoldstillError
from holdstill.metrics.filters import gaussian_blur
from holdstill.networks.folder import load_model
from holdstill.physics.simulation import simulate
from holdstill.training.examples.pairs import read_pairs
from holdstill.training.run import prepare, read_data, train

CPU, SPACING = torch.device("cpu"), (2.0, 2.0, 2.0)


def save_volume(path, volume):
    path.parent.mkdir(parents=True, exist_ok=True)
    nib.save(nib.Nifti1Image(np.asarray(volume, "f4"), np.diag([*SPACING, 1])), path)


def simulate_pair(seed):
    """Return a scan with nods, its motion-free version, and a displaced, brighter rescan."""
    simulation = simulate(
        gaussian_blur(head((40, 96, 48), seed), [0.6] * 3),
        SPACING,
        motion="nod",
        severity=6,
        movements=8,
        phase_axis="AP",
        seed=1,
    )
    rescan = ndimage.shift(ndimage.rotate(simulation.still, 4, (1, 2), reshape=False), (1, -2.5, 1))
    return simulation.moved, simulation.still, 700 * rescan.clip(0)


@pytest.fixture(scope="module")
def paired_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("pairs")
    for seed in range(2):
        corrupted, _, rescan = simulate_pair(seed)
        save_volume(directory / f"case{seed}_moved.nii", corrupted)
        save_volume(directory / f"case{seed}_rescan.nii", rescan)
    return directory


def test_a_rescan_is_registered_and_matched_in_brightness(paired_directory):
    pair, _ = read_pairs(paired_directory, "AP", CPU, print)
    corrupted, reference, _ = simulate_pair(0)
    image, rescan, is_valid = pair.images.float()
    is_tissue = (is_valid > 0) & (reference > 0.2)
    expected = reference * image.sum() / corrupted.sum()
    assert (rescan - expected)[is_tissue].norm() < 0.7 * (image - expected)[is_tissue].norm()
    assert (pair.subject, pair.phase_axis) == ("case0", "AP")


def test_unmatched_and_unregistrable_pairs_are_named_and_skipped(tmp_path):
    save_volume(tmp_path / "lonely_moved.nii", head((40, 96, 48), 0))
    save_volume(tmp_path / "strangers_moved.nii", head((40, 96, 48), 0))
    save_volume(tmp_path / "strangers_rescan.nii", trunk((40, 96, 48)))
    notes = []
    with pytest.raises(HoldstillError, match="contains no usable pair"):
        read_pairs(tmp_path, "AP", CPU, notes.append)
    assert "found no lonely_rescan" in notes[0]
    assert re.search(r"strangers_moved\.nii: .*register", notes[1])


def test_bids_runs_are_paired_by_their_grades_within_one_contrast(tmp_path):
    corrupted, reference, _ = simulate_pair(0)
    for name, volume in {"run-1_T1w": corrupted, "run-2_T1w": reference, "T2w": corrupted}.items():
        save_volume(tmp_path / f"sub-01/anat/sub-01_{name}.nii", volume)
    (pair,) = read_pairs(tmp_path, None, CPU, print)
    assert (pair.subject, pair.phase_axis) == ("sub-01", "AP")
    assert (
        torch.cosine_similarity(pair.images[0].float().flatten(), corrupted.flatten(), 0) > 0.9999
    )


def test_no_scan_of_a_held_out_subject_is_trained_on(tiny, paired_directory):
    data = read_data(tiny("default", paired=paired_directory, phase_axis="AP"), CPU, print)
    (held_out_pair,) = data.held_out_pairs
    assert held_out_pair.subject not in {item.subject for item in (*data.clean, *data.pairs)}
    assert held_out_pair.still in data.held_out


@pytest.mark.parametrize("network", ["restorer", "assessor"])
def test_fine_tuning_on_pairs_changes_only_the_selected_network(tiny, paired_directory, network):
    options = tiny("default", width=None, clean=None, paired=paired_directory, phase_axis="AP")
    loop = prepare(replace(options, fine_tune="default", network=network), print)
    loop.run(print)
    shipped, trained = load_model().state_dict(), loop.objective.model.state_dict()
    changed = {
        name.split(".")[0] for name in shipped if not torch.equal(shipped[name], trained[name])
    }
    assert changed == {network}
    assert load_model(options.output).settings == load_model().settings


def test_a_default_run_without_a_restorer_resumes_as_the_predictor_run_that_it_is(tiny):
    train(tiny("predictor"))
    notes = []
    record = train(tiny("default", steps=3), note=notes.append)
    assert record.identity == {"method": "default", "detector_width": 2, "predictor_width": 3}
    assert "Resuming from step 2." in notes

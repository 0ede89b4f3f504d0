"""A result claims no correction that did not happen or was not verified."""

import numpy as np
import pytest
import torch
from support.scans import phantom, save_nifti

import holdstill
from holdstill.api import correcting
from holdstill.correction import pipeline
from holdstill.networks.moconet import MoCoNet
from holdstill.results import Outcome

MASK = (phantom() > 300).astype(np.uint8)


@pytest.mark.parametrize("process", [holdstill.assess, holdstill.correct])
def test_a_mask_is_refused_by_its_values(tmp_path, process):
    path = save_nifti(tmp_path / "brain.nii", MASK)
    with pytest.raises(holdstill.UnsuitableScanError, match=r"is a mask .* use --force"):
        process(path)
    assert len(process(path, force=True).outcomes) == 1


def correct_with_offset(monkeypatch, offset):
    """Return the result of `correct` for int16 voxels and a pipeline that adds `offset`."""

    def add_offset(voxels, *arguments, **options):
        return voxels + offset, Outcome(None, None, True, "Corrected.")

    monkeypatch.setattr(pipeline, "correct", add_offset)
    return holdstill.correct(phantom().astype(np.int16), voxel_size=1)


def test_a_correction_that_rounding_removes_is_reported_as_unchanged(monkeypatch):
    result = correct_with_offset(monkeypatch, 0.2)
    assert (result.changed, result.scan.mark) == (False, "unchanged")


def test_only_the_output_of_a_baseline_model_is_unverified(monkeypatch):
    assert not correct_with_offset(monkeypatch, 1).scan.is_unverified
    monkeypatch.setattr(correcting, "ready_model", lambda *_: (MoCoNet(4), torch.device("cpu")))
    assert correct_with_offset(monkeypatch, 1).scan.is_unverified

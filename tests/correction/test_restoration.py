from dataclasses import replace

import nibabel as nib
import numpy as np
import pytest
import torch
from support.heads import head

import holdstill
from holdstill.correction import pipeline, restoration
from holdstill.correction.preprocessing.orientation import choose_slab_frame
from holdstill.correction.siblings import SharedCorrection
from holdstill.metrics.fidelity import percentage_error
from holdstill.physics.simulation import simulate

SPACING = (1.5, 1.5, 1.5)


@pytest.fixture(scope="module")
def anatomy():
    return head((48, 128, 80))


def simulate_nods(volume, spacing=SPACING, **options):
    settings = {"motion": "nod", "severity": 6, "movements": 8, "noise": 0.005, "seed": 1}
    return simulate(volume, spacing, phase_axis="AP", **settings | options)


@pytest.mark.parametrize(
    ("shape", "spacing", "expected_order"),
    [
        ((20, 256, 256), (1, 1, 1), (0, 2, 1)),
        ((256, 256, 180), (1, 1, 1), (2, 0, 1)),
        ((60, 256, 64), (1, 1, 4), (2, 0, 1)),
    ],
)
def test_slices_lie_along_the_thick_or_else_the_short_axis(shape, spacing, expected_order):
    assert choose_slab_frame("AP", shape, spacing).order == expected_order


@torch.no_grad()
def test_tiles_of_any_size_give_nearly_the_same_correction(anatomy, model, monkeypatch):
    volume = simulate_nods(anatomy).moved.transpose(1, 2)[:43, :75, :126]
    tiled = restoration.predict_corrections(volume, model.restorer)
    config = replace(restoration.RESTORATION, tile_slice_count=64)
    monkeypatch.setattr(restoration, "RESTORATION", config)
    whole = restoration.predict_corrections(volume, model.restorer)
    assert tiled.shape == (2, *volume.shape)
    assert 0 < (tiled - whole).norm() < 0.25 * whole.norm()


@pytest.mark.xfail(strict=True, reason="the shipped restorer keeps 0.86 of this contrast")
def test_restoration_keeps_nine_tenths_of_the_contrast_of_a_small_lesion(anatomy, model):
    corrupted = simulate_nods(anatomy).moved
    x, y, z = np.ogrid[:48, :128, :80]
    lesion = torch.tensor((2.5 - np.sqrt((x - 24) ** 2 + (y - 60) ** 2 + (z - 44) ** 2)).clip(0, 1))
    plain, with_lesion = (
        pipeline.correct(image, SPACING, model, axes=["AP"], fast=True)[0]
        for image in (corrupted, corrupted + 0.25 * lesion.float())
    )
    assert not torch.equal(plain, corrupted)
    assert ((with_lesion - plain) * lesion).sum() / (0.25 * lesion**2).sum() > 0.9


def test_restored_echoes_improve_and_keep_their_ratio(anatomy, model):
    echoes = [simulate_nods(image) for image in (anatomy, 0.6 * anatomy * (1.1 - 0.3 * anatomy))]
    shared = SharedCorrection()
    first, second = (
        pipeline.correct(echo.moved, SPACING, model, fast=True, shared=shared)[0] for echo in echoes
    )
    is_tissue = (anatomy > 0.3) & (echoes[0].moved > 0.15)
    expected_ratios = (echoes[1].moved / echoes[0].moved)[is_tissue]
    torch.testing.assert_close((second / first)[is_tissue], expected_ratios, atol=1e-3, rtol=0)
    for restored, echo in zip((first, second), echoes, strict=True):
        assert percentage_error(restored, echo.still) < percentage_error(echo.moved, echo.still)
    motion_free = echoes[0].still
    assert pipeline.correct(motion_free, SPACING, model, fast=True, shared=shared)[0] is motion_free


def test_only_the_slices_with_motion_change(shared):
    path = shared / "regressions/few_moved_slices/stack.nii.gz"
    difference = (
        holdstill.correct(path, device="cpu").image.get_fdata() - nib.load(path).get_fdata()
    )
    assert np.flatnonzero(difference.any((0, 1))).tolist() == list(range(14, 21))


@pytest.mark.parametrize("name", ["slab_NC225", "slab_NC235"])
def test_a_real_scan_gets_closer_to_its_rescan_and_its_still_scan_is_unchanged(shared, name):
    paths = [shared / f"scans/real-motion/{name}_{role}.nii.gz" for role in ("moved", "rescan")]
    corrupted, rescan = (nib.load(path).get_fdata() for path in paths)
    result = holdstill.correct(paths[0], device="cpu")
    is_tissue = (rescan > 0.15 * rescan.max()) & (corrupted > 0)
    before, after = (
        1 - np.corrcoef(image[is_tissue], rescan[is_tissue])[0, 1]
        for image in (corrupted, result.image.get_fdata())
    )
    assert after < 0.85 * before
    assert (result.phase_axis, result.grade_after > 1) == ("AP", True)
    assert not holdstill.correct(paths[0].with_name(f"{name}_still.nii.gz"), device="cpu").changed

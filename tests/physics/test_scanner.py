import numpy as np
import pytest
import torch
from support.heads import blobs, head

from holdstill.errors import HoldstillError
from holdstill.physics.acquisition import harmonics
from holdstill.physics.coils import draw_sensitivity
from holdstill.physics.operators.grappa import reconstruct_grappa
from holdstill.physics.operators.shots import acquire_segmented_shots
from holdstill.physics.scanner import Scanner
from holdstill.physics.simulation import simulate

SPACING = (2.0, 2.0, 2.0)
VOLUME = blobs((16, 47, 16), SPACING)


def scanned(scanner, motion=None, **options):
    trace = np.zeros((1, 6)) if motion is None else motion
    return simulate(
        VOLUME, SPACING, motion=trace, phase_axis="AP", scanner=scanner, seed=0, **options
    )


@pytest.mark.parametrize("scanner", [Scanner(acceleration=2), Scanner(oversampling=0.3)])
def test_a_still_scan_survives_unfolding_and_oversampling(scanner):
    torch.testing.assert_close(scanned(scanner, coils=6, phase=1).moved, VOLUME, atol=5e-3, rtol=0)


def test_parallel_imaging_never_sees_the_lines_that_it_skips():
    trace = np.zeros((48, 6))
    trace[24 + 3] = [4, 0, 0, 0, 0, 0]
    skipped = scanned(Scanner(acceleration=2), trace, coils=6, phase=1)
    torch.testing.assert_close(skipped.moved, skipped.still, atol=1e-3, rtol=0)
    read = scanned(Scanner(acceleration=2), np.roll(trace, 1, 0), coils=6, phase=1)
    assert (read.moved - read.still).abs().max() > 0.01


@pytest.mark.parametrize(
    ("scanner", "first", "last"),
    [(Scanner(partial_fourier=0.75), -8, 15), (Scanner(phase_resolution=0.5), -8, 8)],
)
def test_unread_lines_are_zero(scanner, first, last):
    spectrum = torch.fft.fft(scanner.reconstruct(torch.eye(32)[None, :1], None))[0, 0]
    lines = torch.fft.fftfreq(32, 1 / 32)[spectrum.abs() > 0.5]
    assert sorted(lines.tolist()) == list(range(first, last + 1))


def test_distortion_and_shading_spare_the_centre_and_act_fully_at_the_edge():
    ramp = torch.arange(33.0).expand(33, 33, 33)
    warped = Scanner(distortion=3.3).finish(ramp, SPACING)
    assert warped[16, 16, 16] == pytest.approx(16)
    assert warped[16, 16, 32] == pytest.approx(32 - 1.6)
    shaded = Scanner(shading=1).finish(torch.ones(33, 33, 33), SPACING)
    assert (shaded[16, 16, 16] / shaded[16, 16, 0]).log() == pytest.approx(1)


def test_impossible_settings_are_named():
    with pytest.raises(HoldstillError, match="partial fourier must be from"):
        Scanner(partial_fourier=0.4)
    with pytest.raises(HoldstillError, match="needs 4 coils"):
        scanned(Scanner(acceleration=2))


GRAPPA = Scanner(acceleration=2, calibration_lines=16)


@pytest.mark.parametrize("scanner", [GRAPPA, Scanner(acceleration=3, calibration_lines=24)])
def test_grappa_reconstructs_a_motion_free_scan(scanner):
    torch.testing.assert_close(scanned(scanner, coils=8, phase=2).moved, VOLUME, atol=0.01, rtol=0)


def simulate_displaced_line(line_index):
    trace = np.zeros((48, 6))
    trace[24 + line_index] = [6, 0, 0, 0, 0, 0]
    simulation = scanned(GRAPPA, trace, coils=6, phase=2, noise=0.002)
    return (simulation.moved - simulation.still).abs().max()


def test_grappa_acquires_an_odd_line_only_within_the_calibration_region():
    assert simulate_displaced_line(11) < 0.1 * simulate_displaced_line(3)


def test_motion_during_calibration_corrupts_lines_that_were_acquired_at_rest():
    maps = draw_sensitivity(np.random.default_rng(0), (4, 16, 48), 6, 2, VOLUME.device)
    images = head((4, 16, 48)) * (maps @ harmonics(48, VOLUME.device))
    spectrum = torch.fft.fft(images)
    spectrum[..., 3] *= -1
    results = [reconstruct_grappa(x, 2, 16) for x in (images, torch.fft.ifft(spectrum))]
    difference = torch.fft.fft(results[1] - results[0])[..., 12:36].abs()
    assert difference[..., ::2].max() < 1e-4
    assert difference[..., 1::2].mean() > 0.05 * spectrum[..., 13:36:2].abs().mean()


def test_segments_of_a_shot_take_the_pose_at_their_time():
    poses = torch.arange(8.0)[:, None].expand(8, 6)

    def acquire_impulse(line_poses):
        images = torch.zeros(6, 12, 8, dtype=torch.complex64)
        images[0] = line_poses[:, 0]
        return images

    spectrum = torch.fft.fft(acquire_segmented_shots(acquire_impulse, poses, SPACING, 0.9), dim=0)
    expected = torch.tensor([4, 4.3, 4.3, 3.7, 3.7, 4])
    torch.testing.assert_close(spectrum[:, 0, 4].real, expected)


def test_shot_duration_changes_only_a_scan_with_motion():
    trace = np.zeros((47, 6))
    scanner = Scanner(shot_duration=0.8)
    torch.testing.assert_close(scanned(scanner, trace).moved, VOLUME, atol=1e-5, rtol=0)
    trace[26] = [6, 0, 0, 0, 0, 0]
    assert (scanned(scanner, trace).moved - scanned(None, trace).moved).abs().max() > 0.005


def test_invalid_grappa_and_shot_settings_name_their_values():
    with pytest.raises(HoldstillError, match="got 24 with acceleration=1"):
        Scanner(calibration_lines=24)
    with pytest.raises(HoldstillError, match="calibration_lines=64 exceeds the 48 lines"):
        scanned(Scanner(acceleration=2, calibration_lines=64), coils=4)
    with pytest.raises(HoldstillError, match="got order='centric'"):
        scanned(Scanner(shot_duration=0.5), order="centric")

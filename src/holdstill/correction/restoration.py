"""Step 4: remove ringing, ghosts and added noise with the restorer."""

import math
from typing import NamedTuple

from torch import Tensor

from holdstill.correction.assessment.slices import assess_all_slices
from holdstill.correction.assessment.volume import VolumeAssessment, compute_linear_ramp
from holdstill.correction.config import RESTORATION
from holdstill.correction.grid import from_networks
from holdstill.correction.preprocessing.slabs import pad_slab
from holdstill.networks.assessment_features import FOREGROUND_LEVEL
from holdstill.networks.assessor import Assessor
from holdstill.networks.devices import mixed_precision
from holdstill.networks.layers import SIZE_STEP
from holdstill.networks.restorer import Restorer


class Restoration(NamedTuple):
    volume: Tensor
    """Shape (LR, AP, SI), on the input's intensity scale."""
    removed_error_percent: float
    """The norm of the correction over that of the tissue."""


def predict_corrections(volume: Tensor, restorer: Restorer) -> Tensor:
    """Run `restorer` on a normalised (slice, readout, phase) `volume`, in overlapping tiles.

    Returns:
        The artefact correction and the noise correction, stacked.
    """
    tile_count = math.ceil(len(volume) / RESTORATION.tile_slice_count)
    stride = math.ceil(len(volume) / tile_count / SIZE_STEP) * SIZE_STEP
    corrections = volume.new_empty(2, *volume.shape)
    for start in range(0, len(volume), stride):
        first = max(0, start - RESTORATION.tile_overlap)
        tile = volume[first : start + stride + RESTORATION.tile_overlap]
        with mixed_precision(volume.device):
            outputs = restorer(pad_slab(tile))[:2]
        for correction, output in zip(corrections, outputs, strict=True):
            correction[start : start + stride] = from_networks(output, tile.shape)[start - first :][
                :stride
            ]
    return corrections


def restore_volume(
    assessment: VolumeAssessment, error_percent: float, assessor: Assessor, restorer: Restorer
) -> Restoration:
    """Restore a volume whose error is `error_percent`. Motion-free slices of a stack stay."""
    space = assessment.space
    artefact, noise = predict_corrections(space.body, restorer)
    correction = artefact.add_(noise, alpha=RESTORATION.noise_fraction)
    if assessment.is_stack:
        slices = assess_all_slices(space, assessor, RESTORATION.stack_slab_slice_count)
        probabilities = slices.output.motion_logits.sigmoid()[:, None, None]
        correction *= compute_linear_ramp(probabilities, *RESTORATION.slice_probability_range)
    size_percent = measure_correction(space.body, correction)
    # The restorer smooths any scan a little, which must not outweigh a slight artefact.
    max_percent = RESTORATION.max_correction_to_error_ratio * error_percent
    strength = min(1.0, max_percent / max(size_percent, 1e-9))
    return Restoration(space.restore(space.body + strength * correction), strength * size_percent)


def measure_correction(volume: Tensor, correction: Tensor) -> float:
    """Return the norm of `correction` in the tissue of the normalised `volume`, in percent."""
    is_tissue = volume[:, ::2] > FOREGROUND_LEVEL
    correction_norm, signal_norm = ((x[:, ::2] * is_tissue).norm() for x in (correction, volume))
    return float(100 * correction_norm / (signal_norm + 1e-12))

"""The thresholds of assessment, restoration and acceptance."""

from dataclasses import dataclass


@dataclass(frozen=True)
class AssessmentConfig:
    min_line_count: int = 48
    min_transverse_size: int = 8
    """Voxels. A volume that is smaller along the phase axis, or across it, is not assessed."""
    min_spectral_decay: float = 2.0
    """The power of the inner lines over that of the outer ones. It is 1 for noise alone."""
    slab_slice_count: int = 16
    slab_depths: tuple[float, ...] = (0.55, 0.33, 0.72)
    """Where a 3D scan is sampled, as fractions of its slice axis. The first decides the axis."""
    motion_probability_range: tuple[float, float] = (0.33, 0.37)
    """Grade 2 begins at the first probability. The predicted error counts fully at the second.
    Set just above the motion-free development scans and distractors."""
    stack_logit_offset: float = -0.7
    """The slices of a stack are judged singly, which multiplies the false positives."""
    max_motion_free_probability: float = 0.12
    """Below this probability in the first slab, no further slab is assessed."""
    partial_fourier_logit_offset: float = -1.0
    """Taking the magnitude spreads some of partial Fourier's ringing into the inner lines."""
    breathing_probability_range: tuple[float, float] = (0.07, 0.14)
    """Over this range of the recoverable probability, a small displacement comes to count."""
    displacement_range_percent: tuple[float, float] = (3.5, 5.0)
    """Motion-free torsos show up to the first displacement. From the second it always counts."""
    displacement_gain: float = 2.5
    """The error over the change that the coarse estimate makes. Set on twelve T2 livers."""


@dataclass(frozen=True)
class RestorationConfig:
    tile_slice_count: int = 40
    tile_overlap: int = 4
    """Slices on either side of a tile that only provide context."""
    noise_fraction: float = 0.25
    """Of the noise correction. More leaves under 0.7 of a rescan's fine texture in real pairs."""
    max_correction_to_error_ratio: float = 0.8
    """The RMS of the correction is at most this fraction of the estimated error."""
    stack_slab_slice_count: int = 8
    """The assessor pools evidence over a slab, so thinner ones locate the motion in a stack."""
    slice_probability_range: tuple[float, float] = (0.3, 0.4)
    """Over this range of its motion probability, a slice of a 2D stack goes from unchanged to
    fully restored."""
    sibling_intensity_floor: float = 0.08
    """Of bright tissue. A darker voxel of the leading volume defines no gain for its siblings."""


@dataclass(frozen=True)
class AcceptanceConfig:
    min_error_reduction: float = 0.01
    """The fraction by which a candidate must lower the estimated error to replace a simpler one."""
    min_recoverable_probability: float = 0.08
    """Below this, motion is not estimated."""
    min_reconstruction_error_ratio: float = 0.45
    """The fraction of the error that a successful reconstruction typically leaves."""
    max_assessed_error_ratio: float = 1.25
    """The reconstruction of a scan at grade 1 may be assessed this much worse than the input."""
    min_error_ratio_to_restore: float = 0.95
    """A reconstruction that leaves less of the error is not restored, which would smooth it."""
    min_restoration_error_ratio: float = 0.7
    """The fraction of the error that the best restorations of real pairs leave."""
    min_sibling_agreement: float = 0.5
    """The regression of a volume's own correction on its sibling's. Above 0.5, the sibling's
    correction is expected to lower the volume's error."""


ASSESSMENT, RESTORATION, ACCEPTANCE = AssessmentConfig(), RestorationConfig(), AcceptanceConfig()

"""Where the body is, and how bright: the common ground of every metric."""

from torch import Tensor

from holdstill.errors import HoldstillError
from holdstill.metrics.filters import gaussian_blur
from holdstill.physics.frame import tissue_level


def peak(volume: Tensor) -> float:
    """The level of bright tissue among the finite voxels."""
    finite = volume.nan_to_num(0, 0, 0)
    level = tissue_level(finite)
    if level <= 0 or finite.max() <= 0:
        raise HoldstillError("the image holds no signal")
    return level


def foreground(volume: Tensor) -> Tensor:
    """The finite voxels whose neighbourhood is brighter than a tenth of the peak."""
    neighbourhood = gaussian_blur(volume.nan_to_num(0, 0, 0), [2.0] * volume.ndim)
    level = min(peak(volume), float(neighbourhood.max()))
    return (neighbourhood > 0.1 * level) & volume.isfinite()

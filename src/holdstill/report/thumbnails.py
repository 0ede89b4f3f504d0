"""The small picture that stands for a scan on the group page."""

import numpy as np
from PIL import Image

from holdstill.physics.frame import slice_axis
from holdstill.report.pictures import Voxels, find_window, picture_uri, upright
from holdstill.results import AXES, Spacing

LONGEST_SIDE = 224


def thumbnail(voxels: Voxels, spacing: Spacing) -> str:
    """One slice of an RAS volume: in the plane of a thick-slice stack, and otherwise axial."""
    axis = AXES.index(slice_axis(spacing) or "SI")
    window = find_window(voxels, voxels)
    across, up = (other for other in range(3) if other != axis)
    body = np.cumsum((voxels > 0.15 * window.white).sum((across, up)))
    # In a head, two thirds of the way up is above the eyes, where ringing shows best.
    index = int(np.searchsorted(body, body[-1] * (0.66 if axis == 2 else 0.5)))
    millimetres = np.array([voxels.shape[side] * spacing[side] for side in (across, up)])
    width, height = np.ceil(millimetres / millimetres.max() * LONGEST_SIDE).astype(int)
    picture = Image.fromarray(upright(voxels, axis, [index])[0])
    resized = picture.resize((width, height), Image.Resampling.BICUBIC)
    return picture_uri(np.asarray(resized), window.black, window.white)

"""The report on one scan: a single HTML file that needs no network."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from holdstill.report.html import render
from holdstill.report.pictures import Voxels, find_window, picture_planes
from holdstill.report.plots import damage_plot, motion_plot
from holdstill.report.thumbnails import thumbnail
from holdstill.results import Outcome, Spacing

PICTURE_BYTES = 4e6
"""For all of a page's slices together: small enough to send by email."""

PICTURED_VOLUMES = 8
"""Of a longer series, the volumes that moved most are pictured and the rest only listed."""


@dataclass(frozen=True)
class Comparison:
    """One volume before and after correction, both stored nearest to RAS."""

    before: Voxels
    after: Voxels
    spacing: Spacing
    outcome: Outcome
    label: str = ""
    """Tells the volumes of one scan apart, such as "Echo 2"."""


def render_page(title: str, volumes: Sequence[Comparison]) -> str:
    """Return the report on the `volumes` of one scan, which are numbered from 0."""
    ranked = sorted(range(len(volumes)), key=lambda index: -_severity(volumes[index].outcome))
    pictured = sorted(ranked[:PICTURED_VOLUMES])
    worst = volumes[ranked[0]]
    return render(
        "scan.html",
        title=title,
        thumbnail=thumbnail(np.nan_to_num(worst.before, posinf=0, neginf=0), worst.spacing),
        labels=[volume.label or f"Volume {index}" for index, volume in enumerate(volumes)],
        outcomes=[volume.outcome for volume in volumes],
        sections={
            index: _section(volumes[index], PICTURE_BYTES / len(pictured)) for index in pictured
        },
    )


def _severity(outcome: Outcome) -> float:
    return outcome.before.estimated_error if outcome.before else 0.0


def _section(volume: Comparison, budget: float) -> dict[str, object]:
    outcome = volume.outcome
    window = find_window(volume.before, volume.after)
    after = None if np.array_equal(volume.before, volume.after, equal_nan=True) else volume.after
    return {
        "shape": volume.before.shape,
        "spacing": [f"{size:.3g}" for size in volume.spacing],
        "planes": picture_planes(volume.before, after, volume.spacing, window, budget),
        "changed": after is not None,
        "difference_percent": 100 * window.difference / (window.white - window.black),
        "damage_plot": damage_plot(outcome.before, outcome) if outcome.before else None,
        "motion_plots": [(motion.slices, motion_plot(motion)) for motion in outcome.motions],
    }

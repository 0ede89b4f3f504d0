"""The graphs of a report, as SVG pictures."""

from io import BytesIO

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from holdstill.report.html import data_uri
from holdstill.results import AXES, Assessment, Motion, Outcome

# From Okabe and Ito's palette, which stays distinct in colour blindness.
ORANGE, BLUE, GREEN, GREY = "#D55E00", "#0072B2", "#009E73", "#6B7280"


def new_figure(panels: int = 1, height: float = 2.6) -> tuple[Figure, list[Axes]]:
    """A page-wide figure with its panels side by side, in the reports' style."""
    figure = Figure(figsize=(11, height))
    figure.set_layout_engine("constrained", wspace=0.06)
    axes = [figure.add_subplot(1, panels, index + 1) for index in range(panels)]
    for panel in axes:
        panel.spines[["top", "right"]].set_visible(False)
        panel.grid(axis="y", color="#E5E7EB")
        panel.set_axisbelow(True)
    return figure, axes


def figure_uri(figure: Figure) -> str:
    """The figure as an SVG data address: the same bytes for the same figure."""
    buffer = BytesIO()
    with rc_context({"svg.hashsalt": "holdstill"}):
        figure.savefig(buffer, format="svg", metadata={"Date": None, "Creator": None})
    return data_uri(buffer.getvalue(), "image/svg+xml")


def damage_plot(before: Assessment, outcome: Outcome) -> str:
    """Each line's damage before and after, over the bands that were changed."""
    figure, (panel,) = new_figure()
    changed = sorted({decision.lines for decision in outcome.decisions if decision.accepted})
    lines = np.arange(len(before.damage))
    in_band = np.zeros(len(lines), dtype=bool)
    for first, last in changed:
        in_band[first : last + 1] = True
    if in_band.any():
        panel.stairs(
            in_band, np.arange(len(lines) + 1) - 0.5, fill=True, color="#E3F4EE", label="changed"
        )
    panel.plot(lines, before.damage, color=ORANGE, label="before")
    if outcome.changed and outcome.after is not None:
        panel.plot(outcome.after.damage, color=BLUE, label="after")
    panel.set(
        xlabel=f"Lines from the centre of k-space, along {before.phase_axis}",
        ylabel="Damage",
        xlim=(0, max(1, len(lines) - 1)),
        ylim=(0, 1),
    )
    figure.legend(loc="outside upper right", ncols=3, frameon=False)
    return figure_uri(figure)


def motion_plot(motion: Motion) -> str:
    """The three shifts and three turns against the line that was being read."""
    figure, panels = new_figure(2)
    lines = np.arange(len(motion.poses)) - len(motion.poses) // 2
    labels = "Shift along axis (mm)", "Turn about axis (degrees)"
    for panel, label, values in zip(panels, labels, np.hsplit(motion.poses, 2), strict=True):
        for axis, colour, trace in zip(AXES, (ORANGE, BLUE, GREEN), values.T, strict=True):
            panel.step(lines, trace, where="mid", color=colour, label=axis)
        panel.set(xlabel=f"k-space line along {motion.phase_axis}", ylabel=label)
        panel.margins(x=0)
    figure.legend(handles=panels[0].lines, loc="outside upper right", ncols=3, frameon=False)
    return figure_uri(figure)

"""From a scan and what was found in it to its report."""

from collections.abc import Sequence
from pathlib import Path

from holdstill.results import Outcome
from holdstill.scan import Scan


def render_report(before: Scan, after: Scan, outcomes: Sequence[Outcome]) -> str:
    # Matplotlib takes a noticeable time to load, and most runs ask for no report.
    from holdstill.report.page import Comparison, render_page

    comparisons = []
    for old, new, outcome in zip(before.volumes, after.volumes, outcomes, strict=True):
        voxels = old.voxels()
        comparisons.append(
            Comparison(voxels, voxels if new is old else new.voxels(), old.spacing, outcome)
        )
    return render_page(Path(before.name).absolute().name, comparisons)

"""The assessor's assessment of the slices of a volume."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from holdstill.correction.grid import for_networks
from holdstill.correction.workspace import Workspace
from holdstill.networks.assessment_features import FOREGROUND_LEVEL
from holdstill.networks.assessor import Assessor
from holdstill.networks.line_assessor import AssessmentOutput
from holdstill.physics.lines import line_power


class SliceAssessments(NamedTuple):
    """The first axis of every tensor is the slice."""

    output: AssessmentOutput
    energies: Tensor
    """The sum of squares of each slice's tissue."""
    line_powers: Tensor
    """Shape (slice, phase / 2)."""


def assess_slab(space: Workspace, slices: slice, assessor: Assessor) -> SliceAssessments:
    slab = space[slices]
    output: AssessmentOutput = assessor(for_networks(slab))
    missing_line_count = slab.shape[2] // 2 - output.line_logits.shape[2]
    output = output._replace(
        line_logits=F.pad(output.line_logits, [0, missing_line_count], "replicate")
    )
    energies = (slab * (slab > FOREGROUND_LEVEL)).square().sum((1, 2)) + 1e-6
    output = AssessmentOutput(*(field[0, : len(slab)] for field in output))
    return SliceAssessments(output, energies, line_power(slab) + 1e-12)


def assess_all_slices(
    space: Workspace, assessor: Assessor, slab_slice_count: int
) -> SliceAssessments:
    """Assess every slice, in the fewest equal slabs of about `slab_slice_count` slices."""
    slice_count = space.shape[0]
    slab_count = max(1, round(slice_count / slab_slice_count))
    edges = [slice_count * index // slab_count for index in range(slab_count + 1)]
    return concatenate_assessments(
        [assess_slab(space, slice(*bounds), assessor) for bounds in pairwise(edges)]
    )


def concatenate_assessments(parts: Sequence[SliceAssessments]) -> SliceAssessments:
    outputs, energies, line_powers = zip(*parts, strict=True)
    output = AssessmentOutput(*map(torch.cat, zip(*outputs, strict=True)))
    return SliceAssessments(output, torch.cat(energies), torch.cat(line_powers))

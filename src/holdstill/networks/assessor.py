"""The assessor: whether motion along the phase axis corrupted a slab, and how severely."""

from torch import Tensor, nn

from holdstill.networks.assessment_features import extract_features
from holdstill.networks.detector import Detector
from holdstill.networks.devices import mixed_precision
from holdstill.networks.line_assessor import AssessmentOutput, LineAssessor
from holdstill.networks.ringing import RingingNetwork


class Assessor(nn.Module):
    """Two branches that are trained separately and fail on different scans vote on the motion.

    `detector` is a frozen copy of the shipped one, whose features `line_branch` reads.
    """

    def __init__(self, width: int = 48) -> None:
        super().__init__()
        self.width = width
        self.detector = Detector()
        self.line_branch = LineAssessor(width)
        self.image_branch = RingingNetwork(width)

    def forward(self, slabs: Tensor) -> AssessmentOutput:
        """`slabs` is (batch, slice, readout, phase), normalised, in multiples of `SIZE_STEP`."""
        with mixed_precision(slabs.device):
            features, image = extract_features(slabs, self.detector), self.image_branch(slabs)
        lines: AssessmentOutput = self.line_branch(features)
        # A mean of logits would let one overconfident branch overrule the other.
        probabilities = (lines.motion_logits.sigmoid() + image.motion_logits.sigmoid()) / 2
        return lines._replace(motion_logits=probabilities.logit(1e-4))

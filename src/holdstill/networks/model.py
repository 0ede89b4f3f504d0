"""What a model folder holds, once loaded."""

from typing import Any, ClassVar

from torch import nn

from holdstill.networks.assessor import Assessor
from holdstill.networks.detector import Detector
from holdstill.networks.predictor import Predictor
from holdstill.networks.restorer import Restorer


class Model(nn.Module):
    """The networks of one method. `settings` are the arguments that build them again."""

    method: ClassVar[str]

    def __init__(self, **settings: Any) -> None:
        super().__init__()
        self.settings = settings


class DefaultModel(Model):
    """The assessor and the restorer, and the detector and the predictor of the pose estimators.

    The first two are optional. A model that lacks one runs with the shipped one.
    """

    method = "default"

    def __init__(
        self,
        detector_width: int = 32,
        predictor_width: int = 48,
        restorer_width: int | None = None,
        assessor_width: int | None = None,
    ) -> None:
        super().__init__(detector_width=detector_width, predictor_width=predictor_width)
        self.detector = Detector(detector_width)
        self.predictor = Predictor(predictor_width)
        self.restorer: Restorer | None = None
        self.assessor: Assessor | None = None
        if restorer_width:
            self.attach_restorer(Restorer(restorer_width))
        if assessor_width:
            self.attach_assessor(Assessor(assessor_width))

    def attach_restorer(self, restorer: Restorer) -> None:
        self.restorer, self.settings["restorer_width"] = restorer, restorer.width

    def attach_assessor(self, assessor: Assessor) -> None:
        self.assessor, self.settings["assessor_width"] = assessor, assessor.width

    def detach_learned_networks(self) -> None:
        """Keep only the pose estimators' networks."""
        self.restorer = self.assessor = None
        self.settings.pop("restorer_width", None)
        self.settings.pop("assessor_width", None)

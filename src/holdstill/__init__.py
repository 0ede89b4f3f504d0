"""Remove motion artefacts from MRI scans, using only the reconstructed image."""

import sys
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING

from holdstill.errors import HoldstillError, UnsuitableScanError
from holdstill.startup import import_without

if TYPE_CHECKING:
    from holdstill.api.assessing import Grading, assess
    from holdstill.api.correcting import Correction, correct
    from holdstill.api.evaluating import Evaluation, evaluate
    from holdstill.api.simulating import Simulated, simulate
    from holdstill.physics.scanner import Scanner

__version__ = "0.1.0"
__all__ = [
    "Correction",
    "Evaluation",
    "Grading",
    "HoldstillError",
    "Scanner",
    "Simulated",
    "UnsuitableScanError",
    "assess",
    "correct",
    "evaluate",
    "simulate",
]

if not TYPE_CHECKING:
    _MODULES = {
        "assessing": ("assess", "Grading"),
        "correcting": ("correct", "Correction"),
        "evaluating": ("evaluate", "Evaluation"),
        "simulating": ("simulate", "Simulated", "Scanner"),
    }

    def __getattr__(name: str) -> object:
        """The verbs load torch, so they are imported only when they are first used."""
        for module, names in _MODULES.items():
            if name in names:
                return getattr(import_module(f"holdstill.api.{module}"), name)
        raise AttributeError(f"module 'holdstill' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__

    # GDCM mistakes any importable folder named "dl" for a module of Python 2's, and crashes.
    if "dl" not in sys.modules and find_spec("dl"):
        import_without("gdcm", "dl")

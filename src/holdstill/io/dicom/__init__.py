"""DICOM: classic and enhanced series in, derived series out."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from holdstill.io.dicom import archives, assembly, derivation, dicomdir, files, series

__all__ = ["archives", "assembly", "derivation", "dicomdir", "files", "series"]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """These load when first used, which spares other formats the 0.1 s that pydicom takes."""
        if name in __all__:
            return import_module(f"{__name__}.{name}")
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

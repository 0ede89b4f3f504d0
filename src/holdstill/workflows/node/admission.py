"""Which objects the node accepts on an association, and which of those it stores."""

import re

from pydicom import Dataset, uid
from pynetdicom import AE, ALL_TRANSFER_SYNTAXES, NonPatientObjectPresentationContexts, _config, evt
from pynetdicom.sop_class import Verification  # type: ignore[attr-defined]

from holdstill.io.dicom.assembly import MR_IMAGE_CLASSES, mark_of
from holdstill.io.dicom.frames import Frame
from holdstill.io.suitability import get_refusal_reason

NOT_MR_IMAGE = "is not an MR image"
_PREFERRED_TRANSFER_SYNTAXES = (
    *(uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian, uid.ExplicitVRBigEndian),
    *(uid.JPEGLosslessSV1, uid.JPEGLossless, uid.JPEGLSLossless, uid.JPEG2000Lossless),
    *(uid.RLELossless, uid.DeflatedExplicitVRLittleEndian, uid.JPEG2000),
)


def accept_all_storage(entity: AE) -> None:
    """Accept every storage SOP class and transfer syntax, private ones included.

    Most senders abort the whole transfer at the first object without a presentation context.
    """
    _config.UNRESTRICTED_STORAGE_SERVICE = True
    entity.add_supported_context(Verification)
    # pynetdicom's unrestricted mode does not count these as storage.
    others = [context.abstract_syntax for context in NonPatientObjectPresentationContexts]
    for sop_class in (*others, uid.MediaStorageDirectoryStorage):
        entity.add_supported_context(str(sop_class), ALL_TRANSFER_SYNTAXES)


def select_transfer_syntaxes(event: evt.Event) -> None:
    """Prefer lossless transfer syntaxes for MR images. pynetdicom accepts the first proposed."""
    for context in event.assoc.requestor.requested_contexts:
        if context.abstract_syntax in MR_IMAGE_CLASSES:
            proposed = context.transfer_syntax
            preferred = [syntax for syntax in _PREFERRED_TRANSFER_SYNTAXES if syntax in proposed]
            context.transfer_syntax = [*(preferred or proposed)]


def find_reason_to_ignore(dataset: Dataset, series_pattern: str) -> str | None:
    if dataset.get("SOPClassUID") not in MR_IMAGE_CLASSES:
        return NOT_MR_IMAGE
    mark = mark_of(dataset)
    if mark in ("corrected", "unchanged"):
        return "is holdstill's own output"
    if not re.search(series_pattern, str(dataset.get("SeriesDescription") or ""), re.IGNORECASE):
        return "does not pass the series filter"
    if dataset.get("SamplesPerPixel", 1) != 1:
        return "is a colour image"
    reason = None
    for index in range(len(dataset.get("PerFrameFunctionalGroupsSequence") or [None])):
        attributes = Frame(dataset, index).get_attributes()
        if not (reason := get_refusal_reason(attributes, is_own_output=bool(mark))):
            break
    return reason

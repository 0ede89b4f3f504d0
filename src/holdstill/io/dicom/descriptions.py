"""The texts by which a derived series says what holdstill did to it."""

import hashlib
from dataclasses import dataclass

from pydicom import Dataset

from holdstill.io.dicom.text import encode_text
from holdstill.scan import Scan

NOTICE = "holdstill: research, not for diagnosis"
_SUFFIX = f"[{NOTICE}]"
_MAX_DESCRIPTION_BYTES = 64
"""The standard limits characters, but some readers limit bytes."""
_DIGEST_LENGTH = 3
_TAIL_FRACTION = 0.6
_MAX_TAIL_LENGTH = 9


@dataclass(frozen=True)
class DerivationType:
    code: str
    meaning: str
    description_prefix: str


_DERIVATION_TYPES = {
    "corrected": DerivationType("CORRECTED", "motion artefacts reduced, from the image alone", ""),
    "unchanged": DerivationType("UNCHANGED", "pixels as in the source", "COPY"),
    "simulated": DerivationType("SIMULATED", "simulated motion artefacts added", "SIM"),
    "unverified": DerivationType("UNVERIFIED", "model output that was not verified", "UNVERIFIED"),
}


def get_derivation_type(scan: Scan) -> DerivationType:
    return _DERIVATION_TYPES["unverified" if scan.is_unverified else scan.mark or "unchanged"]


def get_source_title(source: Dataset) -> str:
    """Return the SeriesDescription of `source` without what an earlier derivation added."""
    value = source.get("SeriesDescription") or ""
    description = (value if isinstance(value, str) else "/".join(value)).strip()
    if not description.endswith(_SUFFIX):
        return description
    title = description.removesuffix(_SUFFIX)
    prefixes = {derivation.description_prefix for derivation in _DERIVATION_TYPES.values()}
    first_word, _, remainder = title.partition(" ")
    return (remainder if first_word in prefixes else title).strip()


def encode_series_description(
    title: str, source: Dataset, derivation_type: DerivationType
) -> bytes:
    """Return the derived SeriesDescription in the character set of `source`.

    A `title` that does not fit keeps its start, its end and a digest of the whole, so that series
    with different descriptions stay distinguishable.
    """
    digest = hashlib.sha256(title.encode(errors="replace")).hexdigest()[:_DIGEST_LENGTH]
    candidates = [title]
    for length in reversed(range(min(len(title), _MAX_DESCRIPTION_BYTES))):
        tail_length = min(round(_TAIL_FRACTION * length), _MAX_TAIL_LENGTH)
        head, tail = title[: length - tail_length], title[len(title) - tail_length :]
        candidates.append(f"{head}*{tail}#{digest}")
    descriptions = (
        encode_text(
            " ".join(filter(None, [derivation_type.description_prefix, one, _SUFFIX])), source
        )
        for one in candidates
    )
    return next(encoded for encoded in descriptions if len(encoded) <= _MAX_DESCRIPTION_BYTES)

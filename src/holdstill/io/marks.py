"""The provenance tag that every output has in its header."""

import re
from typing import TypedDict, get_args

from holdstill.scan import Mark, Scan

_UNVERIFIED_SUFFIX = " (unverified)"
_PATTERN = re.compile(
    rf"holdstill ({'|'.join(get_args(Mark))})({re.escape(_UNVERIFIED_SUFFIX)})?(?:; )?"
)


class MarkFields(TypedDict):
    """The fields of `Scan` that a header stores."""

    mark: Mark | None
    is_unverified: bool


def prepend_mark(scan: Scan, text: str = "") -> str:
    """Return the header field `text` with the mark of `scan` in front, replacing any other."""
    if scan.mark is None:
        return text
    mark_text = f"holdstill {scan.mark}{_UNVERIFIED_SUFFIX if scan.is_unverified else ''}"
    return "; ".join(filter(None, [mark_text, _PATTERN.sub("", text)]))


def parse_mark(text: str) -> MarkFields:
    """Return the last mark in the header field `text`."""
    mark, suffix = (_PATTERN.findall(text) or [(None, "")])[-1]
    return {"mark": mark, "is_unverified": bool(suffix)}

"""Classification of DICOM ImageType and FrameType values.

dcm2niix splits each value at its underscores. All values are therefore compared as tokens, which
gives a DICOM series and its NIfTI conversion the same classification.
"""

import re
from dataclasses import dataclass
from typing import Self

_OPPOSED_OR_IN_PHASE = re.compile(r"\b(?:IN|OUT(?: OF)?|OPP(?:OSED)?) ?PHASE\b")
_DIXON_TOKENS = {"DIXON", "WATER", "FAT", "W", "F", "IP", "OP"}
_NON_MAGNITUDE_TOKENS = {"P", "PHASE", "R", "REAL", "I", "IMAGINARY"}
_PARAMETER_MAP = re.compile(
    r"MAP(?:HZ)?\b"
    r"|\b(?:E?ADC|FA|FF|FRAC|FRACTION|PDFF|QSM|QUANTITY|R1|R2|R2STAR|RHO|TEMPERATURE)\b"
    # Philips writes UNSPECIFIED, or a prefix of it, as the sequence of a computed image.
    r"|\b(?:T1|T2|B0|B1)(?: ?STAR)? UNSPECIF"
)
_POSTPROCESSING_TOKENS = {
    *("SUB", "SUBTRACTION", "ADD", "ADDITION", "DIVISION", "MULTIPLICATION", "MEAN", "MASKED"),
    *("MPR", "REFORMATTED", "RESAMPLED", "COMP", "COMPOSED", "PROCESSED"),
    *("MIP", "MINIP", "MNIP", "MAXIMUM", "MINIMUM", "PROJECTION", "UNI"),
}


def split_tokens(value: object) -> list[str]:
    """Return the upper-case alphanumeric tokens of a string or of a sequence of strings."""
    text = value if isinstance(value, str) else str(value or "")
    return re.findall(r"[A-Z0-9]+", text.upper())


@dataclass(frozen=True)
class ImageType:
    is_derived: bool
    is_primary: bool
    tokens: tuple[str, ...]
    """The tokens of the third and later values, with IP or OP for Dixon's phase terms."""

    @classmethod
    def parse(cls, *attribute_values: object) -> Self:
        """Combine the standard attribute, which comes first, with the vendor's variants of it."""
        token_lists = [split_tokens(value) for value in attribute_values]
        tokens = [token for token_list in token_lists for token in _normalise_dixon(token_list[2:])]
        standard = token_lists[0]
        return cls(standard[:1] == ["DERIVED"], standard[1:2] == ["PRIMARY"], tuple(tokens))

    @property
    def is_magnitude(self) -> bool:
        return _NON_MAGNITUDE_TOKENS.isdisjoint(self.tokens)

    @property
    def is_dixon(self) -> bool:
        return not _DIXON_TOKENS.isdisjoint(self.tokens)

    @property
    def is_parameter_map(self) -> bool:
        return _PARAMETER_MAP.search(" ".join(self.tokens)) is not None

    @property
    def is_postprocessed(self) -> bool:
        return not self.is_primary or not _POSTPROCESSING_TOKENS.isdisjoint(self.tokens)


def _normalise_dixon(tokens: list[str]) -> list[str]:
    text, match_count = _OPPOSED_OR_IN_PHASE.subn(
        lambda match: "IP" if match[0].startswith("IN") else "OP", " ".join(tokens)
    )
    # dcm2niix appends PHASE to every ImageType that contains that token.
    return (text.removesuffix(" PHASE") if match_count else text).split()

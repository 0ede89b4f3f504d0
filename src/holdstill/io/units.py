"""The length units that NRRD and MetaImage headers name."""

import re

from holdstill.errors import HoldstillError

_MILLIMETRES_BY_UNIT_PATTERN = {
    r"mm|millimet(er|re)s?|\?*|unknown|none|pixels?|voxels?": 1.0,
    r"um|microns?|micromet(er|re)s?": 1e-3,
    r"nm|nanomet(er|re)s?": 1e-6,
    r"cm|centimet(er|re)s?": 10.0,
    r"m|met(er|re)s?": 1e3,
    r"in|inch(es)?": 25.4,
}
_MICRO_PREFIX = re.compile(rb"(?:\xc2?\xb5|\xce\xbc)(?=m)")


def replace_micro_prefix(text: bytes) -> bytes:
    """Return `text` with "u" for the micro sign and the Greek mu, in UTF-8 or Latin-1."""
    return _MICRO_PREFIX.sub(b"u", text)


def get_millimetres_per_unit(unit: str) -> float:
    """Return the length of `unit`. An unspecified unit is the millimetre."""
    for pattern, millimetres in _MILLIMETRES_BY_UNIT_PATTERN.items():
        if re.fullmatch(pattern, unit.strip(), re.IGNORECASE):
            return millimetres
    raise HoldstillError(f"the length unit {unit!r} is not m, cm, mm, um, nm or inch")

"""Detection of images that the motion model does not describe, from headers and file names.

Attributes are keyed by DICOM keyword, as in BIDS sidecars.
"""

import re
from collections.abc import Mapping
from typing import Any

from holdstill.errors import UnsuitableScanError
from holdstill.io import names
from holdstill.io.image_types import ImageType, split_tokens

ATTRIBUTE_KEYWORDS = (
    "Modality",
    "ImageType",
    "ComplexImageComponent",
    "ScanningSequence",
    "ScanOptions",
    "SequenceName",
    "PulseSequenceName",
    "SeriesDescription",
    "EchoPlanarPulseSequence",
    "GeometryOfKSpaceTraversal",
    "LossyImageCompression",
)

_NON_MAGNITUDE_REASON = "is a phase, real or imaginary image, not a magnitude image"
_NON_MAGNITUDE_COMPONENTS = {"PHASE", "REAL", "IMAGINARY"}
_ECHO_PLANAR_TOKENS = {"MOSAIC", "FMRI", "DIFFUSION", "EPI"}
_LOCALISER_TOKENS = {"LOCALIZER", "LOCALISER", "SCOUT", "AAHSCOUT", "SURVEY", "SMARTBRAIN"}
_FIELD_MAP_TOKENS = {"B0MAP", "B1MAP"}
_NON_CARTESIAN_TOKENS = {
    *("RADIAL", "SPIRAL", "BLADE", "PROPELLER", "PROP", "MULTIVANE", "MVXD"),
    *("STARVIBE", "GRASP", "PETRA"),
}
_SIEMENS_BLADE = re.compile(r"(tse|tir)BR?\d")
_ECHO_PLANAR_SUFFIXES = {"bold", "sbref", "dwi", "epi", "asl", "m0scan"}
_FIELD_MAP_SUFFIXES = {"phasediff", "fieldmap", "fieldmaphz"}
_MASK_SUFFIXES = {"mask", "defacemask", "seg", "dseg", "probseg"}
_PARAMETER_MAP_SUFFIX = re.compile(r"[A-Z][A-Za-z0-9]*map|UNIT1|T1rho")
_PARAMETER_MAP_STEM = re.compile(r"\b(?:[TRB][012](?: ?STAR)?|ADC|FA) ?MAP$")
_DIXON_PHASE_STEM = re.compile(r"\b(?:(?:IN|OUT|OUT OF|OPP) ?PHASE|DIXON\b.* (?:IN|OUT|OPP))\b")
_NON_MAGNITUDE_ENTITIES = {"part-phase", "part-real", "part-imag"}


def get_refusal_reason(
    attributes: Mapping[str, Any],
    *,
    file_name: str = "",
    is_own_output: bool = False,
    force: bool = False,
) -> str | None:
    """Return why an image must not be processed, or None if it is suitable.

    `is_own_output` permits ImageType DERIVED, which holdstill sets in its outputs. `force` permits
    every magnitude image.
    """
    image_type = ImageType.parse(attributes.get("ImageType"), attributes.get("ImageTypeText"))
    stem = names.stem_of(file_name)
    name_parts = _get_name_parts(stem)

    def get_tokens(*keywords: str) -> set[str]:
        return {token for keyword in keywords for token in split_tokens(attributes.get(keyword))}

    if (
        not image_type.is_magnitude
        or get_tokens("ComplexImageComponent") & _NON_MAGNITUDE_COMPONENTS
        or name_parts & _NON_MAGNITUDE_ENTITIES
    ):
        return _NON_MAGNITUDE_REASON
    if force:
        return None

    sequence_keywords = ("SequenceName", "PulseSequenceName")
    tokens = set(image_type.tokens) | get_tokens(
        *sequence_keywords, "SeriesDescription", "ScanOptions", "GeometryOfKSpaceTraversal"
    )
    tokenised_stem = " ".join(split_tokens(stem))
    if get_tokens("Modality") - {"MR", "MRI"}:
        return "is not an MR image"
    if (
        _ECHO_PLANAR_TOKENS.intersection(image_type.tokens)
        or "EP" in get_tokens("ScanningSequence")
        or "YES" in get_tokens("EchoPlanarPulseSequence")
        or name_parts & _ECHO_PLANAR_SUFFIXES
    ):
        return f"is {'a mosaic' if 'MOSAIC' in image_type.tokens else 'an'} echo-planar (EPI) scan"
    if "ph" in name_parts and not (image_type.is_dixon or _DIXON_PHASE_STEM.search(tokenised_stem)):
        return "has the suffix _ph, which dcm2niix gives to phase images"
    if tokens & _LOCALISER_TOKENS:
        return "is a localiser"
    if tokens & _FIELD_MAP_TOKENS or name_parts & _FIELD_MAP_SUFFIXES:
        return "is a field map, not an anatomical scan"
    if name_parts & _MASK_SUFFIXES:
        return "is a mask or a segmentation, not an anatomical scan"
    if (
        image_type.is_parameter_map
        or any(map(_PARAMETER_MAP_SUFFIX.fullmatch, name_parts))
        # Source images are often named after the map, so an ImageType overrides the file name.
        or (not image_type.tokens and _PARAMETER_MAP_STEM.search(tokenised_stem))
    ):
        return "is a computed map, not an acquired image"
    if tokens & _NON_CARTESIAN_TOKENS or any(
        _SIEMENS_BLADE.search(str(attributes.get(keyword))) for keyword in sequence_keywords
    ):
        return "is a non-Cartesian scan (radial, spiral, BLADE or PROPELLER)"
    # Dixon reconstruction and lossy compression set DERIVED but preserve the k-space geometry.
    is_acquired = image_type.is_dixon or "01" in get_tokens("LossyImageCompression")
    is_computed = image_type.is_derived and (image_type.is_postprocessed or not is_acquired)
    if is_computed and not is_own_output:
        return "is a derived image, such as a subtraction or a reformat"
    return None


def create_refusal(reason: str) -> UnsuitableScanError:
    """Return the error for `reason`, which mentions `--force` if that option overrides it."""
    hint = "" if reason == _NON_MAGNITUDE_REASON else "; use --force to process it anyway"
    return UnsuitableScanError(reason + hint)


def check_suitability(
    attributes: Mapping[str, Any], *, file_name: str, is_own_output: bool = False, force: bool
) -> None:
    """Raise `UnsuitableScanError` if `get_refusal_reason` returns a reason."""
    if reason := get_refusal_reason(
        attributes, file_name=file_name, is_own_output=is_own_output, force=force
    ):
        raise create_refusal(reason)


def _get_name_parts(stem: str) -> set[str]:
    """Return the BIDS entities and the suffix, so that "mask_study_T1w" is not a mask."""
    *prefixes, suffix = re.split(r"[_.]", stem)
    return {prefix for prefix in prefixes if "-" in prefix} | ({suffix} if prefixes else set())

"""The files at the top of the output, which every participant's run writes alike."""

from pathlib import Path
from typing import Any

from holdstill import __version__
from holdstill.errors import HoldstillError
from holdstill.io.paths import make_shareable_path
from holdstill.io.publishing import publish_text
from holdstill.io.sidecars import as_json, read_json_object, read_text
from holdstill.io.targets import resolve_target
from holdstill.workflows.bids.dataset import DESCRIPTION

SOURCE_NAME = "raw"
"""What BIDS URIs in the output call the input data set."""
IGNORE = ".bidsignore"
_CONVENTIONAL_SOURCE_PATH = f"sourcedata/{SOURCE_NAME}"
"""The link to a source on another drive or top-level directory, whose path would be disclosed."""
_BIDS_VERSION = "1.10.0"
_NOT_BIDS = ("/reports", "group.html", "group.tsv")
_README = """\
Anatomical scans with motion artefacts reduced by holdstill, from the images alone.
Each sidecar's MotionCorrection field gives the grade before and after, and what was done.
holdstill is research software, not a medical device.
"""


def describe_output(source: Path, output: Path, *, raw: bool) -> None:
    """Start the output data set, or check that the existing one is holdstill's, in this layout."""
    _create_if_absent(output / DESCRIPTION, as_json(_description(source, output, raw=raw)))
    existing = read_json_object(output / DESCRIPTION)
    if "holdstill" not in [one.get("Name") for one in existing.get("GeneratedBy", [])[:1]]:
        raise HoldstillError(f"{output}: is a data set that holdstill did not make")
    if has_raw_layout(output) != raw:
        raise HoldstillError(f"{output}: has the other layout; use a new directory")

    inherited = read_text(source / IGNORE) if raw and (source / IGNORE).exists() else ""
    patterns = (*inherited.splitlines(), *_NOT_BIDS)
    _create_if_absent(output / IGNORE, "".join(f"{pattern}\n" for pattern in patterns))
    if not raw:
        _create_if_absent(output / "README", _README)


def has_raw_layout(output: Path) -> bool:
    return read_json_object(output / DESCRIPTION).get("DatasetType") == "raw"


def _create_if_absent(path: Path, text: str) -> None:
    try:
        publish_text(resolve_target(path), text)
    except HoldstillError:
        if not path.exists(follow_symlinks=False):
            raise


def _description(source: Path, output: Path, *, raw: bool) -> dict[str, Any]:
    original = read_json_object(source / DESCRIPTION)
    doi = original.pop("DatasetDOI", None)  # It names the original, which this is not.
    generator = {"Name": "holdstill", "Version": __version__}
    link = {SOURCE_NAME: make_shareable_path(source, output) or _CONVENTIONAL_SOURCE_PATH}
    kept = original if raw else {key: original[key] for key in ("License",) if key in original}
    return {
        "BIDSVersion": _BIDS_VERSION,
        **kept,
        "Name": f"{original.get('Name', source.name)}, motion-corrected",
        "DatasetType": "raw" if raw else "derivative",
        "GeneratedBy": [generator, *kept.get("GeneratedBy", [])],
        **({"SourceDatasets": [{"DOI": doi}]} if doi else {}),
        "DatasetLinks": kept.get("DatasetLinks", {}) | link,
    }

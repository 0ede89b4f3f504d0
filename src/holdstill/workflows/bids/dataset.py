"""Finding participants, anatomical scans and their inherited sidecars in a BIDS data set."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from holdstill.errors import HoldstillError, UnsuitableScanError
from holdstill.io import ScanFiles, names

DESCRIPTION = "dataset_description.json"
NON_RAW_DIRECTORIES = ("derivatives", "sourcedata", "code")

type Entities = dict[str, str]


class SidecarIndex:
    """Finds sidecars by the inheritance principle, and lists each directory only once."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._listings: dict[Path, dict[str, list[tuple[Path, Entities]]]] = {}

    def find_sidecars(self, file: Path) -> tuple[Path, ...]:
        """Return the JSON files that apply to `file`, the most general first."""
        entities, suffix = parse_name(file)
        return tuple(
            sidecar
            for directory in reversed(file.relative_to(self._root).parents)
            for sidecar, required_entities in self._list_directory(directory).get(suffix, ())
            if required_entities.items() <= entities.items()
        )

    def _list_directory(self, directory: Path) -> dict[str, list[tuple[Path, Entities]]]:
        """Return the JSON files in the relative `directory` by suffix, with their entities."""
        if directory not in self._listings:
            parsed = [(file, *parse_name(file)) for file in (self._root / directory).glob("*.json")]
            listing = defaultdict(list)
            for file, entities, suffix in sorted(parsed, key=lambda one: (len(one[1]), one[0])):
                listing[suffix].append((file, entities))
            self._listings[directory] = listing
        return self._listings[directory]


def find_participants(root: Path, labels: Sequence[str]) -> list[Path]:
    """Return the directories of the participants `labels`, or of all. `sub-` is optional."""
    if not (root / DESCRIPTION).is_file():
        raise HoldstillError(f"{root}: is not a BIDS data set: it has no {DESCRIPTION}")
    present = {path.name: path for path in sorted(root.glob("sub-*")) if path.is_dir()}
    selected = dict.fromkeys(f"sub-{label.removeprefix('sub-')}" for label in labels) or present
    if absent := [name for name in selected if name not in present]:
        raise HoldstillError(f"{root}: has no participant {', '.join(absent)}")
    return [present[name] for name in selected]


def find_anatomy(root: Path, participant_directories: Sequence[Path]) -> list[ScanFiles]:
    """Return the image-like files in the `anat` directories. Misnamed ones are not readable."""
    index = SidecarIndex(root)
    scans = []
    for participant in participant_directories:
        for directory in sorted([participant / "anat", *participant.glob("ses-*/anat")]):
            images = sorted(one for one in directory.glob("[!.]*") if names.is_image_like(one.name))
            scans += [
                ScanFiles.from_error(image, error)
                if (error := _find_naming_error(image, images))
                else ScanFiles(image, names.NIFTI, (image,), index.find_sidecars(image))
                for image in images
            ]
    return scans


def parse_name(path: Path) -> tuple[Entities, str]:
    """A file name's entities, and its suffix."""
    *pairs, suffix = path.name.partition(".")[0].split("_")
    return {key: value for key, _, value in (pair.partition("-") for pair in pairs)}, suffix


def _find_naming_error(image: Path, images: Sequence[Path]) -> HoldstillError | None:
    if not _is_bids_image(image):
        return UnsuitableScanError("is not a BIDS image, which is named sub-*.nii or sub-*.nii.gz")
    stem = names.stem_of(image.name)
    copies = [one.name for one in images if one.name.startswith(f"{stem}.") and _is_bids_image(one)]
    if len(copies) > 1:
        return HoldstillError(
            f"the data set has both {' and '.join(copies)}, which BIDS forbids; remove one"
        )
    return None


def _is_bids_image(path: Path) -> bool:
    return path.name.startswith("sub-") and names.suffix_of(path.name) in (".nii", ".nii.gz")

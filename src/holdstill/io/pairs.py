"""Locating the two files of an image whose voxels are separate from its header."""

from pathlib import Path

from holdstill.io import analyze, metaimage, names, nrrd


def find_data_paths(header_path: Path) -> tuple[Path, ...]:
    """Return the other files that reading `header_path` opens, the voxel data first."""
    paths: list[Path | None] = []
    match names.format_of(header_path.name):
        case names.PAIR:
            paths = [analyze.find_data_path(header_path), analyze.find_matrix_path(header_path)]
        case names.NRRD:
            paths = [nrrd.find_data_path(header_path)]
        case names.METAIMAGE:
            paths = [metaimage.find_data_path(header_path)]
    return tuple(filter(None, paths))


def find_header_path(data_path: Path) -> Path | None:
    """Return the `.hdr` file of an `.img` file, or None if `data_path` is not part of a pair."""
    return names.find_counterpart(data_path, ".img", ".hdr")

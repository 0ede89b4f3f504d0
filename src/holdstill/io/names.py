"""What a file's name says about its format, and the names of the files that go with it."""

import re
from pathlib import Path

DICOM = "DICOM"
NIFTI = "NIfTI"
PAIR = "Analyze or NIfTI pair"
MGH = "MGH"
NRRD = "NRRD"
METAIMAGE = "MetaImage"
UNKNOWN = "unknown"
NIFTI_FORMATS = (NIFTI, PAIR)

FORMAT_BY_SUFFIX = {
    ".nii.gz": NIFTI,
    ".nii": NIFTI,
    ".hdr.gz": PAIR,
    ".hdr": PAIR,
    ".mgz": MGH,
    ".mgh": MGH,
    ".nrrd": NRRD,
    ".nhdr": NRRD,
    ".mha": METAIMAGE,
    ".mhd": METAIMAGE,
    ".dcm": DICOM,
}
# NRRD and MetaImage outputs with the same stem must not share a data file.
_DATA_SUFFIX_BY_HEADER_SUFFIX = {
    ".hdr": ".img",
    ".hdr.gz": ".img.gz",
    ".nhdr": ".nhdr.raw",
    ".mhd": ".raw",
}
_UNSUPPORTED_FORMAT_SUFFIXES = {
    "MINC": (".mnc", ".mnc.gz", ".mnc2"),
    "Philips PAR/REC": (".par", ".rec"),
    "AFNI": (".head", ".brik", ".brik.gz"),
    "MRtrix": (".mif", ".mif.gz", ".mih"),
    "Bruker ParaVision": ("2dseq",),
    "Varian FDF": (".fdf",),
    "BrainVoyager": (".vmr", ".v16"),
    "GIPL": (".gipl", ".gipl.gz"),
    "VTK": (".vti", ".vtk"),
    "TIFF": (".tif", ".tiff"),
    "HDF5": (".h5", ".hdf5"),
    "NumPy": (".npy", ".npz"),
}
_UNSUPPORTED_REASON_BY_SUFFIXES = {
    **{
        suffixes: f"is in {format_name} format, which is not supported; convert it to NIfTI"
        for format_name, suffixes in _UNSUPPORTED_FORMAT_SUFFIXES.items()
    },
    (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".tar.zst", ".7z", ".rar", ".iso"): (
        "is an archive in another format than zip; extract it first"
    ),
    tuple(
        suffix + compression_suffix
        for suffix in (".nii", ".mgh", ".nrrd", ".mha", ".dcm", ".ima")
        for compression_suffix in (".gz", ".bz2", ".xz", ".zst")
    ): "is a compressed image file; decompress it first",
    (".img", ".img.gz", ".raw", ".raw.gz", ".zraw"): (
        "is voxel data without a header; give the .hdr, .nhdr or .mhd file that describes it"
    ),
}


def suffix_of(name: str) -> str:
    """The image suffix of a file name, in lower case, or "" if it has none."""
    return next((suffix for suffix in FORMAT_BY_SUFFIX if name.lower().endswith(suffix)), "")


def format_of(name: str) -> str | None:
    return FORMAT_BY_SUFFIX.get(suffix_of(name))


def stem_of(name: str) -> str:
    return name[: len(name) - len(suffix_of(name))]


def is_gzipped(name: str) -> bool:
    return name.lower().endswith((".gz", ".mgz"))


def is_volume_file(name: str) -> bool:
    """Return whether `name` has the suffix of a supported format other than DICOM."""
    return format_of(name) not in (None, DICOM)


def is_archive(name: str) -> bool:
    return name.lower().endswith(".zip")


def is_dicomdir(name: str) -> bool:
    # ISO 9660 drivers can append a dot and a version number.
    return name.upper().removesuffix(";1").removesuffix(".") == "DICOMDIR"


def is_container(name: str) -> bool:
    """Return whether a file called `name` can contain or list several DICOM series."""
    return is_archive(name) or is_dicomdir(name)


def is_image_like(name: str) -> bool:
    return bool(format_of(name) or is_archive(name) or get_unsupported_reason(name))


def get_unsupported_reason(name: str) -> str | None:
    """Return why the image-like file `name` is not read, or None if it is not image-like."""
    reasons = _UNSUPPORTED_REASON_BY_SUFFIXES.items()
    return next((reason for suffixes, reason in reasons if name.lower().endswith(suffixes)), None)


def get_output_data_path(output: Path) -> Path | None:
    """Return the data file that is written with the header `output`, or None for other formats."""
    data_suffix = _DATA_SUFFIX_BY_HEADER_SUFFIX.get(suffix_of(output.name))
    if data_suffix is None:
        return None
    is_upper_case = output.name.removeprefix(stem_of(output.name)).isupper()
    return beside(output, data_suffix.upper() if is_upper_case else data_suffix)


def find_counterpart(path: Path, suffix: str, other_suffix: str) -> Path | None:
    """Return the existing file that has `other_suffix` in place of the `suffix` of `path`.

    Either file can be gzipped, and either suffix can be in upper case.
    """
    match = re.fullmatch(rf"(.*){re.escape(suffix)}(\.gz)?", path.name, re.IGNORECASE)
    if match is None:
        return None
    endings = [
        other_suffix + gzip_suffix for gzip_suffix in ((".gz", "") if match[2] else ("", ".gz"))
    ]
    candidates = (path.with_name(match[1] + name) for one in endings for name in (one, one.upper()))
    return next(filter(Path.is_file, candidates), None)


def beside(image: Path, ending: str) -> Path:
    """The path next to an image that has `ending` in place of its suffix."""
    return image.with_name(stem_of(image.name) + ending)

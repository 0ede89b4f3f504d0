"""Writing a scan back in its own format, or as NIfTI."""

import os
from pathlib import Path

from holdstill.errors import HoldstillError
from holdstill.io import companions, dicom, names, nifti
from holdstill.io.publishing import Publication
from holdstill.io.targets import InputFiles, OutputTarget, make_exists_error, resolve_target
from holdstill.scan import PairOrigin, Scan


def write_scan(scan: Scan, output: str | Path, *, overwrite: bool = False) -> None:
    """Write `scan` atomically. The name of `output` gives the format; DICOM is a directory.

    The sidecar and the motion trace of an image that is replaced are removed with it.
    """
    inputs = InputFiles(scan.files)
    image = resolve_image_target(scan, Path(output), inputs, overwrite=overwrite)
    data_path = names.get_output_data_path(image.path)
    data = resolve_target(data_path, inputs, overwrite=overwrite) if data_path else None
    stale_paths = find_stale_sidecars(scan, image, inputs)
    trace = names.beside(image.location, companions.TRACE_ENDING)
    if image.signature and os.path.lexists(trace) and not companions.find_namesakes(image.location):
        stale_paths.append(trace)
    stale_targets = [resolve_target(path, inputs, overwrite=overwrite) for path in stale_paths]
    with Publication(filter(None, [image, data, *stale_targets])) as publication:
        stage_scan(scan, image, publication, data)


def resolve_image_target(
    scan: Scan, output: Path, inputs: InputFiles, *, overwrite: bool
) -> OutputTarget:
    """Return the target for `scan` at `output`, or raise what writing it would raise."""
    input_format = scan.origin.format if scan.origin else names.NIFTI
    output_format = names.format_of(output.name)
    if (
        input_format == names.DICOM
        and output_format in (None, names.DICOM)
        and not dicom.derivation.is_one_file(scan, output.name)
    ):
        target = resolve_target(output, inputs, overwrite=True, is_directory=True)
        if target.signature and not dicom.derivation.is_own_series(target.location):
            raise HoldstillError(f"{output}: is not a series that holdstill wrote, so it is kept")
        if target.signature and not overwrite:
            raise make_exists_error(output)
        return target
    formats = (input_format, names.NIFTI)
    if output_format not in formats:
        suffixes = [suffix for suffix, name in names.FORMAT_BY_SUFFIX.items() if name in formats]
        raise HoldstillError(f"{output}: for this input, end the name with {' or '.join(suffixes)}")
    target = resolve_target(output, inputs, overwrite=overwrite)
    if output_format == names.NIFTI:
        nifti.converted(scan)
    return target


def find_stale_sidecars(scan: Scan, image: OutputTarget, inputs: InputFiles) -> list[Path]:
    """Return the sidecar to remove, if any, when `scan` is written to `image` without one."""
    sidecar = companions.find_foreign_sidecar(image.location, scan.sidecar)
    # An input such as scan.mgz may be described by the scan.json beside the output scan.nii.
    if sidecar is None or any(
        map(inputs.includes, (sidecar, *companions.find_namesakes(image.location)))
    ):
        return []
    companions.check_sidecar_is_unshared(sidecar, image.location, scan.sidecar)
    return [sidecar]


def stage_scan(
    scan: Scan,
    target: OutputTarget,
    publication: Publication,
    data_target: OutputTarget | None = None,
) -> None:
    """`data_target` is required if `target` is the header of a two-file format."""
    if data_target:
        assert isinstance(scan.origin, PairOrigin)
        paths = publication.stage(target), publication.stage(data_target)
        scan.origin.write_pair(scan, *paths, data_target.path.name)
        return
    if names.format_of(target.path.name) == names.NIFTI:
        scan = nifti.converted(scan)
    assert scan.origin is not None
    scan.origin.write(scan, publication.stage(target), target.path.name)

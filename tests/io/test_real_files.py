"""Every case in ../shared/formats/cases.tsv."""

import csv
import json
import shutil
import subprocess
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
from pydicom import dcmread
from support.programs import new_dicom_errors, program

from holdstill.errors import HoldstillError, UnsuitableScanError
from holdstill.io import find_scans, read_scan, write_scan

FORMATS = Path(__file__).resolve().parents[3] / "shared" / "formats"
REFUSED = {
    "missing_slice": "a slice is missing",
    "siemens_mosaic_epi": "mosaic echo-planar",
    "siemens_xa60_epi_no_extension": "echo-planar",
}
DERIVATION_KEYS = {"ImageType", "ImageTypeText", "RawImage", "SeriesDescription", "SeriesNumber"}


def read_cases():
    if not FORMATS.is_dir():
        return []
    with (FORMATS / "cases.tsv").open(encoding="utf-8") as file:
        return list(csv.DictReader(file, delimiter="\t"))


def cases(wanted):
    chosen = [case for case in read_cases() if wanted(case)]
    return pytest.mark.parametrize("case", chosen, ids=[case["case"] for case in chosen])


def is_readable(case):
    return case["case"] not in REFUSED


def is_readable_dicom(case):
    return is_readable(case) and case["reference"].startswith("dcm2niix")


def listed(case, column, index, separator):
    values = case[column].split(";")
    return [float(number) for number in values[index % len(values)].split(separator)]


def output_for(scan, folder):
    return folder / ("series" if scan.origin.format == "DICOM" else scan.files[0].name)


@cases(is_readable)
def test_geometry_intensities_and_phase_axis(case):
    scan = read_scan(FORMATS / case["case"])
    if case["case"] != "ge_folder_with_localiser":
        assert len(scan.volumes) == int(case["n_volumes"])
    for index, volume in enumerate(scan.volumes):
        assert sorted(volume.stored.shape) == sorted(listed(case, "shape", index, "x"))
        expected_spacing = sorted(listed(case, "voxel_mm", index, "x"))
        assert sorted(volume.spacing) == pytest.approx(expected_spacing, abs=2e-3)
        (mean,) = listed(case, "mean_rescaled", index, ",")
        assert np.nanmean(volume.voxels(), dtype=float) == pytest.approx(mean, rel=1e-5, abs=1e-4)

        weights = np.abs(np.nan_to_num(volume.stored * volume.slope + volume.intercept))
        centre = [np.average(grid, weights=weights) for grid in np.indices(weights.shape)]
        expected_centre = listed(case, "centre_of_mass_ras_mm", index, ",")
        assert (volume.affine @ [*centre, 1])[:3] == pytest.approx(expected_centre, abs=0.02)

        axis = case["pe_axis"].split(";")[0]
        if axis == "unknown":
            assert len(volume.phase_axes) == 3
        else:
            assert volume.phase_axes[0] == axis
            assert len(volume.phase_axes) < 3


@cases(lambda case: not is_readable(case))
def test_refusals_name_the_folder_and_the_cause(case):
    with pytest.raises(HoldstillError, match=f"{case['case']}: .*{REFUSED[case['case']]}"):
        read_scan(FORMATS / case["case"])


@cases(is_readable)
def test_an_untouched_scan_is_written_back_exactly(case, tmp_path):
    scan = read_scan(FORMATS / case["case"])
    write_scan(scan.derived("unchanged", {}), output_for(scan, tmp_path))
    again = read_scan(output_for(scan, tmp_path))
    assert again.mark == "unchanged"
    for before, after in zip(scan.volumes, again.volumes, strict=True):
        assert after.stored.dtype == before.stored.dtype
        assert after.stored.tobytes() == before.stored.tobytes()
        np.testing.assert_array_equal(after.voxels(), before.voxels())
        np.testing.assert_array_equal(after.affine, before.affine)


@cases(is_readable)
def test_conversion_to_nifti_keeps_intensities_and_place(case, tmp_path):
    scan = read_scan(FORMATS / case["case"])
    write_scan(scan, tmp_path / "scan.nii.gz")
    image = nib.load(tmp_path / "scan.nii.gz")
    np.testing.assert_allclose(image.affine, scan.volumes[0].affine, atol=1e-4)
    voxels = nib.as_closest_canonical(image).get_fdata()
    expected = np.stack([volume.voxels() for volume in scan.volumes], axis=-1)
    np.testing.assert_allclose(voxels.reshape(expected.shape), expected, rtol=1e-5, atol=1e-3)


@cases(is_readable_dicom)
def test_derived_series_are_valid_and_dcm2niix_sees_the_new_voxels(case, tmp_path):
    scan = read_scan(FORMATS / case["case"])
    derived = scan.derived("corrected", {0: scan.volumes[0].voxels() * 0.5})
    write_scan(derived, tmp_path / "series")
    assert not new_dicom_errors(scan.files, sorted((tmp_path / "series").iterdir()))

    command = [program("dcm2niix"), "-p", "n", "-x", "i", "-f", "seen", "-o", tmp_path]
    subprocess.run([*command, tmp_path / "series"], check=True, capture_output=True)
    seen = nib.as_closest_canonical(nib.load(min(tmp_path.glob("seen*.nii")))).get_fdata()
    step = np.max(scan.volumes[0].slope)
    np.testing.assert_allclose(seen, scan.volumes[0].voxels() * 0.5, atol=0.51 * step)


# Older versions of dcm2niix cannot read frames that have several JPEG fragments.
@cases(lambda case: is_readable_dicom(case) and "fragments" not in case["special"])
def test_dcm2niix_reads_the_same_scanner_attributes_from_a_derived_series(case, tmp_path):
    scan = read_scan(FORMATS / case["case"])
    write_scan(scan.derived("corrected", {}), tmp_path / "derived")
    (tmp_path / "source").mkdir()
    for file in scan.files:
        shutil.copy(file, tmp_path / "source")

    sidecars = []
    for directory in (tmp_path / "source", tmp_path / "derived"):
        command = [program("dcm2niix"), "-b", "o", "-f", "scan", directory]
        subprocess.run(command, check=True, capture_output=True)
        sidecars.append(json.loads(min(directory.glob("*.json")).read_text("latin-1")))
    source, derived = sidecars
    changed_keys = {key for key in source | derived if source.get(key) != derived.get(key)}
    if not dcmread(scan.files[0]).get("ProtocolName"):
        changed_keys.discard("ProtocolName")  # dcm2niix substitutes SeriesDescription.
    assert changed_keys <= DERIVATION_KEYS


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("is_implicit_vr", [False, True])
@pytest.mark.parametrize(
    "name", ["philips_enhanced_3d", "siemens_xa_enhanced_3d", "siemens_xa_classic_jpeg_lossless"]
)
def test_private_sequences_do_not_keep_the_source_identity(shared, tmp_path, name, is_implicit_vr):
    source = shared / "formats" / name
    if is_implicit_vr:
        (tmp_path / "implicit").mkdir()
        for file in source.iterdir():
            command = [program("dcmdjpeg"), "+ti", file, tmp_path / "implicit" / file.name]
            subprocess.run(command, check=True, capture_output=True)
        source = tmp_path / "implicit"
    write_scan(read_scan(source).derived("corrected", {}), tmp_path / "derived")

    def collect_uids(directory):
        elements = (one for file in directory.iterdir() for one in dcmread(file).iterall())
        return [element.value for element in elements if element.keyword == "SOPInstanceUID"]

    uids = collect_uids(tmp_path / "derived")
    assert len(set(uids) - set(collect_uids(source))) == len(uids)
    assert all(b"ORIGINAL\\" not in file.read_bytes() for file in (tmp_path / "derived").iterdir())


def test_phase_images_are_carried_but_not_for_correction(shared):
    scan = read_scan(shared / "formats" / "philips_classic_echoes_mag_phase", force=True)
    assert [bool(volume.unsuitable) for volume in scan.volumes] == [False, True, False, True]


def test_a_mixed_folder_lists_three_series_and_skips_two(shared):
    localiser, t1, field_map = find_scans(shared / "formats" / "ge_folder_with_localiser")
    assert read_scan(t1).volumes[0].stored.shape == (256, 256, 4)
    with pytest.raises(UnsuitableScanError, match="localiser"):
        read_scan(localiser)
    with pytest.raises(UnsuitableScanError, match="field map"):
        read_scan(field_map)
    assert len(read_scan(field_map, force=True).volumes) == 2


def test_nifti_2_comes_back_with_its_extensions(shared, tmp_path):
    source = shared / "formats" / "nifti2_4d_oblique" / "example_nifti2.nii.gz"
    write_scan(read_scan(source).derived("unchanged", {}), tmp_path / "scan.nii")
    written = nib.load(tmp_path / "scan.nii")
    assert isinstance(written, nib.Nifti2Image)
    assert written.header.extensions == nib.load(source).header.extensions


def test_corrupt_jpeg_data_is_refused_and_not_guessed_at(shared, tmp_path, capfd):
    for file in (shared / "formats" / "siemens_xa_classic_jpeg_lossless").iterdir():
        content = bytearray(file.read_bytes())
        content[-5000:-4998] = b"\xff\xd9"  # The marker that ends an image.
        (tmp_path / file.name).write_bytes(content)
    with pytest.raises(HoldstillError, match="cannot be decoded"):
        read_scan(tmp_path)
    assert capfd.readouterr().err == ""

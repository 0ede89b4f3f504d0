"""A DICOM series and its dcm2niix conversion are accepted or refused for the same reason."""

import subprocess

import numpy as np
import pytest
from pydicom import Dataset
from scipy import ndimage
from support.programs import program
from support.scans import dicom_slices, phantom, save_dicom, save_nifti

from holdstill.errors import UnsuitableScanError
from holdstill.io import read_scan
from holdstill.io.dicom.frames import Frame
from holdstill.io.label_maps import is_label_map
from holdstill.io.suitability import get_refusal_reason

SUITABLE_IMAGE_TYPES = [
    r"DERIVED\PRIMARY\DIXON\WATER",
    r"DERIVED\PRIMARY\DIXON\FAT\NORM\DIS2D",
    r"DERIVED\PRIMARY\DIXON\IN_PHASE",
    r"DERIVED\PRIMARY\DIXON\OUT_PHASE",
    r"DERIVED\PRIMARY\DIXON\OPP_PHASE\NORM",
    r"ORIGINAL\PRIMARY\DIXON\OUT_OF_PHASE",
    r"ORIGINAL\PRIMARY\M\OPP_PHASE\ND",
    *(rf"DERIVED\PRIMARY\{code}\{code}\DERIVED" for code in ("W", "F", "IP", "OP")),
    r"ORIGINAL\PRIMARY\M_FFE\M\FFE",
    r"ORIGINAL\PRIMARY\T1\NONE",
    r"ORIGINAL\PRIMARY\T2_STAR\NONE",
]
REASON_BY_IMAGE_TYPE = {
    r"ORIGINAL\PRIMARY\T1 MAP\T1\UNSPECIFIED": "computed map",
    r"ORIGINAL\PRIMARY\T2 MAP\T2": "computed map",
    r"ORIGINAL\PRIMARY\B0 MAP\B0\UNSPECIFIED": "computed map",
    r"ORIGINAL\PRIMARY\R2_STAR_UNSPECIF\R2_STAR\UNSPECIFIED": "computed map",
    r"ORIGINAL\PRIMARY\T2_STAR_UNSPECIF\T2_STAR\UNSPECIFIED": "computed map",
    r"ORIGINAL\PRIMARY\T1\T1_MAP": "computed map",
    r"DERIVED\PRIMARY\DIXON\FAT_FRACTION": "computed map",
    r"DERIVED\PRIMARY\FF\FF\DERIVED": "computed map",
    r"DERIVED\PRIMARY\DIXON\WATER\SUB": "derived image",
    r"DERIVED\PRIMARY\DIXON\WATER\MIP_COR": "derived image",
    r"DERIVED\SECONDARY\DIXON\WATER": "derived image",
    r"ORIGINAL\PRIMARY\PHASE MAP\P\FFE": "phase",
    r"ORIGINAL\PRIMARY\P\OPP_PHASE": "phase",
}


@pytest.fixture(params=["DICOM", "NIfTI"])
def save_series(request, tmp_path):
    def save(image_type):
        slices = dicom_slices(ImageType=image_type.split("\\"))
        directory = save_dicom(tmp_path / "series", slices)
        if request.param == "DICOM":
            return directory
        command = [program("dcm2niix"), "-f", "scan", "-o", tmp_path, directory]
        subprocess.run(command, check=True, capture_output=True)
        (path,) = tmp_path.glob("*.nii")
        return path

    return save


@pytest.mark.parametrize("image_type", SUITABLE_IMAGE_TYPES)
def test_acquired_images_are_read(save_series, image_type):
    (volume,) = read_scan(save_series(image_type)).volumes
    assert volume.voxels().sum() == phantom().astype(np.uint16).sum()


@pytest.mark.parametrize(("image_type", "reason"), REASON_BY_IMAGE_TYPE.items())
def test_refusal_mentions_force_only_if_force_overrides_it(save_series, image_type, reason):
    path = save_series(image_type)
    with pytest.raises(UnsuitableScanError, match=reason) as error:
        read_scan(path)
    if "use --force" in str(error.value):
        assert len(read_scan(path, force=True).volumes) == 1
    else:
        with pytest.raises(UnsuitableScanError, match="not a magnitude image"):
            read_scan(path, force=True)


def test_private_frame_type_identifies_a_map_in_enhanced_mr():
    private_item, groups, dataset = Dataset(), Dataset(), Dataset()
    private_item.ImageType = ["ORIGINAL", "PRIMARY", "T1 MAP", "T1", "UNSPECIFIED"]
    groups.add_new(0x2005140F, "SQ", [private_item])
    dataset.ImageType = ["ORIGINAL", "PRIMARY", "T1", "MIXED"]
    dataset.PerFrameFunctionalGroupsSequence = [Dataset(), groups]
    reasons = [get_refusal_reason(Frame(dataset, index).get_attributes()) for index in (0, 1)]
    assert reasons == [None, "is a computed map, not an acquired image"]


@pytest.mark.parametrize(
    ("file_name", "is_suitable"),
    [
        ("T1map.nii", False),
        ("knee_t2_map.nrrd", False),
        ("b0_fieldmaphz.nii", False),
        ("gre_e2_ph.nii", False),
        ("OutPhase_LAVA_ph.nii", True),
        ("t1_vibe_dixon_tra_opp_ph.nii", True),
        ("roadmap.nii", True),
    ],
)
def test_file_names_without_a_sidecar(file_name, is_suitable):
    assert (get_refusal_reason({}, file_name=file_name) is None) == is_suitable


@pytest.mark.filterwarnings("ignore:Invalid value for VR CS")
def test_code_strings_are_case_insensitive(tmp_path):
    slices = dicom_slices(
        Modality="mr", MRAcquisitionType="2d", InPlanePhaseEncodingDirection="row"
    )
    assert read_scan(save_dicom(tmp_path / "series", slices)).volumes[0].phase_axes == ("LR",)
    (tmp_path / "scan.json").write_text('{"Modality": "mr "}')
    assert len(read_scan(save_nifti(tmp_path / "scan.nii")).volumes) == 1


def test_masks_and_label_maps_are_distinguished_from_quantised_images():
    image = phantom((48, 48, 40))
    mask = image > 300
    label_maps = [mask, mask * 0.5 + 0.25, image > 870, np.digitize(image, [100, 500, 700])]
    assert all(is_label_map(voxels.astype(np.float32)) for voxels in label_maps)

    quantised = np.rint(image / 4)
    masked = np.where(mask, quantised, 0)
    masked[0, 0, 0] = -1
    upsampled = ndimage.zoom(quantised, 2, order=0)
    images = [image, quantised, masked, upsampled, np.minimum(quantised, 200)]
    assert not any(is_label_map(voxels) for voxels in images)

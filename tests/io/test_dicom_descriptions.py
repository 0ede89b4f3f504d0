"""What the texts of a derived series say, and their encoding."""

from dataclasses import replace

import pytest
from pydicom import Dataset, dcmread, uid
from support.scans import dicom_slices, save_dicom

from holdstill import __version__
from holdstill.io import read_scan, write_scan

SUFFIX = " [holdstill: research, not for diagnosis]"


def derive_series(directory, slices, mark="corrected", is_unverified=False):
    """Return the first instance of the series that is derived from `slices`."""
    scan = read_scan(save_dicom(directory / "input", slices))
    write_scan(replace(scan, mark=mark, is_unverified=is_unverified), directory / "output")
    return dcmread(directory / "output" / "00001.dcm")


def test_long_titles_and_derivation_types_stay_distinguishable(tmp_path):
    titles = [
        f"t1_vibe_fs_tra_{middle}_p4_bh_320_{phase}"
        for middle in ("caipi", "grappa")
        for phase in ("arterial", "venous")
    ]
    descriptions = set()
    for title in titles:
        for mark in ("corrected", "unchanged", "simulated"):
            slices = dicom_slices(SeriesDescription=title)
            derived = derive_series(tmp_path / title / mark, slices, mark)
            description = derived.SeriesDescription
            assert len(description) <= 64
            assert description.endswith(SUFFIX)
            assert "t1_vi" in description
            assert title.rpartition("_")[2] in description
            (equipment,) = derived.ContributingEquipmentSequence
            expected = f"holdstill {__version__}; source series: {title}"
            assert equipment.ContributionDescription == expected
            assert "SoftwareVersions" not in equipment
            descriptions.add(description)
    assert len(descriptions) == 12


def test_a_second_derivation_replaces_the_prefix_and_the_suffix(tmp_path):
    simulated = derive_series(tmp_path, dicom_slices(), "simulated")
    assert simulated.SeriesDescription == "SIM T1 MPRAGE" + SUFFIX
    write_scan(read_scan(tmp_path / "output").derived("unchanged", {}), tmp_path / "again")
    assert dcmread(tmp_path / "again" / "00001.dcm").SeriesDescription == "COPY T1 MPRAGE" + SUFFIX


def test_unverified_output_claims_no_improvement(tmp_path):
    derived = derive_series(tmp_path, dicom_slices(), is_unverified=True)
    assert derived.SeriesDescription == "UNVERIFIED T1 MPRAGE" + SUFFIX
    assert derived.DerivationCodeSequence[0].CodeValue == "UNVERIFIED"
    assert "reduced" not in str(derived)
    scan = read_scan(tmp_path / "output")
    assert (scan.mark, scan.is_unverified) == ("corrected", True)
    write_scan(scan, tmp_path / "output.nii")
    assert b"holdstill corrected (unverified)\0" in (tmp_path / "output.nii").read_bytes()


@pytest.mark.parametrize("syntax", [uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian])
@pytest.mark.parametrize(
    ("character_set", "text", "content"),
    [
        ("ISO_IR 13", "T2 ｱﾀﾏ", b"T2 \xb1\xc0\xcf"),
        ("ISO 2022 IR 13", "T2 ｱﾀﾏ", b"T2 \xb1\xc0\xcf"),
        (["ISO 2022 IR 13", "ISO 2022 IR 87"], "ｱﾀﾏ T2 頭", b"\xb1\xc0\xcf T2 \x1b$BF,\x1b(J"),
        (["", "ISO 2022 IR 87"], "T2 アタマ", "T2 アタマ".encode("iso2022_jp")),
        ("ISO_IR 144", "T2 мозг", "T2 мозг".encode("iso8859_5")),
        ("GB18030", "T2 头部", "T2 头部".encode("gb18030")),
        ("ISO_IR 192", "T2 머리", "T2 머리".encode()),
    ],
)
def test_text_keeps_its_characters(tmp_path, syntax, character_set, text, content):
    item = Dataset()
    item.CodeMeaning = content
    slices = dicom_slices(
        SpecificCharacterSet=character_set,
        ProcedureCodeSequence=[item],
        **dict.fromkeys(("SeriesDescription", "StudyDescription", "PatientName"), content),
    )
    for dataset in slices:
        dataset.file_meta.TransferSyntaxUID = syntax
    derived = derive_series(tmp_path, slices)
    for keyword in ("StudyDescription", "PatientName"):
        assert derived.get_item(keyword).value.rstrip(b" ") == content
    assert derived.SeriesDescription == text + SUFFIX
    assert derived.ProcedureCodeSequence[0].CodeMeaning == text
    assert derived.ContributingEquipmentSequence[0].ContributionDescription.endswith(text)

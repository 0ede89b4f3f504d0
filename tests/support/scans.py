"""Made-up scans, written without holdstill's help."""

import zipfile

import nibabel as nib
import numpy as np
from pydicom import Dataset, FileMetaDataset, uid

PATIENT_NAME, PATIENT_ID = "Phantom^Plastic", "ID-4711-X"
AXIAL, SAGITTAL = [1, 0, 0, 0, 1, 0], [0, 1, 0, 0, 0, -1]


def phantom(shape=(20, 18, 6), seed=0):
    """A smooth, lopsided blob in a little noise. At this default size it is too small to judge."""
    x, y, z = np.meshgrid(*(np.linspace(-1, 1, length) for length in shape), indexing="ij")
    body = 1 / (1 + np.exp(12 * (np.sqrt(x**2 + y**2 + z**2 / 2) - 0.7)))
    noise = np.random.default_rng(seed).uniform(0, 8, shape)
    return (body * (700 + 150 * x + 90 * y + 40 * z) + noise).astype(np.float32)


def save_nifti(path, voxels=None, affine=None, seed=0):
    path.parent.mkdir(parents=True, exist_ok=True)
    voxels = phantom(seed=seed) if voxels is None else voxels
    nib.save(nib.Nifti1Image(voxels, np.diag([2, 2, 2, 1]) if affine is None else affine), path)
    return path


def dicom_slices(voxels=None, orientation=AXIAL, **attributes):
    """A valid classic MR series of (columns, rows, slices) voxels, each 1 x 1.5 x 2 mm."""
    voxels = phantom() if voxels is None else voxels
    common = {
        "SOPClassUID": uid.MRImageStorage,
        "StudyInstanceUID": uid.generate_uid(),
        "SeriesInstanceUID": uid.generate_uid(),
        "FrameOfReferenceUID": uid.generate_uid(),
        "PatientName": PATIENT_NAME,
        "PatientID": PATIENT_ID,
        "Modality": "MR",
        "SeriesNumber": 4,
        "SeriesDescription": "T1 MPRAGE",
        "ImageType": ["ORIGINAL", "PRIMARY", "M"],
        "ScanningSequence": "GR",
        "SequenceVariant": "SP",
        "MRAcquisitionType": "3D",
        "InPlanePhaseEncodingDirection": "COL",
        "EchoTime": 3,
        "ImageOrientationPatient": orientation,
        "PixelSpacing": [1.5, 1],
        "SliceThickness": 2,
        "Columns": voxels.shape[0],
        "Rows": voxels.shape[1],
        "SamplesPerPixel": 1,
        "PhotometricInterpretation": "MONOCHROME2",
        "BitsAllocated": 16,
        "BitsStored": 12,
        "HighBit": 11,
        "PixelRepresentation": 0,
    }
    empty = (
        "PatientBirthDate PatientSex StudyDate StudyTime StudyID AccessionNumber Manufacturer "
        "ReferringPhysicianName PatientPosition PositionReferenceIndicator ScanOptions "
        "RepetitionTime EchoTrainLength Laterality"
    )
    normal = np.cross(orientation[:3], orientation[3:])
    slices = []
    for index in range(voxels.shape[2]):
        dataset = Dataset()
        dataset.update(dict.fromkeys(empty.split()) | common | attributes)
        dataset.SOPInstanceUID = uid.generate_uid()
        dataset.InstanceNumber = index + 1
        dataset.ImagePositionPatient = (normal * 2 * index + [5, -7, 9]).tolist()
        dataset.PixelData = voxels[..., index].T.astype("<u2").tobytes()
        dataset.file_meta = FileMetaDataset()
        dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
        slices.append(dataset)
    return slices


def save_dicom(folder, slices=None, prefix="IM"):
    folder.mkdir(parents=True, exist_ok=True)
    for index, dataset in enumerate(dicom_slices() if slices is None else slices):
        dataset.save_as(folder / f"{prefix}{index:04d}", enforce_file_format=True)
    return folder


def snapshot(folder):
    """Every file below a folder, hidden ones too, with its bytes."""
    files = (file for file in folder.rglob("*") if file.is_file())
    return {file.relative_to(folder).as_posix(): file.read_bytes() for file in files}


def save_zip(path, directory, compression=zipfile.ZIP_DEFLATED):
    """Archive the files below `directory`, with names relative to it."""
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, content in snapshot(directory).items():
            archive.writestr(name, content)
    return path


def save_pair(path, voxels=None, is_compressed=False):
    """Write a `.hdr`, `.nhdr` or `.mhd` file and its data file with ITK."""
    import SimpleITK

    path.parent.mkdir(parents=True, exist_ok=True)
    image = SimpleITK.GetImageFromArray((phantom() if voxels is None else voxels).T)
    image.SetSpacing([1, 1.5, 2])
    image.SetOrigin([5, -7, 9])
    SimpleITK.WriteImage(image, path, is_compressed)
    return path

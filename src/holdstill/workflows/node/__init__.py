"""The DICOM node: receive series, correct them, forward the results."""

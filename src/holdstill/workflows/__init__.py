"""Many scans: batches, BIDS data sets, clusters and the DICOM node."""

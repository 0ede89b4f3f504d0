"""Files to and from `Scan`. Nothing here imports torch."""

from holdstill.io.discovery import ScanFiles, find_scans
from holdstill.io.reading import read_scan
from holdstill.io.writing import write_scan

__all__ = ["ScanFiles", "find_scans", "read_scan", "write_scan"]

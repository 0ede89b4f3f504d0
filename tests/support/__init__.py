"""What several test modules need: made-up scans and outside programs."""

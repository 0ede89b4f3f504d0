"""Cropping, normalisation and axis order of a volume before the networks read it."""

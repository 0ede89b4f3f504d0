"""Poses, motion traces and the acquisition operator that simulation and inversion share."""

"""Assess, estimate, invert, clean and verify, on tensors."""

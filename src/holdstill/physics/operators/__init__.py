"""Operators that model parts of an MR acquisition and its reconstruction."""

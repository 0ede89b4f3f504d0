"""The BIDS App."""

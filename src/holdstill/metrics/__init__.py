"""Image quality, with and without a reference. Everything runs on any torch device."""

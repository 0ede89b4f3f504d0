"""Network architectures and model folders."""

"""Training examples for the restorer, simulated or from real pairs."""

"""Step 1: find the phase-encoding axis, the corruption of each line, and the grade."""

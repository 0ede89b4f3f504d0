"""Every method on the same cases. docs/benchmarks.md says how to run this, and what it found."""

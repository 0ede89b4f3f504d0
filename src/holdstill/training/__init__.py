"""Training every method: one loop, one stream of examples, and an objective for each."""

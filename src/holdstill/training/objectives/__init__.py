"""What each method learns from, what it minimises, and how it is judged."""

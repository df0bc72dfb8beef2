"""Data sets: reading a table, and choosing its features and its target."""

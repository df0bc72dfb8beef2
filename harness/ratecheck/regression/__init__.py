"""Comparing results with a baseline."""

"""From an experiment to observations."""

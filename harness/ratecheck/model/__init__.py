"""What is run: an experiment's keys, read into a problem, a method and one step."""

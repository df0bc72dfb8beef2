"""What is run: formulas, losses, noise, schedules, update rules and assumptions."""

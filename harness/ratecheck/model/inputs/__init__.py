"""An experiment as the user states it, and the reading of its keys."""

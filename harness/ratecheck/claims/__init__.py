"""One module for each kind of claim."""

"""An optimiser against an update rule."""

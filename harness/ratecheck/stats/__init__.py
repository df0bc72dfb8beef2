"""From arrays to estimates and intervals. Nothing here knows of optimisers."""

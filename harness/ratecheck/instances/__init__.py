"""Many experiments at once: families of losses, ranges of parameters, and the assumptions that they meet."""

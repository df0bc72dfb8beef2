"""Claims about what a run tends to: a constant, a law, or an order in a parameter."""

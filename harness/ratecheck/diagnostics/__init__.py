"""Whether a run has reached the regime that a claim about the limit speaks of."""

"""Real torch optimisers against the rules that they claim to follow."""

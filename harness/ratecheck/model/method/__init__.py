"""How a step is taken: update rules, noise laws, sampling of rows, and averages of the iterates."""

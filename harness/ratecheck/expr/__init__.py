"""Formulas: parsing them into a graph, and its values, derivatives and limits."""

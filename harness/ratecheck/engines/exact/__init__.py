"""The `exact` engine: the moments of linear dynamics, with no sampling."""

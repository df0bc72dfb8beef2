"""What is minimised: the loss, its domain and its minimiser."""

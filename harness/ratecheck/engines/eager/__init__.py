"""Kernels run as calls on whole NumPy arrays or torch tensors, with nothing compiled."""

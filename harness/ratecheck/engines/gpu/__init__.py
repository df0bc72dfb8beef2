"""The `gpu` engine: kernels in Triton."""

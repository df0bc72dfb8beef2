"""The `gpu` engine: LLVM code for the threads of an NVIDIA GPU."""

"""The `cpu` engine: vector code from LLVM."""

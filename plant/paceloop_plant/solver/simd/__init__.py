"""LLVM vector primitives of the solver."""

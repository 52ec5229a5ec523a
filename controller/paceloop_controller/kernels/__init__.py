"""Compiled kernels for the matrix products of a network. All but `update` load llvmlite."""

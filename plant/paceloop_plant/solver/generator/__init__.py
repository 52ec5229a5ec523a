"""Generation of vector kernels from the equations of a cell model."""

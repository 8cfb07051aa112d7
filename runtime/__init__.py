"""Running programs: the NumPy interpreter, the simulated mesh and the XLA back end."""

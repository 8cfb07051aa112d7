"""CHLO: the client ops that JAX emits above StableHLO."""

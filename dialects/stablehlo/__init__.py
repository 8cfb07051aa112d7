"""StableHLO, a file per op family."""

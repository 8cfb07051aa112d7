"""Sharding propagation, with its import and export passes."""

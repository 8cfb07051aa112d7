"""Passes that prepare a module for propagation."""

PASSES: dict[str, str] = {}

"""Passes that turn a propagated module back into one that XLA takes."""

PASSES: dict[str, str] = {}

"""Derivatives and batching of IR."""

PASSES: dict[str, str] = {}

"""Derivatives and batching of IR."""

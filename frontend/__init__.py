"""Tracing Python into IR, and import from JAX."""

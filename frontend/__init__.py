"""Tracing Python into IR, and importing from JAX. docs/tracing.md shows it in use."""

from meshir.frontend import functions  # noqa: F401

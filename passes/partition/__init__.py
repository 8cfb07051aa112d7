"""From a sharded program to a per-device program with collectives."""

PASSES: dict[str, str] = {}

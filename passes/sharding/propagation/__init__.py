"""The propagation engine and the passes that run it."""

PASSES: dict[str, str] = {}

"""Costs, fusion, memory planning and scheduling."""

PASSES: dict[str, str] = {}

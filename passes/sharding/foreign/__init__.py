"""Shardings that other producers write: GSPMD's strings, and the forms of XLA's dumps."""

PASSES: dict[str, str] = {"import-shardings": "entry"}

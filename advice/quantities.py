"""Figures with their units."""

from __future__ import annotations

from collections.abc import Sequence


def spell_flops(count: int) -> str:
    return _scaled(count, [f"{prefix}flop" for prefix in ("", *"kMGTPE")])


def spell_seconds(seconds: float) -> str:
    return _scaled(seconds * 1e9, ("ns", "us", "ms", "s")) if seconds else "0 s"


def spell_change(before: float, after: float) -> str:
    if before == after:
        return "same"
    return f"{(after - before) / before:+,.1%}" if before else "new"


def _scaled(number: float, units: Sequence[str]) -> str:
    """With three significant digits, in the largest unit that it fills."""
    power = 0
    while round(number) >= 1000 and power < len(units) - 1:
        number, power = number / 1000, power + 1
    digits = f"{number:.3g}" if number < 999.5 else f"{number:.0f}"
    return f"{digits} {units[power]}"

"""What a finding about cost tells the user to change, and what that saves."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Literal, NamedTuple

from meshir.advice.search.edits import Edit
from meshir.advice.search.specs import spell_spec
from meshir.advice.search.trials import Figures
from meshir.ir.sharding import TensorSharding
from meshir.ir.spelling import spell_bytes
from meshir.passes.origins import Frame

Target = Literal["constraint", "new constraint", "signature", "donation"]
_MOST_LINES = 10
_WORTH_SAYING = 0.005


class Step(NamedTuple):
    """One thing to change: at a line of Python, or for the arguments and results of these names."""

    target: Target
    text: str
    names: tuple[str, ...] = ()
    origin: Frame | None = None
    old: TensorSharding | None = None
    new: TensorSharding | None = None

    def to_json(self) -> dict[str, object]:
        position = self.origin and self.origin.position
        return {
            "target": self.target,
            "names": list(self.names),
            "origin": position and {"file": position.filename, "line": position.line},
            "old": self.old and spell_spec(self.old),
            "new": self.new and spell_spec(self.new),
        }


class Fix(NamedTuple):
    """`steps` are for a person, and `edit` makes them in the function called `entry`."""

    steps: tuple[Step, ...]
    entry: str
    edit: Edit

    def __str__(self) -> str:
        lines = [step.text for step in self.steps[:_MOST_LINES]]
        if more := len(self.steps) - len(lines):
            lines.append(f"and {more} more, which --json lists")
        return "\n".join(lines)

    def to_json(self) -> dict[str, object]:
        return {"text": str(self), "steps": [step.to_json() for step in self.steps]}


class Saving(NamedTuple):
    """One device's step, without the fix and with it."""

    before: Figures
    after: Figures

    def __str__(self) -> str:
        clauses = (
            f"{verb} {listed(parts)}"
            for verb, sign in (("saves", 1), ("costs", -1))
            if (parts := list(self._parts(sign)))
        )
        return "; ".join(clauses)

    def share(self, figure: str) -> float:
        """Of a field of `Figures`. It is negative for a loss, and then of the larger amount."""
        old, new = getattr(self.before, figure), getattr(self.after, figure)
        return float((old - new) / max(old, new)) if old != new else 0.0

    def _parts(self, sign: int) -> Iterator[str]:
        saved = self.before.minus(self.after)
        for figure, amount in (
            ("traffic", f"{spell_bytes(abs(saved.traffic))} of traffic a step ({{}})"),
            ("flops", "{} of the arithmetic"),
            ("peak", f"{spell_bytes(abs(saved.peak))} of memory ({{}})"),
            ("seconds", "about {} of the time"),
        ):
            if (share := sign * self.share(figure)) >= _WORTH_SAYING:
                yield (amount if sign > 0 else amount.removesuffix(" ({})")).format(f"{share:.0%}")

    def to_json(self) -> dict[str, object]:
        saved = self.before.minus(self.after)
        return {
            "text": str(self),
            "traffic_bytes": saved.traffic,
            "flops": saved.flops,
            "memory_bytes": saved.peak,
            "seconds": saved.seconds,
            "time_share": self.share("seconds"),
            "memory_share": self.share("peak"),
        }


def listed(parts: list[str]) -> str:
    """`a, b and c`."""
    return " and ".join(filter(None, [", ".join(parts[:-1]), *parts[-1:]]))

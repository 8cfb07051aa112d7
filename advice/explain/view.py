"""Laying out explanations: styled on a terminal, and as plain ASCII elsewhere."""

from __future__ import annotations

import io
from collections.abc import Callable, Hashable, Iterable, Sequence
from itertools import takewhile
from typing import TypeVar

from rich.console import Console
from rich.text import Text

from meshir.advice.explain.layout_view import draw_layout
from meshir.ir.diagnostics import printable
from meshir.ir.locations import Location, TextLocation
from meshir.ir.spelling import comma_separated, counted
from meshir.passes.inspect.explanation import Explanation
from meshir.passes.inspect.names import jax_name
from meshir.passes.inspect.wording import Line, describe, describe_instance, op_label
from meshir.passes.origins import CallStacks

T = TypeVar("T")
Instances = list[Explanation]  # of one value

_MOST_EXPLAINED = 3  # unlike values, and unlike instances of one value
_MOST_LISTED = 12
_MOST_NAMED = 3
_PLAIN_WIDTH = 100


class ExplanationView:
    """Everything goes through `Text`, so nothing from the file is read as markup."""

    def __init__(self, stacks: CallStacks, in_full: bool = False) -> None:
        self._stacks = stacks
        self._in_full = in_full
        self._most = None if in_full else _MOST_EXPLAINED
        self._plain = io.StringIO()
        self._console = Console(
            file=self._plain,
            force_terminal=False,
            force_jupyter=False,
            color_system=None,
            width=_PLAIN_WIDTH,
        )

    def text(self, explanations: Iterable[Explanation]) -> str:
        self._all(explanations)
        return "\n".join(line.rstrip() for line in self._plain.getvalue().rstrip().split("\n"))

    def show(self, explanations: Iterable[Explanation], in_colour: bool) -> None:
        """On standard output, which is a terminal."""
        self._console = Console(force_terminal=True, color_system="standard" if in_colour else None)
        self._all(explanations)

    def _all(self, explanations: Iterable[Explanation]) -> None:
        values = _grouped(explanations, lambda found: found.value)
        kinds = _grouped(values, id if self._in_full else _likeness)
        shown = kinds if self._in_full else _of_first_phase(kinds[:_MOST_EXPLAINED])
        for index, (first, *alike) in enumerate(shown):
            if index:
                self._print("")
            self._definition(first[0], [instances[0] for instances in alike])
            self._value(first, is_drawn=self._in_full or not index)
        if rest := kinds[len(shown) :]:
            self._print(f"\n{counted(sum(map(len, rest)), 'more value')}, which --all explains:")
        for (found, *_), *alike in rest[:_MOST_LISTED]:
            sharding = found.sharding.spell_body() if found.sharding else "replicated"
            more = f", and {len(alike)} alike" if alike else ""
            self._print(f"  {_title(found)} {sharding}{more}")
        if len(rest) > _MOST_LISTED:
            self._print("  ...")

    def _value(self, instances: Instances, is_drawn: bool) -> None:
        kinds = _grouped(instances, id if self._in_full else lambda found: found.sharding)
        shown = kinds[: self._most]
        for first, *others in shown:
            self._print("")
            self._instance(first, len(others))
            if is_drawn:
                self._draw(first)
        if hidden := len(kinds) - len(shown):
            self._print(f"\n{counted(hidden, 'more sharding')}, which --all shows")

    def _definition(self, found: Explanation, alike: Sequence[Explanation]) -> None:
        location, stack = found.location, found.stack
        self._print(_title(found), "bold")
        position = location.position()
        places = [f"at {position}"] if position and position.filename != "<jax>" else []
        places += [f"from {stack.origin}"] if stack.origin else []
        if places:
            self._print(f"  {comma_separated(places)}", "dim")
        if text := stack.position and self._stacks.text(stack.position):
            self._print(f"  | {text[: self._console.width - 4]}", "dim")
        elif isinstance(location, TextLocation) and not (stack.origin or jax_name(found.value)):
            self._print(f"  | {_excerpt(location, self._console.width - 4)}", "dim")
        if alike:
            self._print(f"  and {len(alike)} more, sharded alike: {_summed_up(alike)}", "italic")

    def _instance(self, found: Explanation, others_alike: int) -> None:
        is_plumbing = found.stack.origin and not self._in_full  # JAX makes calls of its own
        for line in () if is_plumbing else describe_instance(found):
            self._line(line, "italic")
        if others_alike and not is_plumbing:
            noun = ("more copy", "more copies") if found.user else ("more call",)
            self._print(f"and {counted(others_alike, *noun)} with the same sharding", "italic")
        if found.sharding:
            self._print(f"sharding {found.sharding.spell_body()}", "bold")
        elif found.dimensions or found.layout:
            self._print("no sharding, so it is replicated", "bold")
        for line in describe(found, self._in_full):
            self._line(line, "" if line.depth else "bold")

    def _draw(self, found: Explanation) -> None:
        if layout := found.layout:
            self._print("")
            console = self._console
            for part in draw_layout(layout, found.manual_axes, console.width, console.is_terminal):
                console.print(part, soft_wrap=isinstance(part, Text))

    def _line(self, line: Line, style: str) -> None:
        text = Text("  " * line.depth + printable(line.text), style)
        text.highlight_regex(r'"[^"]*"(:\(\d+\)\d+)?', "green")
        text.highlight_regex(r"%[\w$.#-]*\w", "cyan")
        if place := line.location and self._place(line.location):
            text = Text.assemble(text, (f"  ({printable(place)})", "dim"))
        self._console.print(text, soft_wrap=True)

    def _print(self, text: str, style: str = "") -> None:
        self._console.print(Text(printable(text), style), soft_wrap=True)

    def _place(self, location: Location) -> str:
        position, stack = location.position(), self._stacks.of(location)
        places = [f"line {position.line}"] if position and position.filename != "<jax>" else []
        places += [f"{stack.origin} {stack.phase}".rstrip()] if stack.origin else []
        return comma_separated(places)


def _grouped(items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    groups: dict[Hashable, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return list(groups.values())


def _of_first_phase(kinds: list[list[Instances]]) -> list[list[Instances]]:
    """Whoever asks about a line means its forward pass; its gradients are only listed."""
    return list(takewhile(lambda kind: kind[0][0].stack.phase == kinds[0][0][0].stack.phase, kinds))


def _likeness(instances: Instances) -> Hashable:
    """Equal for a line's value in each layer and pass, and for a parameter and its moments."""
    value, position = instances[0].value, instances[0].stack.position
    if not (position or jax_name(value)):
        return value
    return value.type, position, frozenset(found.sharding for found in instances)


def _title(found: Explanation) -> str:
    value, stack = found.value, found.stack
    if name := jax_name(value):
        return f"{name}: {value.type}"
    about = [op_label(value.op), stack.phase] if value.op and stack.origin else []
    details = comma_separated(filter(None, [*about, found.name and f"of {found.name}"]))
    return f"{found.label}{details and f' ({details})'}: {value.type}"


def _summed_up(alike: Sequence[Explanation]) -> str:
    if names := list(filter(None, (jax_name(found.value) for found in alike))):
        return comma_separated(names[:_MOST_NAMED]) + ", ..." * (len(alike) > _MOST_NAMED)
    phases = _grouped(alike, lambda found: found.stack.phase)
    return comma_separated(f"{len(same)} {same[0].stack.phase or 'forward'}" for same in phases)


def _excerpt(location: TextLocation, width: int) -> str:
    """The source line; of a long one, the part from the definition on."""
    line = location.source.line_at(location.offset).rstrip()
    start = location.position().column - 1
    is_late = len(line) > width and len(line[:start].strip()) > width // 3
    text = f"...{line[start:]}" if is_late else line.strip()
    return text if len(text) <= width else f"{text[: width - 3]}..."

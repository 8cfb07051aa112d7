"""Laying out explanations: styled on a terminal, and as plain ASCII elsewhere."""

from __future__ import annotations

import io
import sys
from collections.abc import Sequence

from rich.console import Console
from rich.text import Text

from meshir.cli.files import write_text
from meshir.cli.layout_view import draw_layout
from meshir.cli.terminal import uses_colour
from meshir.ir.diagnostics import printable
from meshir.ir.locations import Location, TextLocation
from meshir.ir.spelling import comma_separated, counted
from meshir.passes.inspect.explanation import Explanation
from meshir.passes.inspect.names import jax_name
from meshir.passes.inspect.wording import Line, describe, describe_instance
from meshir.passes.origins import python_position

_MOST_SHOWN = 6  # values, and instances of one value
_PLAIN_WIDTH = 100


class ExplanationView:
    """Everything goes through `Text`, so nothing from the file is read as markup."""

    def __init__(self, in_full: bool) -> None:
        self._in_full = in_full
        self._most = None if in_full else _MOST_SHOWN
        self._is_terminal = sys.stdout.isatty()
        self._plain = io.StringIO()
        self._console = Console(
            file=sys.stdout if self._is_terminal else self._plain,
            force_terminal=self._is_terminal,
            color_system="standard" if uses_colour(sys.stdout) else None,
            width=None if self._is_terminal else _PLAIN_WIDTH,
        )

    def show(self, values: Sequence[Sequence[Explanation]]) -> None:
        """The explanations of each value."""
        shown = values[: self._most]
        for index, instances in enumerate(shown):
            if index:
                self._print("")
            self._value(instances)
        if rest := [instances[0].label for instances in values[len(shown) :]]:
            labels = comma_separated(rest[:_MOST_SHOWN]) + ", ..." * (len(rest) > _MOST_SHOWN)
            self._print(f"\n{counted(len(rest), 'more value')}, which --all shows: {labels}")
        if not self._is_terminal:
            lines = self._plain.getvalue().split("\n")
            write_text("-", "\n".join(line.rstrip() for line in lines))

    def _value(self, instances: Sequence[Explanation]) -> None:
        self._definition(instances[0])
        alike: dict[object, list[Explanation]] = {}
        for index, instance in enumerate(instances):
            alike.setdefault(index if self._in_full else instance.sharding, []).append(instance)
        for first, *others in list(alike.values())[: self._most]:
            self._print("")
            self._instance(first, len(others))
        if self._most and len(alike) > self._most:
            self._print(f"\n{counted(len(alike) - self._most, 'more sharding')}, which --all shows")

    def _definition(self, found: Explanation) -> None:
        location, python_name = found.location, jax_name(found.value)
        title = f"{found.label}{f' ({python_name})' if python_name else ''}: {found.value.type}"
        self._print(title, "bold")
        if position := location.position():
            origin = python_position(location)
            self._print(f"  at {position}{f', from {origin}' if origin else ''}", "dim")
        if isinstance(location, TextLocation):
            self._print(f"  | {_excerpt(location, self._console.width - 4)}", "dim")

    def _instance(self, found: Explanation, others_alike: int) -> None:
        for line in describe_instance(found):
            self._line(line, "italic")
        if others_alike:
            noun = ("more copy", "more copies") if found.user else ("more call",)
            self._print(f"and {counted(others_alike, *noun)} with the same sharding", "italic")
        if found.sharding:
            self._print(f"sharding {found.sharding.spell_body()}", "bold")
        elif found.dimensions or found.layout:
            self._print("no sharding, so it is replicated", "bold")
        for line in describe(found, self._in_full):
            self._line(line, "" if line.depth else "bold")
        if layout := found.layout:
            self._print("")
            for part in draw_layout(
                layout, found.manual_axes, self._console.width, self._is_terminal
            ):
                self._console.print(part, soft_wrap=isinstance(part, Text))

    def _line(self, line: Line, style: str) -> None:
        text = Text("  " * line.depth + printable(line.text), style)
        text.highlight_regex(r'"[^"]*"(:\(\d+\)\d+)?', "green")
        text.highlight_regex(r"%[\w$.#-]*\w", "cyan")
        if place := line.location and _place(line.location):
            text = Text.assemble(text, (f"  ({printable(place)})", "dim"))
        self._console.print(text, soft_wrap=True)

    def _print(self, text: str, style: str = "") -> None:
        self._console.print(Text(printable(text), style), soft_wrap=True)


def _place(location: Location) -> str:
    position, origin = location.position(), python_position(location)
    if position is None:
        return ""
    return f"line {position.line}" + (f", {origin.filename}:{origin.line}" if origin else "")


def _excerpt(location: TextLocation, width: int) -> str:
    """The source line; of a long one, the part from the definition on."""
    line = location.source.line_at(location.offset).rstrip()
    start = location.position().column - 1
    is_late = len(line) > width and len(line[:start].strip()) > width // 3
    text = f"...{line[start:]}" if is_late else line.strip()
    return text if len(text) <= width else f"{text[: width - 3]}..."

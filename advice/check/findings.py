"""What `check` can find, under names that stay the same."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator
from typing import Any, NamedTuple, Self

from meshir.ir.diagnostics import Diagnostic, Painter, Severity
from meshir.ir.locations import FileLocation, Location
from meshir.ir.operation import Operation
from meshir.ir.spelling import counted
from meshir.passes.origins import python_position


class Kind(NamedTuple):
    name: str
    severity: Severity
    summary: str


KINDS = {
    kind.name: kind
    for kind in (
        Kind("invalid", "error", "the module does not parse, verify or propagate"),
        Kind("not-replicated", "error", "a result declared replicated varies between devices"),
        Kind("replica-groups", "error", "a collective's groups do not fit the mesh or its types"),
        Kind("misspelt-attribute", "warning", "an attribute that propagation will not read"),
        Kind("dropped-annotation", "warning", "export drops or shortens a written sharding"),
        Kind("missing-rule", "warning", "an op without a sharding rule stops propagation"),
        Kind("group-conflict", "warning", "the members of a sharding group end up unlike"),
        Kind("large-gather", "warning", "a large tensor is gathered whole on every device"),
        Kind("large-replicated", "warning", "a large tensor is left whole on every device"),
        Kind("unchecked", "warning", "some checks could not be run"),
    )
}


class Finding(Diagnostic):
    """A diagnostic with the `name` of its kind. `op` is the op that it is about, if any."""

    def __init__(
        self, name: str, op: Operation | None, message: str, location: Location | None = None
    ) -> None:
        super().__init__(KINDS[name].severity, location or (op.location if op else None), message)
        self.name = name
        self.op = op

    @classmethod
    def of(cls, name: str, diagnostic: Diagnostic, op: Operation | None = None) -> Self:
        finding = cls(name, op, diagnostic.message, diagnostic.location)
        finding.excerpt, finding.notes = diagnostic.excerpt, list(diagnostic.notes)
        return finding

    def render(self, paint: Painter = lambda role, text: text) -> str:
        heading, newline, rest = super().render(paint).partition("\n")
        return f"{heading} [{self.name}]{newline}{rest}"

    def to_json(self) -> dict[str, Any]:
        notes = list(map(_message_as_json, self.notes))
        named = {"name": self.name, "severity": self.severity}
        return {**named, **_message_as_json(self), "notes": notes}

    def __repr__(self) -> str:
        return f"<{self.severity} {self.name} on line {self.line}>"


def first_of_each(findings: Iterable[tuple[Hashable, Finding]]) -> Iterator[Finding]:
    """One finding for each key, which counts the others, as those of a model's repeated layers."""
    alike: dict[Hashable, dict[Hashable, Finding]] = {}
    for key, finding in findings:
        alike.setdefault(key, {}).setdefault((finding.op, finding.location), finding)
    for first, *others in (found.values() for found in alike.values()):
        if others:
            first.note(others[0].location, f"the same in {counted(len(others), 'more place')}")
        yield first


def _message_as_json(diagnostic: Diagnostic) -> dict[str, Any]:
    location = diagnostic.location
    return {
        "message": diagnostic.message,
        "location": _position_as_json(location.position()),
        "origin": _position_as_json(python_position(location)),
    }


def _position_as_json(position: FileLocation | None) -> dict[str, Any] | None:
    if position is None:
        return None
    return {"file": position.filename, "line": position.line, "column": position.column}

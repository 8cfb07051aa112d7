"""What `check` can find, under names that stay the same."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from typing import Any, NamedTuple, Self

from meshir.advice.check.fixes import Fix, Saving
from meshir.advice.printing import PrintedList
from meshir.advice.search.edits import Edit, edited
from meshir.dialects.builtin import Module
from meshir.ir.diagnostics import Diagnostic, Painter, Severity, printable
from meshir.ir.locations import FileLocation, Location
from meshir.ir.operation import Operation
from meshir.ir.spelling import counted
from meshir.passes.origins import CallStacks, Frame, Stack

_WIDEST_LINE = 160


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
        Kind("deadlock", "error", "only some devices of a group reach a collective"),
        Kind("idle-collective", "error", "an sdy collective on a manual axis does nothing"),
        Kind("stray-device-id", "error", "partition_id is used outside a manual computation"),
        Kind("donation-mismatch", "error", "a result's shard does not fit its donated argument"),
        Kind("unused-donation", "warning", "a donation is lost, as the result is sharded unlike"),
        Kind("misspelt-attribute", "warning", "an attribute that propagation will not read"),
        Kind("dropped-annotation", "warning", "export drops or shortens a written sharding"),
        Kind("missing-rule", "warning", "an op without a sharding rule stops propagation"),
        Kind("group-conflict", "warning", "the members of a sharding group end up unlike"),
        Kind("large-gather", "warning", "large tensors are gathered for no gain"),
        Kind("large-replicated", "warning", "devices hold or compute the same large tensors"),
        Kind("needless-traffic", "warning", "another sharding needs much less of other traffic"),
        Kind("not-donated", "warning", "a large argument is returned updated, but not donated"),
        Kind("unchecked", "warning", "some checks could not be run"),
    )
}


class Finding(Diagnostic):
    """A diagnostic with the `name` of its kind. `op` is the op that it is about, if any.

    One about cost has a `fix` and its `saving`, or else says in `cost` what the waste comes to.
    `stacks` knows the Python behind its locations, and is set by `check`. An `origin` is the
    frame to edit, where that is another than its location suggests.
    """

    def __init__(
        self, name: str, op: Operation | None, message: str, location: Location | None = None
    ) -> None:
        super().__init__(KINDS[name].severity, location or (op.location if op else None), message)
        self.name = name
        self.op = op
        self.fix: Fix | None = None
        self.saving: Saving | None = None
        self.cost = ""
        self.origin: Frame | None = None
        self.stacks: CallStacks | None = None

    @classmethod
    def of(cls, name: str, diagnostic: Diagnostic, op: Operation | None = None) -> Self:
        finding = cls(name, op, diagnostic.message, diagnostic.location)
        finding.excerpt, finding.notes = diagnostic.excerpt, list(diagnostic.notes)
        return finding

    @property
    def stack(self) -> Stack:
        return self._stack_at(self.location)

    def render(self, paint: Painter = lambda role, text: text) -> str:
        """At the user's line of Python if there is one, and else in the text."""
        heading, newline, rest = self._rendered(self, paint).partition("\n")
        notes = [self._rendered(note, paint) for note in self.notes]
        position = self.location.position()
        if self.fix:
            steps = printable(str(self.fix)).replace("\n", "\n     ")
            notes += [f"{paint('note', 'fix:')} {steps}", str(self.saving)]
        elif self.cost:
            notes.append(self.cost)
        elif self._python_at(self) and position and not position.filename.startswith("<"):
            notes.append(f"{position}: {paint('note', 'note:')} the op is here")
        return "\n".join([f"{heading} [{self.name}]{newline}{rest}", *notes])

    def to_json(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "severity": self.severity,
            **self._as_json(self),
            "stack": [
                {**_place(frame.position), "function": frame.function}
                for frame in self.stack.frames
            ],
            "scope": self.stack.scope,
            "notes": list(map(self._as_json, self.notes)),
            "fix": self.fix and self.fix.to_json(),
            "saving": self.saving and self.saving.to_json(),
            "cost": self.cost or None,
        }

    def _stack_at(self, location: Location) -> Stack:
        stack = self.stacks.of(location) if self.stacks else Stack()
        is_moved = self.origin and location is self.location
        return stack._replace(origin=self.origin) if is_moved else stack

    def _python_at(self, part: Diagnostic) -> FileLocation | None:
        """A fault that makes the text invalid is shown in the text."""
        return None if self.name == "invalid" else self._stack_at(part.location).position

    def _rendered(self, part: Diagnostic, paint: Painter) -> str:
        if not (self.stacks and (python := self._python_at(part))):
            place = self._place_in_text(part)
            return Diagnostic(part.severity, place, part.message, part.excerpt).render(paint)
        text = self.stacks.text(python)[:_WIDEST_LINE]
        said = Diagnostic(part.severity, None, part.message, text and printable(f"    {text}"))
        return printable(f"{python.filename}:{python.line}: ") + said.render(paint)

    def _place_in_text(self, part: Diagnostic) -> Location | None:
        """A JAX user has never seen the text, and knows an argument by its name."""
        position = part.location.position()
        if position and position.filename == "<jax>" and self.name != "invalid":
            return None
        names = self.fix.steps[0].names if self.fix else ()
        return position if names and not names[0].startswith(("%", "result ")) else part.location

    def _as_json(self, part: Diagnostic) -> dict[str, Any]:
        position = part.location.position()
        origin = self._stack_at(part.location).position
        return {
            "message": part.message,
            "location": position and _place(position),
            "origin": origin and _place(origin),
        }

    def __repr__(self) -> str:
        return f"<{self.severity} {self.name} on line {self.line}>"


class Findings(PrintedList[Finding]):
    """Those about `module`."""

    def __init__(self, module: Module, findings: Iterable[Finding]) -> None:
        super().__init__(findings)
        self.module = module

    def fixed(self) -> Module:
        """A copy of the module with the fixes of these findings made."""
        edits: dict[str, Edit] = defaultdict(Edit)
        for fix in filter(None, (finding.fix for finding in self)):
            edits[fix.entry] |= fix.edit
        return edited(self.module, edits)

    def __str__(self) -> str:
        return "\n".join(map(str, self)) or "no findings"


def first_of_each(findings: Iterable[tuple[Hashable, Finding]]) -> Iterator[Finding]:
    """One finding for each key, which counts the others, as those of a model's repeated layers."""
    alike: dict[Hashable, dict[Hashable, Finding]] = {}
    for key, finding in findings:
        alike.setdefault(key, {}).setdefault((finding.op, finding.location), finding)
    for first, *others in (found.values() for found in alike.values()):
        if others:
            first.note(others[0].location, f"the same in {counted(len(others), 'more place')}")
        yield first


def _place(position: FileLocation) -> dict[str, str | int]:
    return {"file": position.filename, "line": position.line, "column": position.column}

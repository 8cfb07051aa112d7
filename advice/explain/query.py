"""From what a user asks about to its explanations."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from meshir.advice.printing import PrintedList
from meshir.advice.programs import as_module
from meshir.dialects.builtin import Module
from meshir.dialects.sdy import IdentityOp
from meshir.ir.diagnostics import Error, did_you_mean
from meshir.ir.sharding import sharded_rank
from meshir.ir.values import Value
from meshir.ir.verifier import verify
from meshir.ir.versions import using_shardy
from meshir.passes.inspect.explainer import Explainer
from meshir.passes.inspect.explanation import Explanation
from meshir.passes.inspect.instances import Instance
from meshir.passes.inspect.names import ValueNames, location_of
from meshir.passes.manager import Observer
from meshir.passes.origins import CallStacks, Frame, Stack
from meshir.passes.sharding.foreign.entry import with_sdy_shardings

_PYTHON_LINE = re.compile(r"(.+\.py|<.+>):(\d{1,9})(:\d+)?")

Made = dict[Value, tuple[Value, Instance, Stack]]  # by the value in the propagated copy


class Explanations(PrintedList[Explanation]):
    def __init__(self, found: Iterable[Explanation], stacks: CallStacks) -> None:
        super().__init__(found)
        self.stacks = stacks

    def __str__(self) -> str:
        from meshir.advice.explain.view import ExplanationView  # on first use, as it loads Rich

        return ExplanationView(self.stacks).text(self)


def explain(
    module: object,
    value: Value | str | int,
    *examples: object,
    shardy_version: str | None = None,
) -> Explanations:
    """Why a value is sharded as it is: an explanation for each call, or each use of a constant.

    `value` may be a name or a line, as `meshir explain` takes them. `module` is left unchanged. It
    may also be a JAX function with `examples`, or a traced, lowered or exported one.
    """
    program = as_module(module, examples)
    with using_shardy(shardy_version):
        verify(program)
        imported = with_sdy_shardings(program)
        if isinstance(value, Value) and imported is not program:
            position = location_of(value).position()
            value = ValueNames(program).label(value) + (f":{position.line}" if position else "")
        return answer(imported, value)


def answer(
    module: Module, query: Value | str | int, observers: Sequence[Observer] = ()
) -> Explanations:
    if isinstance(query, str) and (line := _PYTHON_LINE.fullmatch(query.strip())):
        explainer = Explainer(module, observers)
        made = _made_at(explainer, line[1], int(line[2]))
        found = [explainer.explain_as(value, which) for value, which, _ in _telling(made)]
    else:
        values = [query] if isinstance(query, Value) else ValueNames(module).find(query)
        explainer = Explainer(module, observers)
        found = [each for value in values for each in explainer.explain(value)]
    return Explanations(found, explainer.names.stacks)


def _made_at(explainer: Explainer, filename: str, line: int) -> Made:
    """What a line computes itself, or else in the functions that it calls."""
    made: Made = {}
    for value in explainer.names.values:
        for instance in explainer.replay.instances.of(value) if value.op else ():
            stack = explainer.stack(value, instance)
            if stack.frames and not value.constant:
                made.setdefault(instance.value, (value, instance, stack))
    frames = {frame for *_, stack in made.values() for frame in stack.frames}
    in_file = {frame for frame in frames if _is_same_file(frame.position.filename, filename)}
    if not (at := {frame for frame in in_file if frame.position.line == line}):
        raise Error.at(None, _why_nothing(filename, line, frames, in_file))
    own = {key: entry for key, entry in made.items() if entry[2].origin in at}
    return own or {key: entry for key, entry in made.items() if at.intersection(entry[2].frames)}


def _is_same_file(ours: str, asked: str) -> bool:
    shorter, longer = sorted(("/" + name.removeprefix("./") for name in (ours, asked)), key=len)
    return longer.replace("\\", "/").endswith(shorter.replace("\\", "/"))


def _why_nothing(filename: str, line: int, frames: set[Frame], in_file: set[Frame]) -> str:
    if not frames:
        return "the program has no Python lines; write it with as_text(debug_info=True)"
    if not in_file:
        files = {re.split(r"[/\\]", frame.position.filename)[-1] for frame in frames}
        return f"nothing is computed in {filename}{did_you_mean(filename, sorted(files), str)}"
    nearest = min((frame.position.line for frame in in_file), key=lambda n: (abs(n - line), n))
    return f"nothing is computed at {filename}:{line}; the nearest is line {nearest}"


def _telling(made: Made) -> list[tuple[Value, Instance, Stack]]:
    """The constraints among them, or else what they hand on; the forward pass's results first."""
    tensors = [value for value in made if sharded_rank(value.type)] or list(made)
    chosen = [value for value in tensors if isinstance(made[value][0].op, IdentityOp)]
    chosen = chosen or [
        value
        for value in reversed(tensors)
        if any(not any(result in made for result in user.results) for user in value.users)
    ]
    return sorted((made[value] for value in chosen or tensors), key=lambda it: bool(it[2].phase))

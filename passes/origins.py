"""Which op of the user's module, and which line of their Python, an op came from.

Passes keep locations, and give an op that they add the location of its cause. So in a copy each
location is made to name its op, and the map needs no other care.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from meshir.dialects.func import Func
from meshir.dialects.sdy import IdentityOp
from meshir.ir.blocks import OpT
from meshir.ir.locations import (
    CallSiteLocation,
    FileLocation,
    FusedLocation,
    Location,
    NameLocation,
    TextLocation,
)
from meshir.ir.operation import Operation
from meshir.ir.values import Value
from meshir.passes.python_files import Owner, owner_of, python_lines

Original = Operation | Value  # a value here is the argument of a block
_MOST_FRAMES = 200


class _Origin(Location):
    """Reads as the location of `original`, which other ops may share."""

    __slots__ = ("original",)

    def __init__(self, original: Original) -> None:
        self.original = original

    def children(self) -> tuple[Location, ...]:
        return (self.original.location,)

    def spell(self, child: Callable[[Location], str]) -> str:
        return self.original.location.spell(child)

    def exported(self) -> Location:
        return self.original.location.exported()

    def position(self) -> FileLocation | None:
        return self.original.location.position()


def tracked_copy(module: OpT) -> OpT:
    copy = module.clone()
    for op, twin in zip(module.walk(), copy.walk()):
        twin.location = _Origin(op)
        for region, twin_region in zip(op.regions, twin.regions):
            for block, twin_block in zip(region.blocks, twin_region.blocks):
                for argument, twin_argument in zip(block.arguments, twin_block.arguments):
                    twin_argument.relocate(_Origin(argument))
    return copy


def origin_of(made: Operation | Value) -> Original | None:
    """What an op or a value of a tracked copy is, or was made for."""
    return _first_origin(made.location)


def _first_origin(location: Location) -> Original | None:
    if isinstance(location, _Origin):
        return location.original
    return next((found.original for found in location.walk() if isinstance(found, _Origin)), None)


def calls_to(made: Operation | Value) -> tuple[Operation, ...]:
    """The user's calls that were inlined to make it, outermost first."""
    chain = (_first_origin(link) for link in _call_chain(made.location)[:0:-1])
    return tuple(call for call in chain if isinstance(call, Operation))


def _call_chain(location: Location) -> list[Location]:
    """What the inliner has joined: an op's own location, and then those of the calls."""
    chain, pending = [], [location]
    while pending:
        if isinstance(link := pending.pop(), CallSiteLocation):
            pending += (link.caller, link.callee)
        elif isinstance(link, FusedLocation) and link.parts:
            pending.append(link.parts[0])
        else:
            chain.append(link)
    return chain


class Frame(NamedTuple):
    """A place in Python. `function` is "" where the location does not name it."""

    position: FileLocation
    function: str = ""

    @property
    def owner(self) -> Owner:
        return owner_of(self.position.filename, self.function)

    def __str__(self) -> str:
        return f"{self.position.filename}:{self.position.line}"


class Stack(NamedTuple):
    """`frames` are innermost first, and `origin` is the one that the user would edit.

    `scope` is JAX's name stack, such as `jit(step)/transpose(jvp(Model))/mlp/dot_general`.
    """

    frames: tuple[Frame, ...] = ()
    scope: str = ""
    origin: Frame | None = None

    @property
    def position(self) -> FileLocation | None:
        return self.origin and self.origin.position

    @property
    def phase(self) -> str:
        """Empty in the forward pass, and else "backward" or "recomputed"."""
        if "rematted_computation" in self.scope:
            return "recomputed"
        return "backward" if "transpose(" in self.scope else ""


class CallStacks:
    """The Python behind the locations of a module, and of its tracked copies."""

    def __init__(self, module: Operation) -> None:
        self._module = module
        position = module.location.position()
        self._filename = position.filename if position else ""
        self._written: dict[Location, Stack] = {}
        self._stacks: dict[Location, Stack] = {}
        self._texts: dict[str, list[str]] = {}

    def of(self, location: Location) -> Stack:
        """An op in a function that has several callers has no callers' frames until inlined."""
        if location not in self._stacks:
            frames, scope, _ = self._joined(location)
            self._stacks[location] = Stack(frames, scope, min(frames, key=self._rank, default=None))
        return self._stacks[location]

    def lines(self, filename: str) -> list[str]:
        """Those of a Python file, if it is at hand."""
        if filename not in self._texts:
            self._texts[filename] = python_lines(filename, self._filename)
        return self._texts[filename]

    def text(self, position: FileLocation) -> str:
        """The line there, or ""."""
        return "".join(self.lines(position.filename)[position.line - 1 : position.line]).strip()

    def calls_of(self, function: Func) -> Sequence[Operation]:
        return self._calls.get(function.sym_name, ())

    def _rank(self, frame: Frame) -> int:
        if (owner := frame.owner) is Owner.FRAMEWORK:
            return 4
        if frame in self._drivers:
            return 3
        return 2 if owner is Owner.PACKAGE else int(_function_key(frame) in self._wrappers)

    def _joined(self, location: Location) -> Stack:
        frames: list[Frame] = []
        scopes: list[str] = []
        chain = [self._op_at(link) or link for link in _call_chain(location)]
        seen: set[Func | None] = set()
        for index, link in enumerate(chain, 1):  # grows by the only call of its last function
            own = self._own(link) if isinstance(link, Operation) else self._as_written(link)
            frames += own.frames
            scopes.append(own.scope)
            if index == len(chain) and isinstance(link, Operation):
                function = link.enclosing(Func)
                calls = self.calls_of(function) if function else ()
                if len(calls) == 1 and function not in seen:
                    seen.add(function)
                    chain.append(calls[0])
        return Stack(tuple(dict.fromkeys(frames)), "/".join(filter(None, reversed(scopes))))

    def _op_at(self, location: Location) -> Operation | None:
        origin = location.original if isinstance(location, _Origin) else None
        return origin if isinstance(origin, Operation) else self._ops.get(location)

    def _own(self, op: Operation) -> Stack:
        """What is true of `op` whoever calls its function."""
        stack = self._as_written(op.location)
        for outer in op.ancestors():
            if isinstance(outer, Func):
                calls = self.calls_of(outer)
                for caller in (outer, calls[0]) if calls else ():
                    first = self._as_written(caller.location).frames
                    stack = stack._replace(frames=_without_end(stack.frames, first))
                break
            # The stack of an op in a loop or a branch ends where the body was traced.
            if all(frame.owner for frame in stack.frames):
                around = self._as_written(outer.location).frames
                stack = stack._replace(frames=_without_end(stack.frames, around) + around)
        return stack

    def _as_written(self, location: Location) -> Stack:
        if isinstance(location, TextLocation):
            return self._as_written(location.origin) if location.origin else Stack()
        if location not in self._written:
            self._written[location] = _read(location)
        return self._written[location]

    @cached_property
    def _ops(self) -> dict[Location, Operation]:
        return {
            op.location: op for op in self._module.walk() if isinstance(op.location, TextLocation)
        }

    @cached_property
    def _calls(self) -> dict[str, list[Operation]]:
        calls = defaultdict(list)
        for op in self._module.walk():
            for name in op.callees():
                calls[name].append(op)
        return calls

    @cached_property
    def _drivers(self) -> set[Frame]:
        """The frames around the jitted function, which only had it traced."""
        stacks = {self._as_written(op.location) for op in self._module.walk()}
        inside: set[Frame] = set()
        outside: set[Frame] = set()
        for frames, scope, _ in stacks:
            jitted = re.match(r"jit\((.*?)\)", scope)
            names = [frame.function.rpartition(".")[2] for frame in frames]
            if jitted and jitted[1] in names:
                end = len(names) - names[::-1].index(jitted[1])
                inside.update(frames[:end])
                outside.update(frames[end:])
        return outside - inside

    @cached_property
    def _wrappers(self) -> set[_FunctionKey]:
        """Functions of one line that only annotate, or of one call that several places make."""
        places: dict[_FunctionKey, set[FileLocation]] = defaultdict(set)
        callers: dict[_FunctionKey, set[Frame]] = defaultdict(set)
        kinds: dict[_FunctionKey, set[bool]] = defaultdict(set)
        for frames, annotates in set(self._telling_ops()):
            for frame, caller in zip(frames, (*frames[1:], None)):
                key = _function_key(frame)
                places[key].add(frame.position)
                kinds[key].add(annotates)
                if caller and not (caller.owner or caller in self._drivers):
                    callers[key].add(caller)
        return {
            key
            for key, found in places.items()
            if key[1] and len({place.line for place in found}) == 1
            if kinds[key] == {True} or (len(kinds[key]) == len(found) == 1 < len(callers[key]))
        }

    def _telling_ops(self) -> Iterator[tuple[tuple[Frame, ...], bool]]:
        """Not the sums and zeros of a backward pass, which borrow the location of a neighbour."""
        for op in self._module.walk():
            frames, scope, _ = self._as_written(op.location)
            if frames and not scope.endswith("add_any"):
                if isinstance(op, IdentityOp) or scope.endswith("sharding_constraint"):
                    yield frames, True
                elif op.results and any(value.constant is None for value in op.operands):
                    yield frames, False


_FunctionKey = tuple[str, str, int]


def _function_key(frame: Frame) -> _FunctionKey:
    position, function = frame
    return position.filename, function, position.line if function.endswith("<lambda>") else 0


def _read(location: Location) -> Stack:
    """JAX writes `"scope"(callsite("function"("file":1:2) at ...))`."""
    frames: list[Frame] = []
    scopes: list[str] = []
    pending, seen = [location], set()
    while pending and len(frames) < _MOST_FRAMES:
        match part := pending.pop():
            case FileLocation():
                frames.append(Frame(part))
            case NameLocation(name, FileLocation() as position) if not re.search("[/(]", name):
                frames.append(Frame(position, name))
            case NameLocation(name, inner):
                scopes += [] if name.endswith(":") else [name]
                pending.append(inner)
            case TextLocation():
                pending += filter(None, [part.origin])
            case CallSiteLocation() if part not in seen:
                seen.add(part)
                pending += (part.caller, part.callee)
            case _:  # a fused kernel goes by its last op
                pending += () if part in seen else part.children()[:1]
    return Stack(tuple(frames), "/".join(reversed(scopes)))


def _without_end(frames: tuple[Frame, ...], end: tuple[Frame, ...]) -> tuple[Frame, ...]:
    """JAX cuts long stacks, so either may have lost outer frames that the other has."""
    for index in range(len(frames) if end else 0):
        if all(ours == theirs for ours, theirs in zip(frames[index:], end)):
            return frames[:index]
    return frames

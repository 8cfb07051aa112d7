"""A program's annotations, in groups that the user wrote at one stroke."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple

from meshir.advice.search.dimensions import Classes, Dimensions, is_product
from meshir.advice.search.edits import After, Argument, Constraint, Result, Slot
from meshir.advice.search.trials import Workbench
from meshir.dialects.sdy import ManualComputation, Reshard, ShardingConstraint, resolve_mesh
from meshir.ir.layout import Scope
from meshir.ir.operation import Operation
from meshir.ir.reaching import reached
from meshir.ir.sharding import Axes, TensorSharding
from meshir.ir.types import TensorType, Type
from meshir.ir.values import Value
from meshir.passes.inspect.names import jax_name
from meshir.passes.origins import CallStacks, Frame, origin_of
from meshir.passes.planning.memory.reuse import aliased_arguments
from meshir.passes.python_files import Owner
from meshir.passes.sharding.listener import FunctionResult

Dims = tuple[Axes, ...]
_CONSTRAINTS = (ShardingConstraint, Reshard)
_FARTHEST = 12
_MOST_BY_HAND = 16  # more constraints come from loops in Python, even if no location says so


class Member(NamedTuple):
    """A slot, the prepared value that it shards, and the name that it has in Python, or ""."""

    slot: Slot
    value: Value
    name: str = ""

    @property
    def annotated(self) -> Value:
        """The value that is left if the annotation is removed."""
        op = self.value.op
        return op.operands[0] if op and isinstance(self.slot, Constraint) else self.value


@dataclass(frozen=True, eq=False)
class Site:
    """Slots that have one `sharding` for one cause. It is None where they have none.

    They are the like constraints of one `line` of Python, in all layers and the backward pass; or
    a parameter with its like in other layers, its optimizer state, and the results that follow.
    """

    members: tuple[Member, ...]
    sharding: TensorSharding | None
    scope: Scope
    line: Hashable = None

    @property
    def is_signature(self) -> bool:
        return isinstance(self.members[0].slot, Argument | Result)

    @property
    def is_new(self) -> bool:
        return isinstance(self.members[0].slot, After)

    @cached_property
    def largest(self) -> Value:
        return max((member.value for member in self.members), key=size_of)

    def dims_of(self, sharding: TensorSharding | None) -> Dims:
        """Without axes of one device, which split nothing, and those of another mesh."""
        sizes = self.scope.mesh.sizes
        if sharding is None or any(axis.name not in sizes for axis in sharding.all_axes):
            return ((),) * self.largest.rank
        return self.scope.nearest(sharding, self.scope.mesh).dims

    def allows(self, dims: Dims) -> bool:
        """Whether a `P(...)` can say it here, and it splits every tensor evenly."""
        axes = [axis for axes in dims for axis in axes]
        if len(set(axes)) < len(axes) or not set(axes) <= set(self.scope.free_axes):
            return False
        return all(map(self.scope.layout(dims).divides, self._types))

    @cached_property
    def _types(self) -> set[Type]:
        return {member.value.type for member in self.members}


class Change(NamedTuple):
    """Without a `sharding`, the site's annotation is removed."""

    site: Site
    sharding: TensorSharding | None

    @property
    def is_idle(self) -> bool:
        site, old, new = self.site, self.site.sharding, self.sharding
        return bool(old and new and site.dims_of(old) == site.dims_of(new))


def size_of(value: Value) -> int:
    """In bytes, on all devices together; 0 for what has no dimensions to split."""
    type = value.type
    return type.byte_size if isinstance(type, TensorType) and type.rank and type.is_static else 0


def spec_of(dims: Dims) -> Dims:
    """Without the last dimensions that are whole, as one `P(...)` serves several ranks."""
    return dims[: max((dim + 1 for dim, axes in enumerate(dims) if axes), default=0)]


def without_numbers(name: str) -> str:
    """What the leaves of like layers have in common; "" if the name is no path.

    A number in the last word stays, as `w1` and `w2` are different weights of one layer.
    """
    if not re.search(r"[.\[]\W*[A-Za-z]", name):
        return ""
    return re.sub(r"\d+(?=.*\W[A-Za-z_])|\b\d+", "", name)


def axes_splitting(values: Iterable[Value]) -> set[str]:
    return {axis.name for v in values if v.sharding for axis in v.sharding.splitting_axes}


def manual_axes_at(op: Operation) -> frozenset[str]:
    outer = (found for found in op.ancestors() if isinstance(found, ManualComputation))
    return frozenset(axis for found in outer for axis in found.manual_axes)


class Sites:
    """`all` are those of the signature, and then the constraints in the order of the program."""

    def __init__(self, bench: Workbench, stacks: CallStacks, scope: Scope) -> None:
        self.dimensions = Dimensions(bench.entry.walk())
        self._bench = bench
        self._stacks = stacks
        self.scope = scope
        self.new_after = cache(self._new_after)
        self._steps: dict[Site, dict[Value, int]] = {}
        self.all = [*self._of_signature(), *self._of_constraints()]
        for site in self.all:
            self.dimensions.tie([member.value for member in site.members])

    def _new_after(self, value: Value) -> Site | None:
        """Where a constraint on a prepared value would go, if the user can write one."""
        made = value.op
        if made is None or isinstance(made, _CONSTRAINTS) or not size_of(value):
            return None
        if any(isinstance(user, _CONSTRAINTS) for user in value.users):
            return None
        position = self._stacks.of(made.location).position
        if self._stacks.of(made.location).phase == "backward":
            return None
        alike = [made] if position is None else self._by_signature[made.signature()]
        members = tuple(
            Member(After(op, value.index), twin.results[value.index])
            for twin in alike
            if (stack := self._stacks.of(twin.location)).position == position
            if stack.phase != "backward" and (op := self._original(twin))
        )
        scope = self.scope.replace(manual_axes=manual_axes_at(made))
        return Site(members, None, scope) if members else None

    def state_in(self, site: Site) -> Site | None:
        """Its arguments that only an optimizer reads, if the model reads the others."""
        arguments = [member for member in site.members if isinstance(member.slot, Argument)]
        state = tuple(member for member in arguments if member.value not in self._read_by_model)
        if not 0 < len(state) < len(arguments):
            return None
        return Site(state, site.sharding, site.scope)

    def helper_of(self, changes: Sequence[Change]) -> Frame | None:
        """The helper in which one edit makes all these changes, and no others."""
        helper = self.helpers.get(changes[0].site) if changes else None
        if helper is None or len({new and spec_of(new.dim_axes) for _, new in changes}) > 1:
            return None
        callers = {site for site, other in self.helpers.items() if other == helper}
        return helper if callers == {site for site, _ in changes} else None

    @cached_property
    def helpers(self) -> dict[Site, Frame]:
        """The user's line that constrains for several callers, if it gives them all one spec."""
        users: dict[Frame, list[Site]] = defaultdict(list)
        for site in self.all:
            frames = self._stacks.of(site.largest.location).frames if site.line else ()
            if frame := next((frame for frame in frames if frame.owner is Owner.USER), None):
                users[frame].append(site)
        return {
            site: frame
            for frame, sites in users.items()
            if len({site.line for site in sites}) > 1
            if len({spec_of(site.dims_of(site.sharding)) for site in sites}) == 1
            for site in sites
        }

    def steps_from(self, site: Site) -> dict[Value, int]:
        """How far the tensors are that it reaches before another constraint takes over."""
        if site not in self._steps:
            steps = self._steps[site] = {member.value: 0 for member in site.members}
            for value in (pending := list(steps)):
                count = steps[value]
                if count < _FARTHEST and not (count and isinstance(value.op, ShardingConstraint)):
                    for near in (*self.dimensions.sources[value], *self.dimensions.takers[value]):
                        if near not in steps:
                            steps[near] = count + 1
                            pending.append(near)
        return self._steps[site]

    @cached_property
    def _read_by_model(self) -> set[Value]:
        """The tensors that a product depends on."""
        sources = self.dimensions.sources
        return set(reached(list(filter(is_product, sources)), sources.__getitem__))

    @cached_property
    def _by_signature(self) -> dict[Hashable, list[Operation]]:
        found: dict[Hashable, list[Operation]] = defaultdict(list)
        for op in self._bench.ops:
            found[op.signature()].append(op)
        return found

    def _original(self, made: Operation) -> Operation | None:
        op = origin_of(made)
        return op if isinstance(op, Operation) and made in self._bench.copies(op) else None

    def _scope_of(self, sharding: TensorSharding | None) -> Scope:
        if sharding is None:
            return self.scope
        return Scope(resolve_mesh(sharding, self._bench.symbols), sharding.mesh)

    def _of_constraints(self) -> Iterator[Site]:
        groups: dict[tuple[Hashable, ...], list[Member]] = defaultdict(list)
        keys: dict[
            Operation, tuple[Hashable, ...]
        ] = {}  # an op in a function has one slot for all calls
        found = [op for op in self._bench.entry.walk() if isinstance(op, _CONSTRAINTS)]
        for made in found:
            if size_of(made.result) and (op := self._original(made)):
                unlocated = op if len(found) <= _MOST_BY_HAND else made.result.type
                place = self._stacks.of(made.location).position or unlocated
                key = keys.setdefault(op, (place, made.result.sharding, made.result.shape))
                groups[key].append(Member(Constraint(op), made.result))
        for (line, *_), members in groups.items():
            value = members[0].value
            if value.op and value.sharding and not value.sharding.unreduced:
                scope = self._scope_of(value.sharding).replace(manual_axes=manual_axes_at(value.op))
                yield Site(tuple(members), value.sharding, scope, line)

    def _of_signature(self) -> Iterator[Site]:
        entry = self._bench.entry
        arguments = [Member(Argument(v.index), v, jax_name(v) or "") for v in entry.arguments]
        results = [
            Member(Result(index), value, jax_name(FunctionResult(entry, index)) or "")
            for index, value in enumerate(entry.body.returned)
        ]
        written = zip((*arguments, *results), (*entry.input_shardings(), *entry.output_shardings()))
        shardings = {member: sharding for member, sharding in written if size_of(member.value)}
        causes = Classes[Hashable]()
        for result, argument in aliased_arguments(entry).items():
            causes.join(arguments[argument], results[result])
        given = {member.value: shardings[member] for member in arguments if member in shardings}
        for member, sharding in shardings.items():
            # A result that is sharded unlike the argument that it updates has a cause of its own.
            earlier = self.dimensions.earlier(member.value)
            updated = (given[v] for v in earlier if v in given and v.type is member.value.type)
            key = member.value.shape, sharding, next(updated, sharding)
            for likeness in self._likenesses(member):
                causes.join(member, (likeness, *key))
        groups = defaultdict(list)
        for member in shardings:
            groups[causes.of(member)].append(member)
        for members in groups.values():
            members.sort(
                key=lambda m: (isinstance(m.slot, Result), m.value not in self._read_by_model)
            )
            sharding = shardings[members[0]]
            is_left_to_xla = not sharding and isinstance(members[0].slot, Result)
            if not (is_left_to_xla or (sharding and sharding.unreduced)):
                yield Site(tuple(members), sharding, self._scope_of(sharding))

    def _likenesses(self, member: Member) -> Iterable[Hashable]:
        yield self.dimensions.classes(member.value)
        if name := without_numbers(member.name):
            yield name

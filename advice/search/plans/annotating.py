"""From a layout for every tensor to the few annotations with which XLA arrives at them.

The signature comes first. Then, round by round, each op that costs more than planned asks for the
constraint that would help it most. Only the most wanted are added, since propagation carries each
far, and those of the forward pass go first, since Python can say them.
"""

from __future__ import annotations

import gc
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import NamedTuple

from meshir.advice.predict.execution import execution_of
from meshir.advice.search.edits import After, Argument, Before, Edit, Result, Slot
from meshir.advice.search.plans.sites import Port, Site
from meshir.advice.search.plans.space import Space
from meshir.advice.search.plans.terms import local_bytes
from meshir.advice.search.propagated import Propagated
from meshir.advice.search.sites import size_of
from meshir.advice.search.trials import Workbench
from meshir.ir.flow import passed_through
from meshir.ir.layout import Layout
from meshir.ir.operation import Operation
from meshir.ir.sharding import TensorSharding
from meshir.ir.values import Value
from meshir.passes.origins import CallStacks, origin_of
from meshir.passes.sharding.data_flow import definer

_CAREFUL_ROUNDS, _MOST_ROUNDS = 7, 11
_NOTICEABLE = 5e-4  # of a step
_MEMORY_WEIGHT = 0.02  # of a step, for a buffer as large as the peak
_AMONG_THE_MOST_WANTED = 0.1  # of the greatest gain


class _Wish(NamedTuple):
    """A constraint on the prepared `op`, which would settle `site`."""

    kind: type[After | Before]
    op: Operation
    place: int
    layout: Layout
    site: Site


def stroke_of(slot: After | Before, made: Operation, stacks: CallStacks) -> tuple[bool, Hashable]:
    """Whether a slot is in the backward pass, and what it shares with those of like layers."""
    stack = stacks.of(made.location)
    return stack.phase == "backward", (
        isinstance(slot, After),
        slot.index,
        made.signature(),
        stack.position,
    )


class Annotator:
    """`layout` is the plan, whose step and peak are about `seconds` and `peak`."""

    def __init__(
        self,
        bench: Workbench,
        stacks: CallStacks,
        space: Space,
        layout: Callable[[Port], Layout],
        seconds: float,
        peak: float,
    ) -> None:
        self._bench, self._stacks, self._space, self._layout = bench, stacks, space, layout
        self._prices = space.prices
        self._per_second, self._per_byte = 1 / (seconds or 1), _MEMORY_WEIGHT / (peak or 1)
        self._homes = {value: layout(port) for value, port in space.ports.items()}
        inputs = space.inputs.items()
        self._sharers = Counter((op.operands[at], layout(port)) for (op, at), port in inputs)
        self._annotations = dict(self._signature())

    def edit(self) -> Edit:
        for done in range(_MOST_ROUNDS):
            gc.collect(0)  # the last round's copy of the program
            self._actual = Propagated(self._bench, Edit(self._annotations), self._space.scope)
            if not self._grant(is_careful=done < _CAREFUL_ROUNDS):
                break
        return Edit(self._annotations)

    def _signature(self) -> Iterator[tuple[Slot, TensorSharding | None]]:
        space, entry = self._space, self._space.entry
        arguments = zip(map(space.ports.get, entry.arguments), entry.input_shardings())
        results = zip(space.results, entry.output_shardings())
        for kind, pairs, types in (
            (Argument, arguments, entry.function_type.inputs),
            (Result, results, entry.function_type.results),
        ):
            for index, ((port, stated), type) in enumerate(zip(pairs, types)):
                layout = (self._layout(port) if port else space.scope.replicated(type)).dividing(
                    type
                )
                if stated is None:
                    yield kind(index), layout.sharding
                elif port and stated.mesh is space.scope.mesh_name and not stated.is_fully_closed:
                    pairs_of_dims = zip(stated.dims, layout.dims)
                    dims = (d if d.is_closed else d.with_axes(axes) for d, axes in pairs_of_dims)
                    yield kind(index), stated.replace(dims=tuple(dims))

    def _grant(self, is_careful: bool) -> bool:
        """Add constraints, and say whether there were any."""
        key: tuple[bool, Hashable]
        gains = defaultdict[tuple[bool, Hashable], float](float)
        strokes = defaultdict[tuple[bool, Hashable], dict[Slot, _Wish]](dict)
        for wish, gain in (*self._wishes_of_ops(), *self._wishes_of_handovers()):
            if slot := self._slot(wish):
                is_backward, likeness = stroke_of(slot, wish.op, self._stacks)
                gains[key := (is_backward, (likeness, wish.layout))] += gain
                strokes[key][slot] = wish
        least = _NOTICEABLE
        if is_careful:
            least = max(least, _AMONG_THE_MOST_WANTED * max(gains.values(), default=0))
        wanted = sorted((key for key in gains if gains[key] > least), key=lambda key: -gains[key])
        forward = [key for key in wanted if not key[0]]
        settled: set[Site] = set()
        for key in forward if forward and is_careful else wanted:
            sites = {wish.site for wish in strokes[key].values()}
            if not is_careful or settled.isdisjoint(sites):
                settled |= sites
                self._annotations |= {slot: w.layout.sharding for slot, w in strokes[key].items()}
        return bool(wanted)

    def _wishes_of_ops(self) -> Iterator[tuple[_Wish, float]]:
        homes = self._actual.homes
        for op, ports in self._space.runs.items():
            if op not in self._actual.taken:
                continue
            taken = [*self._actual.taken[op], *(homes[result] for result in op.results)]
            tensors = (*op.operands, *op.results)
            made = [homes.get(value, x) for value, x in zip(tensors, taken)]
            planned = [self._layout(port) if port else x for port, x in zip(ports, taken)]
            right = [self._homes.get(value, x) for value, x in zip(tensors, made)]
            if made == right and taken == planned:
                continue
            if (excess := self._cost(op, made, taken) - self._cost(op, right, planned)) <= 1e-9:
                continue
            options = []
            for at, value in enumerate(tensors):
                if made[at] is not right[at] and (wish := self._pin(value)):
                    follows = _with(taken, at, right[at]) if taken[at] is made[at] else taken
                    options.append((self._cost(op, _with(made, at, right[at]), follows), wish))
            for at in range(len(op.operands)) if not options else ():
                if taken[at] is not planned[at] and (port := ports[at]):
                    wish = _Wish(Before, op, at, planned[at], port.site)
                    if self._slot(wish):
                        options.append((self._cost(op, made, _with(taken, at, planned[at])), wish))
            if options:
                yield min(options, key=lambda option: option[0])[1], excess

    def _cost(self, op: Operation, made: Sequence[Layout], taken: Sequence[Layout]) -> float:
        """As a share of a step, if its tensors are `made` in these layouts and `taken` in those."""
        seconds, size, _ = self._prices.run(op, taken)
        running = execution_of(op, taken).taken
        for value, home, given, used in zip(op.operands, made, taken, running):
            if value in self._homes:
                moved = self._prices.move(value.type, home, given)
                seconds, size = seconds + moved.seconds, size + moved.bytes
                if (sharers := self._sharers[value, used]) > 1:  # they pay for one move together
                    seconds -= self._prices.move(value.type, home, used).seconds * (1 - 1 / sharers)
        size += sum(map(local_bytes, op.result_types, made[len(op.operands) :]))
        times = max(self._space.weights.get(value, 0) for value in (*op.operands, *op.results))
        return seconds * times * self._per_second + size * self._per_byte

    def _wishes_of_handovers(self) -> Iterator[tuple[_Wish, float]]:
        """A tensor that is astray may be moved on its way into a loop, or out of the program."""
        homes = self._actual.homes
        handovers = [
            (value, self._homes.get(value), value) for value in self._space.entry.body.returned
        ]
        for op in self._actual.taken:
            for sources, (target, *_) in passed_through(op):
                handovers += (
                    (user.operands[at], homes.get(target), target) for user, at in sources
                )
        for value, layout, target in handovers:
            if layout and value in self._homes and (wish := self._pin(value) or self._pin(target)):
                moved = self._prices.move(value.type, homes.get(value, self._homes[value]), layout)
                yield wish, moved.seconds * self._space.weights[value] * self._per_second

    def _pin(self, value: Value) -> _Wish | None:
        """A constraint on a tensor that is astray, or else on the nearest that it comes from."""
        while (home := self._homes.get(value)) and self._actual.homes.get(value, home) is not home:
            op, site = definer(value), self._space.ports[value].site
            edge = next((edge for edge in passed_through(op) if value in edge.targets), None)
            if edge and edge.sources:
                user, at = edge.sources[0]
                wish, sources = _Wish(Before, user, at, home, site), [user.operands[at]]
            elif value.op and not value.sharding:
                wish, sources = _Wish(After, op, value.index, home, site), list(op.operands)
            else:
                return None
            if self._slot(wish):
                return wish
            if not (
                astray := [
                    x for x in sources if self._actual.homes.get(x) is not self._homes.get(x)
                ]
            ):
                return None
            value = max(astray, key=size_of)
        return None

    def _slot(self, wish: _Wish) -> After | Before | None:
        """In the user's module, if it is free and the wish suits every call of its function."""
        op = origin_of(wish.op)
        if not isinstance(op, Operation) or wish.op not in (copies := self._bench.copies(op)):
            return None
        slot = wish.kind(op, wish.place)
        others = (self._planned(wish._replace(op=copy)) for copy in copies if copy is not wish.op)
        is_agreed = all(layout is wish.layout for layout in others)
        return slot if is_agreed and slot not in self._annotations else None

    def _planned(self, wish: _Wish) -> Layout | None:
        if wish.kind is After:
            return self._homes.get(wish.op.results[wish.place])
        port = self._space.inputs.get((wish.op, wish.place))
        return self._layout(port) if port else self._homes.get(wish.op.operands[wish.place])


def _with(layouts: Sequence[Layout], at: int, layout: Layout) -> list[Layout]:
    return [*layouts[:at], layout, *layouts[at + 1 :]]

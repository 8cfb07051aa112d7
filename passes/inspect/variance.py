"""Following, through a manual computation, which devices hold the same tensor for each value.

The analysis errs on one side only: devices that it puts together do hold equal tensors.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from meshir.dialects.func import Func
from meshir.dialects.sdy import AllReduce, IdentityOp, ManualComputation
from meshir.dialects.stablehlo.collectives import Collective, PartitionId, ReplicaId
from meshir.dialects.stablehlo.control_flow import Conditional
from meshir.dialects.stablehlo.tuples import GetTupleElement, Tuple
from meshir.ir.arrays import np, to_array
from meshir.ir.axes import without
from meshir.ir.blocks import Region
from meshir.ir.diagnostics import Error
from meshir.ir.effects import RANDOM_EFFECT
from meshir.ir.flow import Run, loop_body
from meshir.ir.limits import MAX_CALL_DEPTH
from meshir.ir.machine import Device
from meshir.ir.operation import Operation
from meshir.ir.sharding import Axes, AxisRef, TensorSharding
from meshir.ir.symbols import SymbolTable
from meshir.ir.types import TensorType
from meshir.ir.values import Value
from meshir.passes.inspect.agreement import Agreement, Agreements
from meshir.passes.optimize.evaluation import is_evaluable, is_plain, run

_MOST_KNOWN_ELEMENTS = 1 << 16  # of one value, over all its classes
_MOST_COUNTED_OPS = 1 << 14  # that are followed, trip by trip, through one loop


@dataclass(eq=False, repr=False, slots=True)
class Fact:
    """The agreement of `value`, and the facts that it follows from.

    A callee is analysed once for all calls that are alike. So its arguments have no sources, and
    the facts of a call's results have those of the operands in `passed`.
    """

    value: Value
    agreement: Agreement
    sources: Sequence[Fact] = ()
    passed: Sequence[Fact] | None = None


class Breach(NamedTuple):
    """`result` of `op` is declared replicated along `axes`, but varies along each."""

    op: ManualComputation
    result: Value
    axes: Axes
    fact: Fact


class Deadlock(NamedTuple):
    """`control` makes `op` run `collective` on `device`, but not, or less often, on `absent`."""

    collective: Collective
    op: Operation
    control: Fact
    device: Device
    absent: Device
    is_certain: bool  # else the two may differ in either way, depending on the data


Facts = dict[Value, Fact]


class Variance:
    """Analyses manual computations on one mesh, and collects what is wrong with them."""

    def __init__(self, agreements: Agreements, symbols: SymbolTable) -> None:
        self.agreements = agreements
        self.breaches: dict[Value, Breach] = {}
        self.bad_groups: dict[Operation, Error] = {}
        self.deadlocks: dict[Operation, Deadlock] = {}
        self.idle: dict[AllReduce, Axes] = {}  # with the manual axes that each names
        self.visited: set[Operation] = set()  # the manual computations, nested ones too
        self._symbols = symbols
        self._facts: Facts = {}  # of the function being analysed
        self._manual_axes: Axes = ()
        self._is_counting = False
        self._callers: set[Func] = set()
        self._calls: dict[Hashable, tuple[Sequence[Fact], dict[Collective, None]]] = {}
        self._reached: dict[Collective, None] = {}  # in the region or callee being analysed
        self._evaluated: dict[Hashable, Sequence[Agreement] | None] = {}

    def analyse(self, op: ManualComputation) -> Facts:
        """For an outermost computation. Gives the facts of the values written in its body."""
        self._facts = {}
        whole = self.agreements.by(lambda device: device.replica)
        self._manual(op, [Fact(value, whole) for value in op.operands])
        return self._facts

    def _region(self, region: Region, arguments: Sequence[Fact]) -> list[Fact]:
        facts = self._facts
        facts.update(zip(region.arguments, arguments))
        for op in region.block:
            if not op.is_terminator:
                facts.update(zip(op.results, self._op(op, [facts[v] for v in op.operands])))
        return [facts[value] for value in region.returned]

    def _op(self, op: Operation, operands: Sequence[Fact]) -> Sequence[Fact]:
        match op:
            case ManualComputation():
                return self._manual(op, operands)
            case Collective():
                return [self._collective(op, *pair) for pair in zip(op.results, operands)]
            case PartitionId() | ReplicaId():
                return [Fact(op.result, self._device_ids(op))]
            case AllReduce() if axes := self._manual_among(op.reduction_axes):
                self.idle[op] = axes
                meant = self.agreements.assembled(operands[0].agreement, axes)
                return [Fact(op.result, meant, operands)]  # one mistake gets one finding
            case GetTupleElement():
                return _passed_on(op.results, [_member(operands[0], op.index)])
        if runs := op.runs():
            return self._container(op, runs, operands)
        if isinstance(op, IdentityOp) or (op.data_flow_edges() and not op.regions):
            return _passed_on(op.results, operands)
        return self._computed(op, operands)

    def _manual_among(self, axes: Axes) -> Axes:
        return tuple(axis for axis in axes if any(map(axis.overlaps, self._manual_axes)))

    def _container(
        self, op: Operation, runs: Sequence[Run], operands: Sequence[Fact]
    ) -> Sequence[Fact]:
        first = runs[0]
        if isinstance(first.body, str):
            return self._call(op, self._symbols.get(first.body, Func), operands)
        if loop := loop_body(runs):
            return self._loop(op, loop, [run for run in runs if run is not loop])
        if first.is_branch:
            return self._branches(op, runs)
        if len(runs) == 1 and first.arguments and len(first.region.returned) == len(op.results):
            return _passed_on(op.results, self._region(first.region, self._of(first.arguments)))
        return self._computed(op, operands)

    def _of(self, values: Sequence[Value]) -> list[Fact]:
        return [self._facts[value] for value in values]

    def _derived(self, value: Value, sources: Sequence[Fact]) -> Fact:
        if isinstance(value.type, TensorType) and 0 in value.shape:
            return Fact(value, self.agreements.uniform)
        return Fact(value, self.agreements.joined([fact.agreement for fact in sources]), sources)

    def _computed(self, op: Operation, operands: Sequence[Fact]) -> Sequence[Fact]:
        """Any other op is taken for a function of its operands and of what its regions use."""
        if agreements := self._known_results(op, tuple([fact.agreement for fact in operands])):
            return [
                Fact(value, agreement, operands) for value, agreement in zip(op.results, agreements)
            ]
        if RANDOM_EFFECT in op.own_effects():
            own = [self.agreements.along(self._manual_axes), *(fact.agreement for fact in operands)]
            return [Fact(value, self.agreements.joined(own)) for value in op.results]
        sources = list(operands)
        for region in op.regions:
            if op.is_registered and len(region.blocks) == 1:
                sources += self._region(
                    region, [self._derived(v, operands) for v in region.arguments]
                )
            else:
                sources += [self._facts[v] for v in region.captures() if v in self._facts]
        return [self._derived(value, sources) for value in op.results]

    def _known_results(
        self, op: Operation, inputs: tuple[Agreement, ...]
    ) -> Sequence[Agreement] | None:
        """Index arithmetic is run on each device: `partition_id / 4` varies less than its input."""
        if op.regions or any(agreement.arrays is None for agreement in inputs):
            return None
        if (key := (op.signature(), inputs)) not in self._evaluated:
            try:
                self._evaluated[key] = self._evaluate(op, inputs)
            except Error:
                self._evaluated[key] = None
        return self._evaluated[key]

    def _evaluate(self, op: Operation, inputs: Sequence[Agreement]) -> Sequence[Agreement] | None:
        joint = self.agreements.joined(inputs)
        if not all(map(is_plain, op.results)):
            return None
        if (
            sum(v.tensor_type.element_count for v in op.results) * joint.count
            > _MOST_KNOWN_ELEMENTS
        ):
            return None
        if (elements := op.constant_value()) is not None:
            return [self.agreements.known([to_array(elements)], joint)]
        if not is_evaluable(op):
            return None
        a_device_of = {number: device for device, number in enumerate(joint.classes)}
        outcomes = [
            run(op, [s.arrays[s.classes[device]] for s in inputs if s.arrays])
            for device in a_device_of.values()
        ]
        return [self.agreements.known(arrays, joint) for arrays in zip(*outcomes)]

    def _device_ids(self, op: Operation) -> Agreement:
        if (key := op.name) not in self._evaluated:
            devices = self.agreements.devices
            ids = [d.partition if isinstance(op, PartitionId) else d.replica for d in devices]
            arrays = [np.array(number, np.uint32) for number in ids]
            self._evaluated[key] = [self.agreements.known(arrays, self.agreements.by(lambda d: d))]
        return (self._evaluated[key] or ())[0]

    def _collective(self, op: Collective, result: Value, operand: Fact) -> Fact:
        try:
            agreement = self.agreements.exchanged(op, operand.agreement)
        except Error as error:
            self.bad_groups[op] = error.locate(op.location)
            return Fact(result, self.agreements.uniform)  # one mistake gets one finding
        self._reached[op] = None
        return Fact(result, agreement, [operand])

    @contextmanager
    def _reaching(self) -> Iterator[dict[Collective, None]]:
        """Gives the collectives that are met in the `with` block."""
        outer, self._reached = self._reached, {}
        yield self._reached
        outer.update(self._reached)
        self._reached = outer

    def _require_together(
        self, reached: Iterable[Collective], op: Operation, control: Fact, entering: Agreement
    ) -> None:
        """Devices that agree in `entering` go one way. Its arrays, if any, say who enters."""
        for collective in reached if entering.count > 1 and not self._is_counting else ():
            if pair := self.agreements.parted(collective, entering):
                class_of, arrays = self.agreements.class_on, entering.arrays
                device, absent = (
                    pair[::-1] if arrays and arrays[class_of(entering, pair[1])] else pair
                )
                found = Deadlock(collective, op, control, device, absent, arrays is not None)
                self.deadlocks.setdefault(collective, found)

    def _call(self, op: Operation, callee: Func, operands: Sequence[Fact]) -> Sequence[Fact]:
        key = callee, self._manual_axes, *(fact.agreement for fact in operands)
        if key not in self._calls:
            is_endless = callee in self._callers or len(self._callers) >= MAX_CALL_DEPTH
            if is_endless or len(callee.body.blocks) != 1:
                return [self._derived(value, operands) for value in op.results]
            arguments = [
                Fact(value, fact.agreement) for value, fact in zip(callee.arguments, operands)
            ]
            outer, self._facts = self._facts, {}
            self._callers.add(callee)
            with self._reaching() as reached:
                self._calls[key] = self._region(callee.body, arguments), reached
            self._callers.remove(callee)
            self._facts = outer
        facts, reached = self._calls[key]
        self._reached.update(reached)
        returned = zip(op.results, facts)
        return [Fact(value, fact.agreement, [fact], operands) for value, fact in returned]

    def _loop(self, op: Operation, loop: Run, tests: Sequence[Run]) -> Sequence[Fact]:
        body, initial = loop.region, self._of(loop.arguments)
        # Starting from an earlier visit's outcome keeps nested loops from taking exponential time.
        earlier = [self._facts.get(v, fact) for v, fact in zip(body.arguments, initial)]
        carried = list(map(self._either, body.arguments, earlier, initial))
        while True:
            with self._reaching() as reached:
                returned = self._region(body, carried)
            widened = list(map(self._either, body.arguments, carried, returned))
            if all(new is old for new, old in zip(widened, carried)):
                break
            carried = widened

        def controls(arguments: Sequence[Fact]) -> list[Fact]:
            for test in tests:
                self._region(test.region, arguments)
            return self._of([loop.control] if loop.control else [])

        known = [fact.agreement.arrays for fact in controls(initial)]
        is_entered = loop.times or (tests and known and known[0] is not None and all(known[0]))
        with self._reaching() as tested:
            last, goes_on = returned if is_entered else carried, controls(carried)
        for control in goes_on if reached or tested else ():
            trips = self._trips(body, initial, controls) if control.agreement.count > 1 else None
            self._require_together({**reached, **tested}, op, control, trips or control.agreement)
        return [
            Fact(result, last[i].agreement, [last[i]])
            if body.returned[i] is body.arguments[i]
            else self._derived(result, [last[i], *goes_on])
            for i, result in enumerate(loop.results)
        ]

    def _trips(
        self,
        body: Region,
        carried: Sequence[Fact],
        controls: Callable[[Sequence[Fact]], list[Fact]],
    ) -> Agreement | None:
        """Devices that loop equally often, if that can be counted from constants and their ids."""
        if self._is_counting:
            return None
        outer, self._facts, self._is_counting = self._facts, dict(self._facts), True
        agreements = self.agreements
        trips: dict[Device, int] = {}
        for trip in range(_MOST_COUNTED_OPS // sum(len(op.walk()) for op in body.block)):
            goes_on = controls(carried)[0].agreement
            if goes_on.arrays is None or len(trips) == len(agreements.devices):
                break
            for device in agreements.devices:
                if not goes_on.arrays[agreements.class_on(goes_on, device)]:
                    trips.setdefault(device, trip)
            carried = self._region(body, carried)
        self._facts, self._is_counting = outer, False
        return agreements.by(trips.get) if len(trips) == len(agreements.devices) else None

    def _either(self, value: Value, old: Fact, new: Fact) -> Fact:
        """A fact about `value` that holds whichever of the two it is: `old`, if that does."""
        is_same = old.agreement is new.agreement
        agreement = (
            old.agreement if is_same else self.agreements.joined([old.agreement, new.agreement])
        )
        return (
            old
            if agreement is old.agreement and old.value is value
            else Fact(value, agreement, [new, old])
        )

    def _branches(self, op: Operation, runs: Sequence[Run]) -> Sequence[Fact]:
        selectors = self._of([runs[0].control] if runs[0].control else op.operands)
        if isinstance(op, Conditional) and (arrays := selectors[0].agreement.arrays) is not None:
            taken = {op.branch_for(int(array)) for array in arrays}
            runs = [run for run in runs if run.body in taken]
        returned = zip(*[self._branch(op, run, selectors) for run in runs])
        return [
            Fact(result, facts[0].agreement, facts[:1])
            if len({fact.value for fact in facts}) == 1
            else self._derived(result, [*facts, *selectors])
            for result, facts in zip(op.results, returned)
        ]

    def _branch(self, op: Operation, run: Run, selectors: Sequence[Fact]) -> list[Fact]:
        with self._reaching() as reached:
            returned = self._region(run.region, self._of(run.arguments))
        for selector in selectors if reached else ():
            entering = self.agreements.joined([selector.agreement])
            if isinstance(op, Conditional) and (arrays := selector.agreement.arrays) is not None:
                enters = [np.array(op.branch_for(int(array)) is run.body) for array in arrays]
                entering = self.agreements.known(enters, selector.agreement)
            self._require_together(reached, op, selector, entering)
        return returned

    def _manual(self, op: ManualComputation, operands: Sequence[Fact]) -> Sequence[Fact]:
        self.visited.add(op)
        sizes = self.agreements.mesh.sizes
        axes = tuple(AxisRef(name) for name in sizes if name in op.manual_axes)
        arguments = []
        for value, sharding, fact in zip(op.body.arguments, op.in_shardings, operands):
            agreement = fact.agreement
            if cut := self._distinguishing(sharding, op):
                agreement = self.agreements.joined([agreement, self.agreements.along(cut)])
            arguments.append(Fact(value, agreement, [fact]))
        outer, self._manual_axes = self._manual_axes, (*self._manual_axes, *axes)
        returned = self._region(op.body, arguments)
        self._manual_axes = outer
        return [self._result(op, axes, *pair) for pair in zip(op.results, returned)]

    def _result(self, op: ManualComputation, axes: Axes, result: Value, fact: Fact) -> Fact:
        agreements, agreement = self.agreements, fact.agreement
        cut = self._distinguishing(op.out_shardings[result.index], op)
        replicated = (
            without(axes, cut, agreements.mesh) if isinstance(result.type, TensorType) else ()
        )
        if varying := tuple(axis for axis in replicated if agreements.varies(agreement, (axis,))):
            self.breaches[result] = Breach(op, result, varying, fact)
        return Fact(
            result, agreements.assembled(agreement, axes) if cut or varying else agreement, [fact]
        )

    def _distinguishing(self, sharding: TensorSharding, op: ManualComputation) -> Axes:
        """The manual axes along which devices have different parts of a tensor."""
        axes = (*sharding.splitting_axes, *sharding.unreduced)
        return tuple(
            a for a in axes if a.name in op.manual_axes and a.name in self.agreements.mesh.sizes
        )


def _passed_on(values: Sequence[Value], facts: Sequence[Fact]) -> list[Fact]:
    return [Fact(value, fact.agreement, [fact]) for value, fact in zip(values, facts)]


def _member(packed: Fact, index: int) -> Fact:
    """The member of a tuple, if the op that packed it is in sight; else the tuple as a whole."""
    return packed.sources[index] if isinstance(packed.value.op, Tuple) else packed

"""The cost model: what each op of a module costs one device."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from meshir.dialects import sdy
from meshir.dialects.func import Func
from meshir.dialects.stablehlo.calls import CustomCall
from meshir.dialects.stablehlo.collectives import Collective
from meshir.ir.blocks import Region
from meshir.ir.devices import partition_mesh
from meshir.ir.flow import Run
from meshir.ir.operation import Access, Operation
from meshir.ir.sharding import Mesh, TensorSharding
from meshir.ir.symbols import SymbolTable
from meshir.ir.values import Value
from meshir.passes.analysis import Analysis
from meshir.passes.call_graph import CallGraph
from meshir.passes.kernels import is_kernel
from meshir.passes.planning.host import destination, host_values
from meshir.passes.planning.op_cost import (
    OpCost,
    Shardings,
    is_free,
    local_bytes,
)
from meshir.passes.planning.unknowns import NOTHING_GIVEN, TIME, TIME_AND_TRAFFIC, Given, Unknown
from meshir.passes.planning.work import FREE, Cost, HostCopy, Transfer, packed


class Expense(NamedTuple):
    """`op` runs `times` times, at `cost` each."""

    op: Operation
    cost: Cost
    times: int


class Contents(NamedTuple):
    """How often one run of an op runs each of some regions, and what it costs besides.

    Of branches only the costliest is counted, and the others are `skipped`.
    """

    regions: Sequence[tuple[Region, int]]
    own: Cost = FREE
    skipped: Sequence[Region] = ()


class CostModel(Analysis):
    """Costs per device. A value without a sharding counts as replicated, so propagate first."""

    depends_on = (SymbolTable, CallGraph)

    def __init__(
        self,
        module: Operation,
        symbols: SymbolTable,
        graph: CallGraph,
        given: Given = NOTHING_GIVEN,
    ) -> None:
        self._given = given
        self._used_counts: set[int | None] = set()
        self._used_flops: set[int | str] = set()
        self._symbols, self._graph = symbols, graph
        meshes = [op.mesh for op in symbols.all(sdy.MeshOp) if op.mesh.axes]
        self._meshes = meshes or list(filter(None, [partition_mesh(module)]))
        self._like_ops: dict[Hashable, Cost] = {}
        self._regions: dict[Region, Cost] = {}
        self._kernels: dict[Func, Cost] = {}
        self._callers = {f: op for calls in graph.calls.values() for op, f in calls}
        self._knows_functions = False

    def of(self, op: Operation) -> Cost:
        """The cost of one run of `op`, with all that it runs; for a function, of one call."""
        if isinstance(op, Func):
            return self._of_function(op)
        if (contents := self.contents(op)) is None:
            return self._of_kernel(self._callee(op)) if is_kernel(op) else self._of_leaf(op)
        regions, own, _ = contents
        return Cost.total([own, *(self.of_region(region) * times for region, times in regions)])

    def of_region(self, region: Region) -> Cost:
        if region not in self._regions:
            self._learn_functions()
            self._regions[region] = Cost.total(self.of(op) for b in region.blocks for op in b)
        return self._regions[region]

    def runs(self, function: Func) -> Iterator[Expense]:
        """Every op that a call of `function` spends something on, within loops and callees too.

        The costs add up to `of(function)`. An op comes once for each call that leads to it, and
        a fused kernel comes as a whole.
        """
        self._graph.check_expansion()
        pending = [(op, 1) for block in reversed(function.body.blocks) for op in reversed(block)]
        while pending:
            op, times = pending.pop()
            regions, own, _ = self.contents(op) or Contents((), self.of(op))
            if own.counts or own.unknown:
                yield Expense(op, own, times)
            for region, count in reversed(regions):
                inside = (inner for block in reversed(region.blocks) for inner in reversed(block))
                pending += ((inner, times * count) for inner in inside if count)

    def bytes_of(self, value: Value) -> int | None:
        """What `value` takes on one device; None if that is not known."""
        return local_bytes(value.type, value.sharding, self._symbols)

    def unused_given(self) -> Given:
        """The figures that nothing costed so far has lacked."""
        counts, flops = self._given
        return Given(
            {key: count for key, count in counts.items() if key not in self._used_counts},
            {key: count for key, count in flops.items() if key not in self._used_flops},
        )

    def _learn_functions(self) -> None:
        """Callees first, so that a long chain of calls needs no deep recursion."""
        if not self._knows_functions:
            self._knows_functions = True
            for function in self._graph.bottom_up:
                if function in self._callers:
                    self._of_function(function)

    def _of_function(self, function: Func) -> Cost:
        if function.is_declaration:
            return Cost({}, [Unknown(f"the body of @{function.sym_name}", function)])
        return self.of_region(function.body)

    def _callee(self, op: Operation) -> Func:
        return self._symbols.get(op.callees()[0], Func)

    def contents(self, op: Operation) -> Contents | None:
        """What a loop, branch or call runs; None for other ops, and for fused kernels."""
        if not (op.regions or op.callees()) or is_kernel(op) or not (runs := op.runs()):
            return None
        regions, own = [], []
        trips = self._given_trips(op) if any(run.times is None for run in runs) else 1
        for run in runs:
            callee = self._symbols.get(run.body, Func) if isinstance(run.body, str) else None
            if callee in self._graph.recursive:
                own.append(Cost({}, [Unknown(f"the recursion of @{run.body}", op)]))
            elif callee and callee.is_declaration:
                own.append(self._of_function(callee))
            else:
                region = callee.body if callee else run.region
                assumed = 1 if trips is None else trips
                regions.append((region, assumed if run.times is None else run.times))
                own.append(self._of_entering(op, run, region))
        if trips is None:
            own.append(self._without_trips(op, [region for region, _ in regions]))
        if not runs[0].is_branch:
            return Contents(regions, Cost.total(own))
        taken = max(regions, key=lambda branch: self._weight(branch[0]))
        return Contents([taken], Cost.total(own), [r for r, _ in regions if r is not taken[0]])

    def _given_trips(self, op: Operation) -> int | None:
        for key in (_line_of(op), None):
            if key in self._given.trip_counts:
                self._used_counts.add(key)
                return self._given.trip_counts[key]
        return None

    def _given_flops(self, op: Operation) -> int | None:
        for key in (_line_of(op), op.call_target_name if isinstance(op, CustomCall) else None):
            if key is not None and key in self._given.flops:
                self._used_flops.add(key)
                return self._given.flops[key]
        return None

    def _without_trips(self, loop: Operation, regions: Sequence[Region]) -> Cost:
        inside = Cost.total(map(self.of_region, regions))
        sends = inside.bytes_sent or any("traffic" in part.figures for part in inside.unknown)
        size = sum(self.bytes_of(value) or 0 for value in (*loop.operands, *loop.results))
        figures = TIME_AND_TRAFFIC if sends else TIME
        return Cost({}, [Unknown.about(loop, "the trip count", figures, size, "trip count")])

    def _of_entering(self, op: Operation, run: Run, region: Region) -> Cost:
        if isinstance(op, sdy.ManualComputation):  # its body sees only the free axes
            return self._of_passing(run.arguments, op.in_shardings)
        targets = [argument.sharding for argument in region.arguments] if run.results else ()
        return self._of_passing(run.arguments, targets)

    def _weight(self, branch: Region) -> tuple[int, ...]:
        cost = self.of_region(branch)
        return len(
            cost.unknown
        ), cost.flops + cost.bytes_read + cost.bytes_written + cost.bytes_sent

    def _of_passing(self, values: Sequence[Value], targets: Shardings) -> Cost:
        """The reshards that bring values into the shardings that await them."""
        pairs = zip(values, targets)
        return Cost.total(self._of_reshard(value, target) for value, target in pairs if target)

    def _of_reshard(self, value: Value, target: TensorSharding) -> Cost:
        source = value.sharding
        if source is None or source is target:
            return FREE
        return OpCost(sdy.Reshard(value, target), (source, target), (), self._symbols).total()

    def _of_leaf(self, op: Operation) -> Cost:
        if op.is_terminator:
            owner = op.parent
            targets = owner.output_shardings() if isinstance(owner, Func) else ()
            return self._of_passing(op.operands, targets)
        sends = isinstance(op, Collective) or (isinstance(op, CustomCall) and op.target.collective)
        meshes = self._meshes_of(op) if sends else ()
        shardings = tuple([value.sharding for value in (*op.operands, *op.results)])
        # The signature leaves out the ops in a region, which flops depend on.
        key = op.signature(), shardings, meshes, op.flops() if op.regions else op.is_unused
        if key not in self._like_ops:
            self._like_ops[key] = OpCost(op, shardings, meshes, self._symbols).total()
        cost = self._like_ops[key]
        if (space := destination(op)) and (space == "host") != (op.operands[0] in self._on_host):
            return cost + Cost.of(HostCopy(self._stored(op.operands[0])))
        if cost.is_known or not any(part.op for part in cost.unknown):
            return cost
        flops = self._given_flops(op) if any(part.missing for part in cost.unknown) else None
        return OpCost(op, shardings, meshes, self._symbols, flops).total()  # it names this very op

    @cached_property
    def _on_host(self) -> set[Value]:
        defined = (function for function in self._graph.calls if not function.is_declaration)
        return {value for function in defined for value in host_values(function)}

    def _meshes_of(self, op: Operation) -> tuple[Mesh, ...]:
        """The mesh of the manual computation that `op` runs in, or else all that it might be."""
        place: Operation | None = op
        seen: set[Func] = set()
        while place is not None:
            manual = place.enclosing(sdy.ManualComputation)
            if manual and (mesh := manual.mesh(self._symbols)) and mesh.axes:
                return (mesh,)
            function = place.enclosing(Func)
            if function is None or function in seen:
                break
            seen.add(function)
            place = self._callers.get(function)
        return tuple(self._meshes)

    def _of_kernel(self, function: Func) -> Cost:
        """One launch that does all the arithmetic, but touches memory only at its boundary."""
        if function not in self._kernels:
            if function.is_declaration or function in self._graph.recursive:
                return Cost({}, [Unknown(f"the body of @{function.sym_name}")])
            inside = self._of_function(function)
            if not inside.kernels:
                return inside
            busiest = max(inside.kernels, key=lambda kernel: kernel.flops)
            read = sum(map(self._read_in_kernel, function.arguments))
            written = sum(map(self._written_in_kernel, function.body.returned))
            kernel = busiest._replace(flops=inside.flops, bytes_read=read, bytes_written=written)
            self._kernels[function] = Cost.of(kernel) + inside.only(Transfer, HostCopy)
        return self._kernels[function]

    def _stored(self, value: Value) -> int:
        return packed(value.type, self.bytes_of(value) or 0)

    def _read_in_kernel(self, value: Value) -> int:
        whole, total = self._stored(value), 0
        for user, index in value.uses:
            if index == 0 and user.access is Access.WINDOW:
                total += self._stored(user.result)
            elif is_free(user) and len(user.results) == 1:
                total += self._read_in_kernel(user.result)
            elif index != 0 or user.access is not Access.UPDATE:
                return whole
        return min(whole, total)

    def _written_in_kernel(self, value: Value) -> int:
        op = value.op
        if op and op.access is Access.UPDATE and op.operands[0].op is None:
            value = op.operands[1]
        return self._stored(value)


def _line_of(op: Operation) -> int | None:
    position = op.location.position()
    return position.line if position else None

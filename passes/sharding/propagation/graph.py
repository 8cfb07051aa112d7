"""A module as the engine sees it: a node per op, and the shardings in a table beside the IR."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

from meshir.dialects.func import Call, Func
from meshir.dialects.sdy import Computation, DataFlowEdgeOp, FuncDataFlowEdge, ManualComputation
from meshir.ir.operation import Operation
from meshir.ir.sharding import TensorSharding, sharded_rank
from meshir.ir.values import Use, Value
from meshir.passes.sharding.data_flow import DataFlow, can_hold_sharding, definer
from meshir.passes.sharding.editing import set_shardings
from meshir.passes.sharding.listener import FunctionResult
from meshir.passes.sharding.propagation.manual_steps import ManualArgumentStep, ManualResultStep
from meshir.passes.sharding.propagation.plans import Plan, Planner, Steps

STALE = object()


class Junction:
    """An op with the tensors that its step looks at.

    `settled` is the step that is known to change nothing as things stand, or STALE. `visited` is
    the number of the sweep in which the node was last taken off the worklist.
    """

    __slots__ = ("op", "tensors", "plan", "steps", "settled", "visited")

    def __init__(self, op: Operation, tensors: Sequence[Value], plan: Plan) -> None:
        self.op = op
        self.tensors = tensors
        self.plan = plan
        self.steps = plan.steps
        self.settled = STALE
        self.visited = 0


class Graph:
    """Values that share a sharding, the targets of an edge, are all represented by its holder."""

    def __init__(self, ops: Sequence[Operation], entries: Sequence[Func], planner: Planner) -> None:
        self.nodes: dict[Operation, Junction] = {}  # in program order
        self.ties: list[Junction] = []  # one per result of the entry function
        self.shardings: dict[Value, TensorSharding] = {}
        self.holders: dict[Value, Value] = {}  # of the targets that do not own their edge
        self.unshardable: set[Value] = set()
        self.unwatched: list[Junction] = []  # `watchers` leaves these out for some of their tensors
        self._planner = planner
        self._flow = DataFlow()
        self._outputs: dict[Func, list[FunctionResult]] = {}
        self._edges_fed: dict[Use, list[Junction]] = {}
        self._other_targets: dict[Value, Sequence[Value]] = {}
        self._function_edges: list[Junction] = []
        self._add_nodes(ops)
        self._connect_function_edges()
        for entry in entries:
            self._add_ties(entry)
        self._stored = dict(self.shardings)

    def watchers(self, value: Value) -> list[Junction]:
        """The nodes to visit again once `value` has changed, in the order of their pushing."""
        found: list[Junction] = []
        nodes, edges_fed = self.nodes, self._edges_fed
        for target in (*self._other_targets.get(value, ()), value):
            if target is value and value.op is not None:
                found.append(nodes[value.op])
            for use in reversed(target.uses):
                if use in edges_fed:
                    found += edges_fed[use]
                else:
                    found.append(nodes[use[0]])
        return found

    def values(self) -> Iterator[Value]:
        """All values in program order, and then the results of all functions."""
        for op in self.nodes:
            yield from op.results
            for region in op.regions:
                for block in region.blocks:
                    yield from block.arguments
        for outputs in self._outputs.values():
            yield from outputs

    def write_back(self) -> None:
        """Store the shardings that have changed in the IR."""
        stored = self._stored
        changed = {v: new for v, new in self.shardings.items() if new is not stored.get(v)}
        for function, outputs in self._outputs.items():
            if [output for output in outputs if changed.pop(output, None)]:
                function.set_output_shardings([self.shardings.get(output) for output in outputs])
        set_shardings(changed)

    def _add_nodes(self, ops: Sequence[Operation]) -> None:
        nodes, holders, plan_of = self.nodes, self.holders, self._planner.plan
        for op in ops:
            plan = plan_of(op)
            node = nodes[op] = Junction(op, (*op.operands, *op.results), plan)
            for index, sharding in plan.annotations:
                self.shardings[op.results[index]] = sharding
            if holders and not holders.keys().isdisjoint(op.operands):
                self._set_tensors(node, node.tensors)
            if not plan.is_plain:
                self._add_structure(node)

    def _set_tensors(self, node: Junction, values: Sequence[Value]) -> None:
        node.tensors = [self.holders.get(value, value) for value in values]
        if not self.holders.keys().isdisjoint(values):
            self.unwatched.append(node)

    def _add_structure(self, node: Junction) -> None:
        op = node.op
        if isinstance(op, DataFlowEdgeOp):
            self._connect_edge(node, op)
        elif isinstance(op, FuncDataFlowEdge):
            self._function_edges.append(node)
        elif isinstance(op, Func):
            self._add_outputs(op)
        for block in (block for region in op.regions for block in region.blocks):
            for argument in block.arguments:
                if not can_hold_sharding(argument):
                    self.unshardable.add(argument)
                elif (edge := self._flow.edge_to(argument)) and edge.targets[0] is not argument:
                    self.holders[argument] = self._flow.holder(argument)
                elif sharding := argument.sharding:
                    self.shardings[argument] = sharding

    def _add_outputs(self, function: Func) -> None:
        outputs = self._outputs[function] = FunctionResult.all_of(function)
        for output, sharding in zip(outputs, function.output_shardings()):
            if sharding is not None:
                self.shardings[output] = sharding

    def _connect_edge(self, node: Junction, op: DataFlowEdgeOp) -> None:
        owner, parent = op.input, definer(op.input)
        edge = self._flow.edge_to(owner)
        if edge is None:
            return
        self.shardings.pop(owner, None)  # the edge op has taken over
        # As in Shardy, a changed operand does not bring the edge of its argument back.
        is_watched = not (isinstance(parent, Computation) and owner.op is None)
        self._connect(node, edge.sources, is_watched)
        if len(edge.targets) > 1:
            self._other_targets[op.result] = edge.targets[1:]
        if isinstance(parent, ManualComputation):
            node.steps = _across_boundary(node.steps, parent, owner)

    def _connect(self, node: Junction, sources: Sequence[Use], is_watched: bool = True) -> None:
        result = node.op.results[0]
        self._set_tensors(node, [*(user.operands[index] for user, index in sources), result])
        node.steps = self._planner.identity_steps(result.shape, len(sources))
        if is_watched:
            for use in sources:
                self._edges_fed.setdefault(use, []).append(node)
        else:
            self.unwatched.append(node)

    def _connect_function_edges(self) -> None:
        """An argument draws on the operands of all calls, a call's result on what is returned."""
        if not self._function_edges:
            return
        ends = {function.sym_name: function.sole_exit() for function in self._outputs}
        calls: dict[str, list[Call]] = defaultdict(list)
        callers = {op.enclosing(Func) for op in self.nodes if type(op) is Call}
        for function in filter(callers.__contains__, self._outputs):
            for call in _calls_outermost_first(function):
                calls[call.callee].append(call)
        for node in self._function_edges:
            owner = node.op.operands[0]
            parent = definer(owner)
            if isinstance(parent, Func):
                self._connect(node, [(call, owner.index) for call in calls[parent.sym_name]])
            elif isinstance(parent, Call) and (end := ends[parent.callee]):
                self._connect(node, [(end, owner.index)])

    def _add_ties(self, entry: Func) -> None:
        for end in entry.exits():
            for value, output in zip(end.operands, self._outputs[entry]):
                if sharded_rank(value.type) and value.tensor_type.is_static:
                    tie = Junction(end, (value, output), self.nodes[end].plan)
                    tie.steps = self._planner.identity_steps(value.shape)
                    self.ties.append(tie)


def _calls_outermost_first(function: Func) -> Iterator[Call]:
    """The order in which MLIR lists the users of a symbol. It breaks ties between call sites."""
    pending = [function.body]
    while pending:
        for block in pending.pop().blocks:
            for op in block:
                pending += op.regions
                if isinstance(op, Call):
                    yield op


def _across_boundary(steps: Steps, op: ManualComputation, owner: Value) -> Steps:
    is_result = owner.op is not None
    boundary = (op.out_shardings if is_result else op.in_shardings)[owner.index]
    cls = ManualResultStep if is_result else ManualArgumentStep
    made = {id(step): cls(step, op.manual_axes, boundary) for step in steps if step is not None}
    return tuple(made.get(id(step)) for step in steps)

"""Rewriting a module's foreign annotations and custom calls as sdy's attributes and ops."""

from __future__ import annotations

import re
from collections.abc import Iterable

from meshir.dialects import sdy
from meshir.dialects.builtin import Module
from meshir.dialects.func import Call, Func, Return, entry_function
from meshir.dialects.mhlo import MhloOp
from meshir.dialects.sdy.attributes import ManualAxes
from meshir.dialects.sdy.constraints import DIRECTION
from meshir.dialects.stablehlo import CustomCall, GetTupleElement, Reshape, Tuple
from meshir.dialects.stablehlo.collectives import Collective, PartitionId
from meshir.ir.attributes import IntegerAttr, StringAttr
from meshir.ir.builder import Builder
from meshir.ir.diagnostics import Error
from meshir.ir.operation import Operation
from meshir.ir.rewriter import Replacement, Rewriter, replacement_values
from meshir.ir.sharding import SHARDING, SHARDING_RULE, ShardingPerValue, TensorSharding
from meshir.ir.sharding_rule import ShardingRule
from meshir.ir.symbols import SymbolTable, symbols_named_by
from meshir.ir.types import TupleType
from meshir.ir.values import Value
from meshir.ir.verifier import verify
from meshir.passes.call_graph import CallGraph
from meshir.passes.inlining import inline_call
from meshir.passes.sharding.editing import set_shardings
from meshir.passes.sharding.foreign.annotations import Annotations, Result, remove_annotations
from meshir.passes.sharding.foreign.entry import DUMPED, SPMD_ARGUMENTS, SPMD_RESULTS
from meshir.passes.sharding.foreign.hlo_sharding import AttributeT, Tiling
from meshir.passes.sharding.foreign.placements import Placement, Placements
from meshir.passes.sharding.foreign.regions import Boundary, RegionFinder

_ENTRIES = ("SPMDFullToShardShape", "xla.sdy.GlobalToLocalShape")
_EXITS = ("SPMDShardToFullShape", "xla.sdy.LocalToGlobalShape")


def convert(module: Module) -> None:
    for op in module.walk():
        if isinstance(op, MhloOp):
            _replace(op, op.standard_form())
        elif _target(op).startswith(DUMPED) and isinstance(op, CustomCall):
            _unpack_results(op)
    annotations = Annotations(module)
    if not _is_per_device(module, annotations):
        _Conversion(module, annotations).run()
    remove_annotations(module)
    verify(module)


def _target(op: Operation | None) -> str:
    return op.call_target_name if isinstance(op, CustomCall) else ""


def _replace(op: Operation, replacement: Replacement) -> None:
    """Even a numbered name is kept, as users ask about values by the names in their file."""
    for old, new in zip(op.results, replacement_values(replacement)):
        new.name = new.name or old.name
    Rewriter().replace(op, replacement)


def _unpack_results(op: CustomCall) -> None:
    """HLO has one result per op, so several come as a tuple."""
    if len(op.results) != 1 or not isinstance(packed := op.result.type, TupleType):
        return
    emit = Builder.before(op)
    unpacked = emit.insert(op.create(op.operands, packed.members, op.attributes))
    for user in op.result.users:
        if isinstance(user, GetTupleElement):
            _replace(user, unpacked.results[user.index])
    if not op.is_unused:
        op.result.replace_uses(emit(Tuple(unpacked.results)))
    op.erase()


def _is_per_device(module: Module, annotations: Annotations) -> bool:
    """Manual from its arguments on; or made by XLA's partitioner, which notes the old signature."""
    entry, found = entry_function(module), annotations.found
    given = [found.get(value) for value in entry.arguments] if entry and entry.body.blocks else []
    if given and all(one and one.sharding.layout == Tiling(("manual",)) for one in given):
        return not any(_target(op) in _EXITS for op in module.walk())
    if SPMD_ARGUMENTS not in module.attributes and SPMD_RESULTS not in module.attributes:
        return False
    ops = module.walk()
    return any(isinstance(op, Collective | PartitionId) for op in ops) and not any(
        _target(op) in _EXITS or isinstance(op, sdy.ManualComputation) for op in ops
    )


class _Conversion:
    def __init__(self, module: Module, annotations: Annotations) -> None:
        self.module = module
        self.symbols = SymbolTable(module)
        self.annotations = annotations
        self.placements = Placements(module, self.symbols, self.annotations).of

    def run(self) -> None:
        ops = self.module.walk()
        boundaries = {op: self._boundary(op) for op in ops if _target(op) in _ENTRIES + _EXITS}
        for result in (result for op in boundaries for result in op.results):
            self.placements.pop(result, None)
        self._add_groups(ops)
        for op in ops:
            if rule := self.annotations.dumped(op, "sharding_rule", ShardingRule):
                op.set_attribute(SHARDING_RULE, rule)
            if isinstance(op, CustomCall) and op not in boundaries:
                self._convert_call(op)
        self._store_shardings()
        if boundaries:
            self._outline(boundaries)

    def _required(self, op: Operation, key: str, cls: type[AttributeT]) -> AttributeT:
        if (found := self.annotations.dumped(op, key, cls)) is None:
            raise op.error(f"@{_target(op)} needs the frontend attribute {DUMPED}{key}")
        return found

    def _add_groups(self, ops: Iterable[Operation]) -> None:
        """`shard_as` and `shard_like`. A group is numbered apart from those that sdy has."""
        first = max((op.group_id + 1 for op in ops if isinstance(op, sdy.ShardingGroup)), default=0)
        numbers: dict[str, int] = {}
        for holder, (sharding, _, _) in self.annotations.found.items():
            if sharding.group and not isinstance(holder, Operation):
                value = holder[0].body.returned[holder[1]] if isinstance(holder, Result) else holder
                number = numbers.setdefault(sharding.group, first + len(numbers))
                Builder.after_definition(value).insert(sdy.ShardingGroup(value, number))

    def _convert_call(self, op: CustomCall) -> None:
        target = op.call_target_name
        if target == "xla.sdy.ShardingGroup":
            number = self._required(op, "sharding_group_id", IntegerAttr).value
            Rewriter().replace(op, sdy.ShardingGroup(_sole_operand(op, results=0), number))
        elif target == "xla.sdy.PropagationBarrier":
            stored = self._required(op, "allowed_direction", IntegerAttr)
            if not DIRECTION.accepts(stored):
                raise op.error(f"{DUMPED}allowed_direction must be {DIRECTION.description}")
            barrier = sdy.PropagationBarrier(_sole_operand(op), DIRECTION.unwrap(stored))
            if placement := self.placements.pop(op.result, None):
                self.placements[barrier.result] = placement
            _replace(op, barrier)
        elif target == "xla.sdy.FuncResultSharding":
            self._shard_function_results(op)
        elif target == "Sharding" and SHARDING not in op.attributes:
            self._constrain(op)
        elif target.startswith(DUMPED):
            raise op.error(f"@{target} is not known; the file may come from a newer XLA")

    def _constrain(self, op: CustomCall) -> None:
        value, placement = _sole_operand(op), self.placements.pop(op.result, None)
        if placement:
            placement = placement._replace(sharding=_opened(placement.sharding, op))
            if placement.is_informative:
                value = sdy.ShardingConstraint(value, placement.sharding).result
        _replace(op, value)

    def _shard_function_results(self, op: CustomCall) -> None:
        value, function = _sole_operand(op), op.parent
        for user in op.result.users:
            if isinstance(user, Reshape) and user.is_unused:  # XLA's copy of the result
                user.erase()
        returns = [index for user, index in op.result.uses if isinstance(user, Return)]
        if not returns or not isinstance(function, Func):
            self._constrain(op)
            return
        if placement := self.placements.pop(op.result, None):
            self.placements.update({Result(function, index): placement for index in returns})
        Rewriter().replace(op, value)

    def _store_shardings(self) -> None:
        values: dict[Value, TensorSharding] = {}
        outputs: dict[Func, list[TensorSharding | None]] = {}
        for holder, placement in self.placements.items():
            if not placement.is_informative:
                continue
            if isinstance(holder, Result):
                if holder.function not in outputs:
                    outputs[holder.function] = holder.function.output_shardings()
                outputs[holder.function][holder.position] = placement.sharding
            elif isinstance(holder, Operation):
                holder.set_attribute(SHARDING, ShardingPerValue((placement.sharding,)))
            elif holder.block and (holder.op or isinstance(holder.block.parent_op, Func)):
                values[holder] = placement.sharding
        set_shardings(values)
        for function, shardings in outputs.items():
            function.set_output_shardings(shardings)

    def _boundary(self, op: Operation) -> Boundary:
        is_entry = _target(op) in _ENTRIES
        if len(op.operands) != len(op.results) or not op.results:
            raise op.error(f"@{_target(op)} must have a result for each operand")
        own = [self.placements.get(result) for result in op.results]
        # Older dumps have these attributes on the call of the body.
        neighbours = op.results[0].users if is_entry else [op.operands[0].op]
        key = "in_shardings" if is_entry else "out_shardings"
        for holder in (op, *(found for found in neighbours if isinstance(found, Call))):
            if dumped := self.annotations.dumped(holder, key, ShardingPerValue):
                if len(dumped.shardings) != len(op.results):
                    raise op.error(f"{DUMPED}{key} must have a sharding for each operand")
                axes = self._required(holder, "manual_axes", ManualAxes)
                return Boundary(is_entry, dumped.shardings, frozenset(axes.names), frozenset())

        given = [self.placements.get(value) for value in op.operands]
        inner, outer = (own, given) if is_entry else (given, own)
        wholes = op.operands if is_entry else op.results
        shardings = []
        for index, (value, placement) in enumerate(zip(wholes, outer)):
            if placement is None and value.sharding:
                placement = outer[index] = Placement(value.sharding)
            if placement is None:
                error = op.error(f"@{_target(op)} needs the sharding of the whole {value.type}")
                raise error.note(value.location, "give it an mhlo.sharding here")
            shardings.append(_opened(placement.sharding, value.op))
            if is_entry and _target(value.op) == "Sharding" and len(value.uses) == 1:
                self.placements.pop(value, None)  # it is the in sharding, and no constraint besides
        enclosing = outer[0].manual if outer[0] else frozenset()
        manual = inner[0].manual if inner[0] and not inner[0].is_all_manual else None
        return Boundary(is_entry, shardings, manual, enclosing)

    def _outline(self, boundaries: dict[Operation, Boundary]) -> None:
        """Callees come first, so that a body is done before it is put in place of its call."""
        graph, finder = CallGraph(self.module, self.symbols), RegionFinder(boundaries, self.symbols)
        graph.check_expansion()
        blocks, inlined = {op.block for op in boundaries}, set()
        for function in graph.bottom_up:
            for block in reversed([found for found in function.walk_blocks() if found in blocks]):
                for computation in finder.outline(block):
                    work = [op for op in computation.body.block if not isinstance(op, sdy.SdyOp)]
                    if len(work) == 1 and isinstance(call := work[0], Call):
                        callee = self.symbols.get(call.callee, Func)
                        if len(callee.body.blocks) == 1 and callee not in graph.recursive:
                            for copy, model in zip(inline_call(call, callee), callee.body.walk()):
                                copy.location = model.location
                            inlined.add(callee)
        needed = symbols_named_by(self.module.walk())
        for callee in inlined:
            if not callee.is_public and callee.sym_name not in needed:
                self.symbols.erase(callee)


def _sole_operand(op: CustomCall, results: int = 1) -> Value:
    if len(op.operands) != 1 or op.result_types != op.operand_types[:results]:
        gives = "a result of the same type" if results else "no result"
        raise op.error(f"@{op.call_target_name} must have one operand and {gives}")
    return op.operands[0]


def _opened(sharding: TensorSharding, op: Operation | None) -> TensorSharding:
    """`sharding`, open in the dimensions that a custom call lists as unspecified."""
    config = op.backend_config if isinstance(op, CustomCall) else None
    listed = isinstance(config, StringAttr) and re.search(
        r"unspecified_dims=\[(.*)\]", config.value
    )
    if not listed or op is None:
        return sharding
    numbers = set(listed[1].replace(",", " ").split())
    if not numbers <= set(map(str, range(len(sharding.dims)))):
        raise Error.at(op.location, f"{listed[0]} names a dimension that the tensor does not have")
    dims = [
        d.replace(is_closed=False) if str(i) in numbers else d for i, d in enumerate(sharding.dims)
    ]
    return sharding.replace(dims=tuple(dims))

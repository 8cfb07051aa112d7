"""Changes to a program's annotations. They name the user's ops, and are made in copies."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from operator import or_

from meshir.dialects.builtin import Module
from meshir.dialects.func import Func
from meshir.dialects.sdy import ShardingConstraint
from meshir.ir.attributes import TRUE, IntegerAttr
from meshir.ir.blocks import Block
from meshir.ir.builder import Builder
from meshir.ir.operation import Operation
from meshir.ir.sharding import TensorSharding
from meshir.ir.symbols import SymbolTable
from meshir.ir.types import I32
from meshir.ir.values import Value
from meshir.passes.optimize.signatures import ALIASED_RESULT
from meshir.passes.planning.memory.reuse import DONOR, aliased_arguments


@dataclass(frozen=True)
class Argument:
    """Of the entry function."""

    index: int


@dataclass(frozen=True)
class Result:
    """Of the entry function."""

    index: int


@dataclass(frozen=True)
class Constraint:
    """An `sdy.sharding_constraint` or `sdy.reshard` that the program has."""

    op: Operation


@dataclass(frozen=True)
class After:
    """A new constraint on a result of `op`, for all its uses."""

    op: Operation
    index: int = 0


@dataclass(frozen=True)
class Before:
    """A new constraint on an operand of `op`. Uses in one block that ask for the same share it."""

    op: Operation
    index: int


Slot = Argument | Result | Constraint | After | Before  # a place for a sharding
Copies = Callable[[Operation], Sequence[Operation]]


@dataclass(frozen=True)
class Edit:
    """New shardings, where None removes one, and the results that arguments are donated to."""

    shardings: Mapping[Slot, TensorSharding | None] = field(default_factory=dict)
    donations: Mapping[int, int] = field(default_factory=dict)

    def __or__(self, later: Edit) -> Edit:
        return Edit({**self.shardings, **later.shardings}, {**self.donations, **later.donations})

    def __hash__(self) -> int:
        return hash((frozenset(self.shardings.items()), frozenset(self.donations.items())))

    def applied(self, module: Module, entry: str, copies: Copies = lambda op: (op,)) -> Module:
        return edited(module, {entry: self}, copies)

    def _edit_constraints(self, copies: Copies) -> None:
        uses: dict[tuple[Operation, int], TensorSharding] = {}
        for slot, sharding in self.shardings.items():
            match slot:
                case Constraint(op):
                    for copy in copies(op):
                        _change_constraint(copy, sharding)
                case After(op, index) if sharding:
                    for copy in copies(op):
                        _constrain_result(copy, index, sharding)
                case Before(op, index) if sharding:
                    uses.update(((copy, index), sharding) for copy in copies(op))
        _constrain_uses(uses)

    def _edit_signature(self, entry: Func) -> None:
        inputs, outputs = entry.input_shardings(), entry.output_shardings()
        for slot, sharding in self.shardings.items():
            if isinstance(slot, Argument | Result):
                (inputs if isinstance(slot, Argument) else outputs)[slot.index] = sharding
        attributes = list(entry.argument_attributes())
        for argument, result in self.donations.items():
            # As in JAX, XLA is left to find the result if it chooses the shardings.
            is_settled = inputs[argument] and inputs[argument] is outputs[result]
            mark = (ALIASED_RESULT, IntegerAttr(result, I32)) if is_settled else (DONOR, TRUE)
            attributes[argument] = attributes[argument].with_entry(*mark)
        entry.set_argument_attributes(attributes)
        for result, argument in aliased_arguments(entry).items():
            if Argument(argument) in self.shardings:
                outputs[result] = inputs[argument]
            elif Result(result) in self.shardings:
                inputs[argument] = outputs[result]
        entry.set_argument_shardings(inputs)
        entry.set_output_shardings(outputs)


def edited(module: Module, edits: Mapping[str, Edit], copies: Copies = lambda op: (op,)) -> Module:
    """A clone of the user's module, or of one with `copies` of its ops, with an edit per entry."""
    clone = module.clone()
    twins, symbols = dict(zip(module.walk(), clone.walk())), SymbolTable(clone)
    for entry, edit in edits.items():
        edit._edit_signature(symbols.get(entry, Func))
    joint = reduce(or_, edits.values(), Edit())
    joint._edit_constraints(lambda op: [twins[copy] for copy in copies(op)])
    return clone


def _change_constraint(op: Operation, sharding: TensorSharding | None) -> None:
    if sharding:
        op.update(sharding=sharding)
    else:
        op.result.replace_uses(op.operands[0])
        op.erase()


def _constrain_result(op: Operation, index: int, sharding: TensorSharding) -> None:
    value = op.results[index]
    constraint = _insert(Builder.after_definition(value), value, sharding, op)
    value.replace_uses(constraint.result, lambda user: user is not constraint)


def _constrain_uses(uses: Mapping[tuple[Operation, int], TensorSharding]) -> None:
    made: dict[tuple[Value, TensorSharding, Block | None], Operation] = {}
    for (op, index), sharding in uses.items():
        value = op.operands[index]
        if (key := (value, sharding, op.block)) not in made:
            made[key] = _insert(Builder.before(op), value, sharding, op)
        elif op.is_before(made[key]):
            made[key].move_before(op)
        op.set_operand(index, made[key].result)


def _insert(emit: Builder, value: Value, sharding: TensorSharding, cause: Operation) -> Operation:
    constraint = ShardingConstraint(value, sharding)
    constraint.location = cause.location
    return emit.block.insert(constraint, emit.anchor)

"""Removing arguments and results from functions, calls, loops and branches."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable
from typing import TypeVar

from meshir.dialects.func import Call, Func
from meshir.dialects.stablehlo.control_flow import While
from meshir.ir.attributes import IntegerAttr
from meshir.ir.operation import Operation
from meshir.ir.sharding import SHARDING_RULE

T = TypeVar("T")
ALIASED_RESULT = "tf.aliasing_output"  # on an argument: the result that takes over its buffer


def without(items: Iterable[T], indices: Collection[int]) -> list[T]:
    return [item for index, item in enumerate(items) if index not in indices]


def drop_operands(op: Operation, indices: Collection[int]) -> None:
    op.set_operands(without(op.operands, indices))


def drop_results(op: Operation, indices: Collection[int]) -> None:
    """The remaining results keep their uses and their shardings."""
    shardings = without((result.sharding for result in op.results), indices)
    op.results = without(op.results, indices)
    for index, result in enumerate(op.results):
        result.index = index
        result.name = None if "#" in (result.name or "") else result.name
    op.set_result_shardings(shardings)
    op.set_attribute(SHARDING_RULE, None)


def drop_carried_values(loop: While, indices: Collection[int]) -> None:
    drop_operands(loop, indices)
    drop_operands(loop.body.block.terminator, indices)
    drop_results(loop, indices)
    for region in loop.regions:
        region.block.erase_arguments(indices)


def drop_branch_results(op: Operation, indices: Collection[int]) -> None:
    drop_results(op, indices)
    for branch in op.regions:
        drop_operands(branch.block.terminator, indices)


def shrink_function(function: Func, arguments: Collection[int], results: Collection[int]) -> None:
    argument_attributes = without(function.argument_attributes(), arguments)
    result_attributes = without(function.result_attributes(), results)
    function.body.block.erase_arguments(arguments)
    drop_operands(function.body.block.terminator, results)
    function.update_type()
    function.set_argument_attributes(argument_attributes)
    function.set_result_attributes(result_attributes)


def drop_aliases(function: Func, is_stale: Callable[[int, int], bool] | None = None) -> None:
    """Untie each argument from its result if their types differ, or `is_stale` says so of them."""
    attributes, results = list(function.argument_attributes()), function.function_type.results
    for index, argument in enumerate(function.arguments):
        if isinstance(alias := attributes[index].get(ALIASED_RESULT), IntegerAttr):
            fits = 0 <= alias.value < len(results) and results[alias.value] is argument.type
            if not fits or (is_stale and is_stale(index, alias.value)):
                attributes[index] = attributes[index].without((ALIASED_RESULT,))
    function.set_argument_attributes(attributes)


def shrink_call(call: Call, arguments: Collection[int], results: Collection[int]) -> None:
    drop_operands(call, arguments)
    drop_results(call, results)
    call.update(
        arg_attrs=tuple(without(call.arg_attrs or (), arguments)) or None,
        res_attrs=tuple(without(call.res_attrs or (), results)) or None,
    )

"""Checks of one op against its declared fields and its inferred types."""

from __future__ import annotations

from collections.abc import Sequence

from meshir.ir.attributes import Attribute
from meshir.ir.diagnostics import Error, did_you_mean
from meshir.ir.fields import REQUIRED, PositionalField
from meshir.ir.operation import Operation
from meshir.ir.spelling import comma_separated, counted
from meshir.ir.values import Value


def check_fields(op: Operation, with_results: bool = True) -> None:
    """After this, every field of the op can be read."""
    layout = op.layout
    results = layout.results if with_results else ()
    if len(op.operands) != len(layout.operands):
        _check_count(op, "operand", layout.operands, len(op.operands))
    if len(op.regions) != len(layout.regions):
        _check_count(op, "region", layout.regions, len(op.regions))
    if results and len(op.results) != len(results):
        _check_count(op, "result", results, len(op.results))
    if layout.attributes:
        check_attributes(op)
    _check_types(op, "operand", layout.operands, op.operands)
    if results:
        _check_types(op, "result", results, op.results)


def check_attributes(op: Operation) -> None:
    layout = op.layout
    for key, field in layout.attributes.items():
        found = op.attributes.entries.get(key)
        if found is None and field.default is REQUIRED:
            strangers = [name for name in op.attributes.entries if name not in layout.attributes]
            hint = did_you_mean(key, strangers, lambda name: f"that where it says '{name}'")
            raise op.error(f"requires the attribute '{key}', {field.kind.description}{hint}")
        if found is not None and not field.kind.accepts(found):
            raise op.error(wrong_kind(type(op), key, found))


def check_regions(op: Operation) -> None:
    for index, region in enumerate(op.regions):
        if op.single_block and len(region.blocks) != 1:
            blocks = counted(len(region.blocks), "block")
            raise op.error(f"region {index} must have exactly one block, but has {blocks}")
        if op.is_symbol_table or (not op.is_registered and len(region.blocks) == 1):
            continue
        for block in region.blocks:
            if block.last is None:
                raise op.error(f"region {index} has an empty block; end it with a return")
            if block.last.is_registered and not block.last.is_terminator:
                early = next((found for found in block if found.is_terminator), None)
                if early is not None:
                    raise early.error("must be the last op in its block")
                raise block.last.error("is the last op in its block; add a return after it")


def wrong_kind(cls: type[Operation], key: str, value: Attribute) -> str:
    """What is wrong with `value` as an attribute of such an op, or ""."""
    field = cls.layout.attributes.get(key)
    if field is None or field.kind.accepts(value):
        return ""
    return f"attribute '{key}' must be {field.kind.description}, but is {value}"


def check_inferred_types(op: Operation) -> None:
    inferred = op.inferred_types()
    if inferred is None:
        return
    if len(inferred) != len(op.results):
        types = f" ({comma_separated(inferred)})" if inferred else ""
        raise op.error(f"has {counted(len(inferred), 'result')}{types}, not {len(op.results)}")
    for expected, result in zip(inferred, op.results):
        if expected is not result.type and not op.accepts_result(expected, result.type):
            which = f"result {result.index}" if len(inferred) > 1 else "result"
            raise op.error(f"{which} must have type {expected}, but is written as {result.type}")


def _check_count(op: Operation, noun: str, fields: Sequence[PositionalField], count: int) -> None:
    runs = [field.name for field in fields if field.variadic]
    singles = len(fields) - len(runs)
    if count < singles or (count > singles and not runs):
        expected = f"{'at least ' * bool(runs)}{counted(singles, noun)}"
        raise op.error(f"takes {expected}, but has {count}")
    if runs and (count - singles) % len(runs):
        raise op.error(f"needs equally many {' and '.join(runs)}, but has {counted(count, noun)}")


def _check_types(
    op: Operation, noun: str, fields: Sequence[PositionalField], values: Sequence[Value]
) -> None:
    is_one_each = len(fields) == len(values)
    for place, field in enumerate(fields):
        for index in (place,) if is_one_each else field.select(op, range(len(values))):
            if not field.constraint.accepts(values[index].type):
                raise _wrong_type(op, f"{noun} {index}", field, values[index])


def _wrong_type(op: Operation, which: str, field: PositionalField, value: Value) -> Error:
    return op.error(f"{which} must be {field.constraint.description}, but is {value.type}")

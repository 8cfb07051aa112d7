"""What the rules of sdy.lark build."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from meshir.dialects.sdy.attributes import (
    AxesPerDim,
    AxisFlow,
    AxisList,
    AxisMove,
    AxisMoves,
    Fragment,
    ManualAxes,
    PropagationEdges,
    PropagationStep,
    ValueRef,
)
from meshir.dialects.sdy.base import MESH, REDUCTION, SDY, TENSOR_SHARDING
from meshir.dialects.sdy.mesh import mesh_problem
from meshir.ir.attributes import Attribute, SymbolRef
from meshir.ir.diagnostics import Error, did_you_mean
from meshir.ir.kinds import Kind
from meshir.ir.sharding import Axes, AxisRef, DimSharding, Mesh, ShardingPerValue, TensorSharding
from meshir.ir.sharding_rule import FACTOR_MARKS, ShardingRule, TensorMapping, factor_name
from meshir.ir.spelling import quoted

_FACTOR = r"z_[1-9][0-9]{0,18}(?![0-9])|[i-z]"

SDY.add_attribute("mesh", "mesh")
SDY.add_attribute("sharding", "sharding")
SDY.add_attribute("sharding_per_value", "sharding_per_value")
SDY.add_attribute("op_sharding_rule", "sharding_rule")
SDY.add_attribute("propagation_edges", "propagation_edges")
SDY.add_attribute("manual_axes", "axis_names", lambda names: ManualAxes(tuple(names)))
SDY.add_attribute("axis_ref_list", "axis_list", AxisList)
SDY.add_attribute("list_of_axis_ref_lists", "axis_lists", lambda dims: AxesPerDim(tuple(dims)))
SDY.add_attribute("all_to_all_param_list", "axis_moves", lambda moves: AxisMoves(tuple(moves)))
SDY.add_attribute(
    "mesh_axis", "mesh_axis", lambda axis: Fragment("mesh_axis", f"{quoted(axis[0])}={axis[1]}")
)


def _add_fragment(mnemonic: str, rule: str) -> None:
    SDY.add_attribute(mnemonic, rule, lambda part: Fragment(mnemonic, str(part)))


_add_fragment("axis_ref", "axis_ref")
_add_fragment("dimension_sharding", "dim_sharding")
_add_fragment("all_to_all_param", "axis_move")
_add_fragment("axis_to_propagation_details", "axis_flow")
_add_fragment("propagation_one_step", "propagation_step")


def _refuse(problem: str) -> Error:
    return Error.at(None, problem)


def _int64(value: int) -> int:
    if not -(1 << 63) <= value < 1 << 63:
        raise _refuse("a size or index in an sdy attribute must fit in 64 bits")
    return value


@SDY.action
def mesh_axis(name: str, size: int) -> tuple[str, int]:
    return name, _int64(size)


@SDY.action
def mesh(axes: list[tuple[str, int]], ids: list[int] | None) -> Mesh:
    written = Mesh(tuple(axes), tuple(map(_int64, ids or ())))
    if problem := mesh_problem(written):
        raise _refuse(problem)
    is_default_order = axes and ids and ids == sorted(ids)
    return Mesh(written.axes) if is_default_order else written


@SDY.action
def axis_ref(name: str, pre_size: int | None, size: int | None) -> AxisRef:
    if pre_size is None or size is None:
        return AxisRef(name, None)
    return AxisRef(name, (_int64(pre_size), _int64(size)))


@SDY.action
def axis_list(axes: list[AxisRef] | None) -> Axes:
    return tuple(axes or ())


@SDY.action
def mesh_or_reference(found: str | Mesh) -> SymbolRef | Mesh:
    return SymbolRef(found) if isinstance(found, str) else found


@SDY.action
def closed_dim(axes: list[AxisRef] | None, priority: str | None) -> DimSharding:
    return DimSharding(tuple(axes or ()), True, _priority(priority))


@SDY.action
def open_dim(axes: list[AxisRef] | None, priority: str | None) -> DimSharding:
    return DimSharding(tuple(axes or ()), False, _priority(priority))


def _priority(word: str | None) -> int | None:
    if word is None:
        return None
    if not re.fullmatch(r"p(0|[1-9][0-9]{0,18})", word):
        raise _refuse(f"a priority is p0, p1, p2 and so on, without leading zeros, not '{word}'")
    return _int64(int(word[1:]))


@SDY.action
def sharding(mesh: SymbolRef | Mesh, dims: list[DimSharding], *lists: list[Any]) -> TensorSharding:
    found: dict[str, Axes] = {}
    reduction = "sum"
    for label, word, axes in lists:
        if label not in (labels := ("replicated", "unreduced")):
            problem = f"a sharding can list replicated and unreduced axes, but not '{label}'"
            raise _refuse(problem + did_you_mean(label, labels))
        if label in found:
            raise _refuse(f"a sharding lists its {label} axes once; join the two lists")
        found[label] = tuple(axes)
        if word and label == "replicated":
            raise _refuse(f"only unreduced axes have a reduction; remove '{word}'")
        reduction = REDUCTION.unwrap(REDUCTION.wrap(word)) if word else reduction
    return TensorSharding(mesh, tuple(dims), **found, reduction=reduction)


@SDY.action
def sharding_in_full(found: Attribute) -> Attribute:
    return _in_full(found, TENSOR_SHARDING)


@SDY.action
def mesh_in_full(found: Attribute) -> Attribute:
    return _in_full(found, MESH)


def _in_full(found: Attribute, kind: Kind[Any]) -> Attribute:
    """Where `<...>` would do, the whole attribute or an alias of it may stand too."""
    if not kind.accepts(found):
        raise _refuse(f"expected `<...>` or {kind.description}, but found {found}")
    return found


@SDY.action
def sharding_per_value(shardings: list[TensorSharding]) -> ShardingPerValue:
    return ShardingPerValue(tuple(shardings))


@SDY.action
def factors(word: str) -> tuple[int, ...]:
    """`ij` is factor `i`, then factor `j`."""
    names = re.findall(_FACTOR, word)
    if "".join(names) != word:
        raise _refuse(f"factors are named i to z, then z_1, z_2 and so on, which '{word}' is not")
    return tuple(ord(name[0]) - ord("i") + _int64(int(name[2:] or 0)) for name in names)


def _factor(word: str) -> int:
    first, *rest = factors(word)
    if rest:
        raise _refuse(f"'{word}' is {len(rest) + 1} factors, but one belongs here")
    return first


@SDY.action
def mapping(*dims: tuple[int, ...] | None) -> TensorMapping:
    return () if dims == (None,) else tuple(factors or () for factors in dims)


@SDY.action
def factor_sizes(*entries: list[Any]) -> tuple[int, ...]:
    for index, (name, _) in enumerate(entries):
        if _factor(name) != index:
            problem = f"factor sizes go in order from i, so '{factor_name(index)}' must come next"
            raise _refuse(f"{problem}, not '{name}'")
    return tuple(_int64(size) for _, size in entries)


@SDY.action
def factor_sets(*entries: list[str]) -> list[tuple[int, ...]]:
    sets: list[tuple[int, ...]] = []
    for label, *names in entries:
        if label not in FACTOR_MARKS[len(sets) :]:
            hint = "" if label in FACTOR_MARKS else did_you_mean(label, FACTOR_MARKS)
            order = f"a rule can mark factors as {', '.join(FACTOR_MARKS)}, once and in this order"
            raise _refuse(f"{order}, so '{label}' cannot stand here" + hint)
        sets += [()] * (FACTOR_MARKS.index(label) - len(sets))
        sets.append(tuple(map(_factor, names)))
    return sets + [()] * (len(FACTOR_MARKS) - len(sets))


@SDY.action
def sharding_rule(
    operands: list[TensorMapping],
    results: list[TensorMapping],
    sizes: tuple[int, ...] | None,
    sets: Sequence[tuple[int, ...]],
    custom: list[object] | None,
) -> ShardingRule:
    reduction, need_replication, permutation, blocked = sets
    return ShardingRule(
        sizes or (),
        tuple(operands),
        tuple(results),
        reduction,
        need_replication,
        permutation,
        blocked,
        custom is not None,
    )


@SDY.action
def axis_move(axes: list[AxisRef], source: int, target: int) -> AxisMove:
    return AxisMove(tuple(axes), _int64(source), _int64(target))


@SDY.action
def value_ref(side: str, index: int) -> ValueRef:
    if side not in (sides := ("operand", "result")):
        problem = f"an edge goes between an 'operand' and a 'result', not '{side}'"
        raise _refuse(problem + did_you_mean(side, sides))
    return ValueRef(side, _int64(index))


@SDY.action
def axis_flow(axis: AxisRef, source: ValueRef, *targets: ValueRef) -> AxisFlow:
    flow = AxisFlow(axis, source, targets)
    if len({source, *targets}) <= len(targets):
        raise _refuse(f"the source and the targets of an edge must all differ, unlike in {flow}")
    return flow


@SDY.action
def propagation_step(number: int, *flows: AxisFlow) -> PropagationStep:
    return PropagationStep(_int64(number), flows)


@SDY.action
def propagation_edges(*steps: PropagationStep) -> PropagationEdges:
    numbers = [step.number for step in steps]
    if min(numbers) < 0 or len(set(numbers)) < len(numbers):
        raise _refuse(f"steps need distinct numbers from 0 up, but have {numbers}")
    return PropagationEdges(steps)

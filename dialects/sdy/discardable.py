"""The checks of `sdy.*` attributes on the ops and signatures of other dialects."""

from __future__ import annotations

from meshir.dialects.sdy.attributes import PropagationEdges, ValueRef
from meshir.dialects.sdy.base import SDY
from meshir.dialects.sdy.edges import FuncDataFlowEdge
from meshir.dialects.sdy.rule_checks import rule_problem
from meshir.dialects.sdy.sharding_checks import check_sharding, check_shardings, checked_mesh
from meshir.ir.attributes import ArrayAttr, Attribute
from meshir.ir.operation import Operation
from meshir.ir.sharding import SHARDING, SHARDING_RULE, ShardingPerValue, TensorSharding
from meshir.ir.sharding_rule import ShardingRule
from meshir.ir.spelling import counted
from meshir.ir.symbols import SymbolTable
from meshir.ir.types import Type
from meshir.ir.values import Value


def _check_signature_sharding(
    function: Operation, what: str, type: Type, found: Attribute, symbols: SymbolTable
) -> None:
    if not isinstance(found, TensorSharding):
        is_near = isinstance(found, ShardingPerValue) and len(found.shardings) == 1
        hint = f"; write {next(iter(found.children()))}" if is_near else ""
        raise function.error(f"{SHARDING} of {what} must be a #sdy.sharding, not {found}{hint}")
    check_sharding(function, f"sharding of {what}", found, type, symbols)


def _check_result_shardings(op: Operation, name: str, symbols: SymbolTable) -> None:
    found = op.attributes[name]
    if not isinstance(found, ShardingPerValue):
        hint = f"; write {ShardingPerValue((found,))}" if isinstance(found, TensorSharding) else ""
        raise op.error(f"{name} of an op must be a #sdy.sharding_per_value, not {found}{hint}")
    shardings = found.shardings
    if not op.results and len(shardings) == 1:  # it places the op itself on a mesh
        check_sharding(op, "sharding", shardings[0], None, symbols)
    else:
        check_shardings(op, name, shardings, "result", op.result_types, symbols)


def _check_rule(op: Operation, name: str, symbols: SymbolTable) -> None:
    rule = op.attributes[name]
    if not isinstance(rule, ShardingRule):
        raise op.error(f"{name} must be a #sdy.op_sharding_rule, not {rule}")
    if problem := rule_problem(rule, op.operand_types, op.result_types):
        raise op.error(f"sharding rule {problem}")


def _check_edges(op: Operation, name: str, symbols: SymbolTable) -> None:
    edges = op.attributes[name]
    if not isinstance(edges, PropagationEdges):
        raise op.error(f"{name} must be a #sdy.propagation_edges, not {edges}")
    flows = [flow for step in edges.steps for flow in step.flows]
    refs = [ref for flow in flows for ref in (flow.source, *flow.targets)]
    if isinstance(op, FuncDataFlowEdge):  # its sources are elsewhere, one per call
        refs = [ref for ref in refs if ref.side == "result" or ref.index == 0]
    values = [_value(op, name, ref) for ref in refs]
    meshes = [checked_mesh(op, name, s, symbols) for value in values if (s := value.sharding)]
    if not meshes:
        raise op.error(f"{name} says that axes moved, but none of the values it names is sharded")
    for flow in flows:
        if not any(flow.axis.name in mesh.sizes for mesh in meshes):
            raise op.error(f"{name} moves {flow.axis}, which is in no mesh of the values it names")


def _check_edge_list(op: Operation, name: str, symbols: SymbolTable) -> None:
    found = op.attributes[name]
    items = found.items if isinstance(found, ArrayAttr) else [None]
    if not all(isinstance(item, PropagationEdges) for item in items):
        raise op.error(f"{name} must be a list of #sdy.propagation_edges, not {found}")


def _value(op: Operation, name: str, ref: ValueRef) -> Value:
    values = op.operands if ref.side == "operand" else op.results
    if not 0 <= ref.index < len(values):
        raise op.error(f"{name} names {ref}, but the op has {counted(len(values), ref.side)}")
    return values[ref.index]


SDY.signature_checks[SHARDING] = _check_signature_sharding
SDY.op_checks.update(
    {
        SHARDING: _check_result_shardings,
        SHARDING_RULE: _check_rule,
        "sdy.propagation_edges": _check_edges,
        "sdy.result_propagation_edges": _check_edge_list,
        "sdy.block_arg_propagation_edges": _check_edge_list,
    }
)

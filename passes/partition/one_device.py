"""Ops that must happen once, not once per device: input, output and unseeded random numbers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from meshir.dialects import stablehlo as hlo
from meshir.dialects.sdy import resolve_mesh
from meshir.dialects.stablehlo.base import TOKEN_TYPE
from meshir.ir.blocks import Block, Region
from meshir.ir.effects import COMMUNICATES
from meshir.ir.layout import Scope
from meshir.ir.operation import Operation
from meshir.ir.sharding import SHARDING, ShardingPerValue
from meshir.ir.symbols import SymbolTable
from meshir.ir.types import Type, is_static_tensor
from meshir.ir.values import Value
from meshir.passes.partition.collectives import all_reduce
from meshir.passes.partition.device import Device, neutral_of
from meshir.passes.partition.forms import Form, Site


def only_device(op: Operation, scope: Scope, symbols: SymbolTable) -> int | None:
    """For an op with effects, the device of its maximal mesh, or else the first.

    Within a manual computation, the author has asked for one run on each device.
    """
    has_effects = op.is_registered and op.own_effects() - COMMUNICATES
    if not has_effects or scope.manual_axes or not scope.free_axes:
        return None
    stated = op.attributes.get(SHARDING)
    shardings = stated.shardings if isinstance(stated, ShardingPerValue) else ()
    meshes = (resolve_mesh(sharding, symbols) for sharding in shardings)
    chosen = next((mesh.device_ids[0] for mesh in meshes if mesh.is_maximal), 0)
    return chosen if chosen < scope.mesh.device_count else 0


def on_one_device(form: Form[Any], site: Site, id: int) -> list[Value]:
    """The other devices add zeros to the results, so that all have them."""
    device, branches = site.device, [Block(), Block()]
    here, elsewhere = map(device.within, branches)
    here.insert(hlo.Return(form.lower(site._replace(device=here))))
    stand_ins = [_placeholder(form.op, elsewhere, type, site.operands) for type in site.types]
    elsewhere.insert(hlo.Return(stand_ins))
    is_here = device(hlo.Compare(device.id(), device.scalar(id), "EQ"))
    results = device.insert(hlo.If(is_here, *map(Region, branches))).results
    axes = Scope(device.mesh, device.mesh).free_axes
    return [x if x.type is TOKEN_TYPE else all_reduce(device, x, axes, hlo.Add) for x in results]


def _placeholder(op: Operation, device: Device, type: Type, operands: Sequence[Value]) -> Value:
    if type is TOKEN_TYPE:
        return device(hlo.AfterAll([x for x in operands if x.type is TOKEN_TYPE]))
    if not is_static_tensor(type):
        raise op.error(f"runs on one device, which cannot share a {type} with the others")
    return device.constant(type.element_type, neutral_of(hlo.Add, type.element_type), type.shape)

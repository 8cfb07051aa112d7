"""Tokens, and the ops that move data to the host or to one other device."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from meshir.dialects.stablehlo.base import ELEMENTS, TENSOR, TOKEN, TOKEN_TYPE, StableHloOp
from meshir.dialects.stablehlo.process_groups import (
    CHANNEL,
    ID_TABLE,
    ChannelHandle,
    GroupMode,
    checked_pairs,
    sources_by_target,
)
from meshir.ir.arrays import dtype_of, np
from meshir.ir.attributes import ArrayAttr, IntegerAttr
from meshir.ir.constraints import tensor_of
from meshir.ir.dense import DenseElements
from meshir.ir.effects import DOES_IO
from meshir.ir.fields import attribute, operand, operands, result_types
from meshir.ir.kinds import BOOL, STRING, instance_of
from meshir.ir.machine import token
from meshir.ir.operation import Access, Operation
from meshir.ir.spelling import counted
from meshir.ir.types import Type
from meshir.ir.values import Value

if TYPE_CHECKING:
    from meshir.ir.machine import Device, Machine

__all__ = ["AfterAll", "CreateToken", "Infeed", "Outfeed", "Recv", "Send"]

_RECEIVED = tensor_of(ELEMENTS, static=True) | TOKEN
_BETWEEN_DEVICES, _TO_HOST, _FROM_HOST = 1, 2, 3


class _Transfer(StableHloOp, abstract=True):
    __slots__ = ()
    effects = DOES_IO

    def flops(self) -> int:
        return 0


class _MakesToken(StableHloOp, abstract=True):
    __slots__ = ()

    def infer(self) -> Type:
        return TOKEN_TYPE

    def flops(self) -> int:
        return 0

    def execute(self, machine: Machine, operands: Sequence[Any]) -> Sequence[Any]:
        return [token()]


class CreateToken(_MakesToken):
    """A token that waits for nothing."""

    __slots__ = ()
    access = Access.NONE
    syntax = "attr-dict `:` type(results)"


class AfterAll(_MakesToken):
    """A token that waits for all the given ones."""

    __slots__ = ()
    inputs: Sequence[Value] = operands(TOKEN)
    access = Access.NONE
    syntax = "$inputs attr-dict `:` custom<SameType>"


class Outfeed(_MakesToken):
    """Appends tensors to the host's outfeed queue."""

    __slots__ = ()
    inputs: Sequence[Value] = operands(TENSOR)
    token: Value = operand(TOKEN)
    outfeed_config: str = attribute(STRING, default="")
    effects = DOES_IO

    def execute(self, machine: Machine, operands: Sequence[Any]) -> Sequence[Any]:
        machine.send(None, None, operands[:-1])
        return operands[-1:]


class Infeed(_Transfer):
    """Takes tensors from the host's infeed queue."""

    __slots__ = ()
    token: Value = operand(TOKEN)
    types: Sequence[Type] = result_types(_RECEIVED)
    infeed_config: str = attribute(STRING, default="")
    layouts: ArrayAttr | None = attribute(
        instance_of(ArrayAttr, "a list"), default=None, key="layout"
    )

    def verify(self) -> None:
        _check_tensors_then_token(self)
        if self.layouts is None:
            return
        if len(self.layouts.items) != len(self.results) - 1:
            tensors = counted(len(self.results) - 1, "tensor")
            raise self.error(f"receives {tensors}, but has a layout for {len(self.layouts.items)}")
        for layout in self.layouts.items:
            if not isinstance(layout, ArrayAttr) or not all(
                isinstance(dim, IntegerAttr) for dim in layout.items
            ):
                raise self.error(f"each layout must be a list of integers, not {layout}")

    def execute(self, machine: Machine, operands: Sequence[Any]) -> Sequence[Any]:
        return [*machine.receive(self, None, None), *operands]


class Send(_Transfer):
    """Sends tensors to the host or to another device, without waiting."""

    __slots__ = ()
    inputs: Sequence[Value] = operands(TENSOR)
    token: Value = operand(TOKEN)
    channel_handle: ChannelHandle = attribute(CHANNEL)
    is_host_transfer: bool = attribute(BOOL, default=False)
    source_target_pairs: DenseElements | None = attribute(ID_TABLE, default=None)

    def verify(self) -> None:
        _check_channel(self, _TO_HOST)

    def infer(self) -> Type:
        return TOKEN_TYPE

    def execute(self, machine: Machine, operands: Sequence[Any]) -> Sequence[Any]:
        channel = self.channel_handle.handle
        if self.is_host_transfer:
            machine.send(channel, None, operands[:-1])
        else:
            for target, source in _sources(self, machine).items():
                if source == machine.device:
                    machine.send(channel, target, operands[:-1])
        return operands[-1:]


class Recv(_Transfer):
    """Waits for tensors from the host or another device. A device that is no target gets zeros."""

    __slots__ = ()
    token: Value = operand(TOKEN)
    types: Sequence[Type] = result_types(_RECEIVED)
    channel_handle: ChannelHandle = attribute(CHANNEL)
    is_host_transfer: bool = attribute(BOOL, default=False)
    source_target_pairs: DenseElements | None = attribute(ID_TABLE, default=None)

    def verify(self) -> None:
        _check_channel(self, _FROM_HOST)
        _check_tensors_then_token(self)

    def execute(self, machine: Machine, operands: Sequence[Any]) -> Sequence[Any]:
        channel = self.channel_handle.handle
        if self.is_host_transfer:
            values = machine.receive(self, channel, None)
        elif (source := _sources(self, machine).get(machine.device)) is not None:
            values = machine.receive(self, channel, source)
        else:
            values = [np.zeros(r.shape, dtype_of(r.element_type)) for r in self.results[:-1]]
        return [*values, *operands]


def _check_tensors_then_token(op: Operation) -> None:
    types = op.result_types
    if types[-1:] != (TOKEN_TYPE,) or TOKEN_TYPE in types[:-1]:
        found = ", ".join(map(str, types))
        raise op.error(f"must give tensors and then one token, not ({found})")


def _check_channel(op: Send | Recv, host_type: int) -> None:
    wanted = host_type if op.is_host_transfer else _BETWEEN_DEVICES
    if op.channel_handle.type != wanted:
        raise op.error(
            f"needs a channel of type {wanted} when is_host_transfer is "
            f"{BOOL.spell(op.is_host_transfer)}, not of type {op.channel_handle.type}"
        )


def _sources(op: Send | Recv, machine: Machine) -> Mapping[Device, Device]:
    """For each device that receives, the one that sends to it."""
    if op.source_target_pairs is None:
        raise op.error("needs source_target_pairs to be run between devices")
    mode = GroupMode.CROSS_PARTITION if op.channel_handle.handle > 0 else GroupMode.CROSS_REPLICA
    return sources_by_target(checked_pairs(op.source_target_pairs), mode, machine.grid)

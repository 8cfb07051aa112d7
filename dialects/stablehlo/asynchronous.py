"""Starting a collective or a slice in the background, and waiting for it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from meshir.dialects.stablehlo.base import STABLEHLO, TENSOR, StableHloOp
from meshir.ir.blocks import Region
from meshir.ir.constraints import Constraint
from meshir.ir.diagnostics import Error
from meshir.ir.effects import COMMUNICATES
from meshir.ir.fields import operand, operands, region
from meshir.ir.flow import Run
from meshir.ir.spelling import comma_separated, counted
from meshir.ir.types import TensorType, Type
from meshir.ir.values import Value

if TYPE_CHECKING:
    from meshir.ir.machine import Machine

__all__ = ["AsyncDone", "AsyncStart", "FutureType"]

_CAN_BE_STARTED = (
    *("all_gather", "all_reduce", "all_to_all", "reduce_scatter"),
    *("collective_broadcast", "collective_permute"),
    *("slice", "dynamic_slice", "dynamic_update_slice"),
)


class FutureType(Type):
    """Tensors that are still being computed."""

    members: tuple[Type, ...]

    def spell(self) -> str:
        return f"!stablehlo.future<{comma_separated(self.members)}>"


def _read_future(parsed: list[list[Type]]) -> FutureType:
    (members,) = parsed
    for member in members:
        if not isinstance(member, TensorType):
            raise Error.at(None, f"a future holds ranked tensors, not {member}")
    return FutureType(tuple(members))


STABLEHLO.add_type("future", "future_members", _read_future)
FUTURE = Constraint("a future", lambda type: isinstance(type, FutureType))


class _Asynchronous(StableHloOp, abstract=True):
    """The interpreter does the work at the start, so at run time a future is its tensor."""

    __slots__ = ()
    effects = COMMUNICATES

    def accepts_result(self, inferred: Type, written: Type) -> bool:
        return inferred is written

    def flops(self) -> int:
        return 0


class AsyncStart(_Asynchronous):
    """Starts the one op in `body`."""

    __slots__ = ()
    inputs: Sequence[Value] = operands(TENSOR)
    body: Region = region()
    is_isolated = True

    def runs(self) -> Sequence[Run]:
        return (
            Run(self.body, 1, self.operands, self.results if len(self.body.returned) == 1 else ()),
        )

    def infer(self) -> FutureType:
        taken, returned = self.body.signature
        if taken != self.operand_types:
            given = comma_separated(self.operand_types)
            raise self.error(f"passes ({given}), but its region takes ({comma_separated(taken)})")
        if len(returned) != 1:
            raise self.error(f"region must return one tensor, not {len(returned)}")
        return FutureType(returned)

    def verify_in_context(self, symbols: object) -> None:
        *started, _ = self.body.block
        if len(started) != 1:
            raise self.error(f"starts one op, but its region holds {counted(len(started), 'op')}")
        if started[0].name.removeprefix("stablehlo.") not in _CAN_BE_STARTED:
            raise self.error(f"can start a collective or a slice, but not '{started[0].name}'")

    def execute(self, machine: Machine, operands: Sequence[Any]) -> Sequence[Any]:
        return machine.run_region(self.body, operands)


class AsyncDone(_Asynchronous):
    """Waits for a future, and gives its tensor."""

    __slots__ = ()
    future: Value = operand(FUTURE)

    def values_read(self) -> Sequence[Value]:
        start = self.future.op
        return [self.future, *(start.operands if isinstance(start, AsyncStart) else ())]

    def infer(self) -> Type:
        type = self.future.type
        assert isinstance(type, FutureType)
        if len(type.members) != 1:
            raise self.error(f"waits for a future of one tensor, not for {type}")
        return type.members[0]

    def viewed_operand(self, index: int) -> int | None:
        return 0

    def execute(self, machine: Machine, operands: Sequence[Any]) -> Sequence[Any]:
        return operands

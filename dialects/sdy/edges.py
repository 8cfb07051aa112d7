"""Ops that hold the sharding of a data-flow edge while propagation runs."""

from __future__ import annotations

from meshir.dialects.func import Call, Func
from meshir.dialects.sdy.base import TENSOR_SHARDING, IdentityOp, SdyOp, ShardingHolder
from meshir.dialects.sdy.computations import Computation
from meshir.dialects.sdy.sharding_checks import check_sharding
from meshir.ir.constraints import ANY_TENSOR
from meshir.ir.effects import ANNOTATES
from meshir.ir.fields import attribute, operand
from meshir.ir.sharding import TensorSharding
from meshir.ir.symbols import SymbolTable
from meshir.ir.types import is_static_tensor
from meshir.ir.values import Value


class _Edge(IdentityOp, abstract=True):
    __slots__ = ()
    input: Value = operand(ANY_TENSOR)
    effects = ANNOTATES

    def verify(self) -> None:
        type = self.input.type
        if not is_static_tensor(type):
            raise self.error(f"needs a tensor with a static shape, but has {type}")

    def _check_sole_use(self) -> None:
        for user, _ in self.input.uses:
            if user is not self:
                error = self.error("must be the only user of its operand; use its result instead")
                raise error.note(user.location, "the operand is also used here")


class DataFlowEdgeOp(_Edge, ShardingHolder, mnemonic="data_flow_edge"):
    """Stands on the owner of an edge, takes over its uses, and holds what the targets share."""

    __slots__ = ()
    sharding: TensorSharding | None = attribute(TENSOR_SHARDING, default=None)
    syntax = "$input (`sharding` `` `=` `` $sharding^)? attr-dict `:` type($input)"

    def verify_in_context(self, symbols: SymbolTable) -> None:
        self._check_sole_use()
        maker = self.input.op
        if isinstance(maker, SdyOp) and not isinstance(maker, Computation):
            error = self.error(f"cannot stand on a result of '{maker.name}', which has no edges")
            raise error.note(maker.location, "the operand is defined here")
        if self.sharding is not None:
            check_sharding(self, "sharding", self.sharding, self.input.type, symbols)


class FuncDataFlowEdge(_Edge):
    """The edge on an argument of a function or on a result of a call."""

    __slots__ = ()
    syntax = "$input attr-dict `:` type($input)"

    def verify_in_context(self, symbols: SymbolTable) -> None:
        self._check_sole_use()
        value = self.input
        owner = value.op or (value.block.parent_op if value.block else None)
        if owner is not None and not isinstance(owner, Call if value.op else Func):
            found = f"{'a result' if value.op else 'an argument'} of '{owner.name}'"
            raise self.error(f"must stand on a function's argument or a call's result, not {found}")

"""The dialect, and what all of its ops share."""

from __future__ import annotations

from meshir.dialects.stablehlo.base import ELEMENTS, TENSOR, types_agree
from meshir.ir.constraints import unranked_tensor_of
from meshir.ir.dialect import Dialect, lark_files_beside
from meshir.ir.effects import PURE
from meshir.ir.operation import Operation
from meshir.ir.types import Type

CHLO = Dialect("chlo", lark_files_beside(__file__))

# Unlike StableHLO, CHLO takes tensors of unknown rank.
ANY_RANK = TENSOR | unranked_tensor_of(ELEMENTS)


class ChloOp(Operation, dialect=CHLO, abstract=True):
    __slots__ = ()
    effects = PURE

    def accepts_result(self, inferred: Type, written: Type) -> bool:
        return types_agree(inferred, written)

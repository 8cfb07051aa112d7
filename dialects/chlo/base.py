"""The dialect, and what all of its ops share."""

from __future__ import annotations

from meshir.dialects.stablehlo.base import ELEMENTS, TENSOR, HloOp
from meshir.ir.constraints import unranked_tensor_of
from meshir.ir.dialect import Dialect, lark_files_beside

CHLO = Dialect("chlo", lark_files_beside(__file__))

# Unlike StableHLO, CHLO takes tensors of unknown rank.
ANY_RANK = TENSOR | unranked_tensor_of(ELEMENTS)


class ChloOp(HloOp, dialect=CHLO, abstract=True):
    __slots__ = ()

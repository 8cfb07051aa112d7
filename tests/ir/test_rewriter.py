"""The rewriter's edits take time in proportion to what they touch."""

from meshir.dialects import stablehlo as hlo
from meshir.ir.blocks import Block
from meshir.ir.builder import Builder
from meshir.ir.rewriter import Rewriter
from meshir.ir.types import F32, TensorType


def test_an_op_that_gives_many_replacements_is_inserted_once(monkeypatch):
    block = Block([TensorType((), F32)] * 50)
    old = block.append(hlo.OptimizationBarrier(block.arguments))
    new = hlo.OptimizationBarrier(block.arguments)
    inserted, insert = [], Builder.insert
    monkeypatch.setattr(Builder, "insert", lambda self, op: inserted.append(insert(self, op)))
    Rewriter().replace(old, new.results)
    assert inserted == list(block) == [new]

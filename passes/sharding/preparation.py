"""The program as XLA hands it to Shardy."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from meshir.dialects.func import Func
from meshir.ir.operation import Operation
from meshir.passes.base import Pass, Pipeline
from meshir.passes.inlining import Inliner
from meshir.passes.optimize.cse import Cse
from meshir.passes.optimize.dce import Dce
from meshir.passes.sharding.foreign.entry import ImportShardings


class _InlineAll(Inliner):
    def opens(self, call: Operation, callee: Func) -> bool:
        return bool(call.runs())


class PrepareAsXla(Pipeline):
    """Inlines and simplifies, as XLA does before it propagates."""

    def passes(self) -> Iterator[Pass[Any]]:
        yield from (ImportShardings(), _InlineAll(), Cse(), Dce())

"""A permute followed by all-to-alls is one reshard, and often has a shorter route."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from meshir.dialects import sdy
from meshir.dialects.func import Func
from meshir.ir.rewriter import Rewriter
from meshir.ir.symbols import SymbolTable
from meshir.passes.base import Pass, Pipeline
from meshir.passes.partition.to_collectives import ReshardToCollectives


class OptimizeCollectives(Pipeline, name="sdy-optimize-collectives"):
    """Routes each permute anew together with the all-to-alls after it, as it does any reshard."""

    def passes(self) -> Iterator[Pass[Any]]:
        yield from (_JoinExchanges(), ReshardToCollectives())


class _JoinExchanges(Pass[Func], preserves=(SymbolTable,)):
    def run(self, root: Func, rewriter: Rewriter) -> None:
        for permute in [op for op in root.walk() if type(op) is sdy.CollectivePermute]:
            chain: list[sdy.CollectivePermute | sdy.AllToAll] = [permute]
            while len(users := chain[-1].result.users) == 1 and type(users[0]) is sdy.AllToAll:
                chain.append(users[0])
            if len(chain) > 1:
                last = chain.pop()
                rewriter.replace(last, sdy.Reshard(permute.tensor, last.out_sharding))
                for op in reversed(chain):
                    rewriter.erase(op)

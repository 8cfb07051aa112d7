"""Rules of the collectives."""

from __future__ import annotations

from typing import Any

from meshir.dialects import stablehlo as hlo
from meshir.dialects.stablehlo import building as build
from meshir.dialects.stablehlo.combiner import binary_combiner
from meshir.dialects.stablehlo.terms import Term
from meshir.ir.derivatives import Derivatives
from meshir.ir.symbols import SymbolTable
from meshir.ir.values import Value


def each(op: hlo.Collective, values: Derivatives, **changes: Any) -> Derivatives:
    """`op`, with fields changed, on those of `values` that are not None."""
    results = iter(op.rebuild(filter(None, values), **changes).results)
    return [value and next(results) for value in values]


def among_group(op: hlo.Collective, cls: type[hlo.Collective], *fields: Any) -> Value:
    """The result of another collective among the devices of `op`."""
    shared = ("replica_groups", "channel_handle", "use_global_device_ids")
    return cls(*fields, **{name: getattr(op, name) for name in shared}).result


def scattered(op: hlo.AllGather, cotangent: Value, x: Value) -> Value:
    adding = binary_combiner(hlo.Add, x.element_type)
    return among_group(op, hlo.ReduceScatter, cotangent, x.type, adding, op.all_gather_dim)


def mean_of_ties(op: hlo.AllReduce, tangent: Value, x: Value, best: Value) -> Value:
    """The tangent of a maximum or minimum, from the devices that hold it."""

    def summed(term: Term) -> Term:
        adding = binary_combiner(hlo.Add, best.element_type)
        return Term(among_group(op, hlo.AllReduce, [term.value], adding))

    own, change = (Term(build.convert(value, best.element_type)) for value in (x, tangent))
    ties = own.equals(Term(best))
    return (summed(change.where(ties)) / summed(own.like(1).where(ties)).nonzero()).value


def sent_back(op: hlo.CollectiveBroadcast, cotangent: Value) -> Value | None:
    """The members take turns to send their cotangent to the first one."""
    groups = op.groups(SymbolTable.around(op))
    firsts = [group[0] for group in groups]
    turns = (hlo.id_table(zip(senders, firsts)) for senders in zip(*groups))
    return build.total(hlo.CollectivePermute(cotangent, t, op.channel_handle).result for t in turns)

"""Rules of the collectives."""

from __future__ import annotations

from typing import Any

from meshir.dialects import stablehlo as hlo
from meshir.dialects.stablehlo import building as build
from meshir.dialects.stablehlo.combiner import binary_combiner, combined_by
from meshir.dialects.stablehlo.terms import Term
from meshir.ir.derivatives import Derivatives
from meshir.ir.symbols import SymbolTable
from meshir.ir.types import I32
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


def mean_of_ties(op: hlo.Collective, tangent: Value, x: Value, best: Value) -> Value:
    """The tangent of a maximum or minimum, from the devices that hold it."""

    def summed(term: Term) -> Term:
        adding = binary_combiner(hlo.Add, best.element_type)
        return Term(among_group(op, hlo.AllReduce, [term.value], adding))

    own, change = (Term(build.convert(value, best.element_type)) for value in (x, tangent))
    ties = own.equals(Term(best))
    return (summed(change.where(ties)) / summed(own.like(1).where(ties)).nonzero()).value


def tangent_on_root(op: hlo.CollectiveReduce, tangent: Value, index: int) -> Value:
    """That of an all-reduce, kept by the device on which a reduction of ones is not zero."""
    x = op.data[index]
    everywhere = among_group(op, hlo.AllReduce, [x], op.computation.clone())
    if combined_by(op.computation) is hlo.Add:
        change = among_group(op, hlo.AllReduce, [tangent], op.computation.clone())
    else:
        change = mean_of_ties(op, tangent, x, everywhere)
    is_other = Term(op.applied(build.scalar(x.element_type, 1), index)).equals(0)
    return Term(change).where(~is_other).value


def sent_back(op: hlo.CollectiveBroadcast, cotangent: Value, index: int) -> Value | None:
    """The members take turns to send their cotangent to the root."""
    groups = op.groups(SymbolTable.around(op))
    if not op.roots:
        firsts = [group[0] for group in groups]
        turns = (hlo.id_table(zip(senders, firsts)) for senders in zip(*groups))
        sends = (hlo.CollectivePermute(cotangent, pairs, op.channel_handle) for pairs in turns)
        return build.total(send.result for send in sends)
    places = (build.vector(I32, [place]) for place in range(max(map(len, groups), default=0)))
    total = build.total(build.remade(op, [cotangent, place]).result for place in places)
    own = (hlo.PartitionId() if op.channel_id > 0 else hlo.ReplicaId()).result
    return total and build.masked(Term(op.applied(own, index)).equals(Term(own)).value, total)

"""Whether a set of ops can run as one launch, and with how much scratch memory.

A kernel is a nest of loops: one for each dimension of its last op, and one for each dimension that
a reduction or contraction sums over. Going from that op towards the inputs, a `Tiling` follows
which loops index each value. A value that some enclosing loop does not index is wanted again in
each trip of that loop. It is then either recomputed, or the loop is pinned: run within one tile,
whose values stay in scratch memory. Softmax pins the loop along a row.
"""

from __future__ import annotations

import copy
import math
from collections.abc import Iterator
from functools import reduce
from operator import and_, or_
from typing import NamedTuple

from meshir.ir.operation import Operation
from meshir.ir.values import Value
from meshir.passes.planning.fusion.traits import LOADS, VIEWS, Role, Traits

Loops = int  # a set, with a bit for each loop


class Access(NamedTuple):
    """How a kernel uses a value.

    `dims` has the loops that index each dimension in every use, and `scope` those around any use.
    It `is_whole` if every element is used, at indices that these loops describe. `reuse` says how
    often each element is wanted, apart from that.
    """

    dims: tuple[Loops, ...]
    scope: Loops
    is_whole: bool = True
    reuse: float = 1
    feeds_contraction: bool = False
    is_resharded: bool = False

    @property
    def repeating(self) -> Loops:
        return self.scope & ~reduce(or_, self.dims, 0)

    def joined(self, other: Access) -> Access:
        if other == self:
            return self
        return Access(
            tuple(map(and_, self.dims, other.dims)),
            self.scope | other.scope,
            self.is_whole and other.is_whole,
            max(self.reuse, other.reuse),
            self.feeds_contraction or other.feeds_contraction,
            self.is_resharded or other.is_resharded,
        )


class Tiling:
    def __init__(self, root: Operation) -> None:
        self._sizes: list[int] = []
        self._pinned: Loops = 0
        self._widths: dict[Loops, int] = {}  # of the widest computed value that these loops index
        dims = tuple(map(self._new_loop, root.results[0].shape))
        self.accesses = {root.results[0]: Access(dims, reduce(or_, dims, 0))}

    def copy(self) -> Tiling:
        twin = copy.copy(self)
        twin._sizes, twin._widths = list(self._sizes), dict(self._widths)
        twin.accesses = dict(self.accesses)
        return twin

    def access_to(self, op: Operation) -> Access:
        """The results of one op have one shape, and are computed together."""
        if len(op.results) == 1:
            return self.accesses[op.results[0]]
        return reduce(Access.joined, filter(None, map(self.accesses.get, op.results)))

    def repeats(self, access: Access) -> float:
        """How often each element is computed, unless more loops are pinned."""
        return access.reuse * self._trips(access.repeating & ~self._pinned)

    def scratch_if_kept(self, op: Operation, access: Access) -> int:
        """The bytes of the largest tile, if the results of `op` are computed only once."""
        pinned = self._pinned | access.repeating
        own = reduce(or_, access.dims, 0), op.results[0].element_type.byte_width
        tiles = (*self._widths.items(), own)
        return max(self._trips(loops & pinned) * width for loops, width in tiles)

    def add(self, op: Operation, traits: Traits, is_kept: bool) -> None:
        access = self.access_to(op)
        if is_kept:
            self._pinned |= access.repeating
        if access.feeds_contraction and not isinstance(op, LOADS):  # as only a pattern can ask
            access = access._replace(feeds_contraction=False)
        if not isinstance(op, VIEWS):
            loops, width = reduce(or_, access.dims, 0), op.results[0].element_type.byte_width
            self._widths[loops] = max(width, self._widths.get(loops, 0))
        for index, (value, wanted) in enumerate(self._operand_accesses(op, traits, access)):
            if index in traits.changes.operands:
                wanted = wanted._replace(is_resharded=True)
            if traits.role is Role.CONTRACTION:
                wanted = wanted._replace(feeds_contraction=True)
            earlier = self.accesses.get(value)
            self.accesses[value] = wanted if earlier is None else earlier.joined(wanted)

    def _operand_accesses(
        self, op: Operation, traits: Traits, access: Access
    ) -> Iterator[tuple[Value, Access]]:
        if not traits.covers:
            yield from ((value, self._irregular(value, traits, access)) for value in op.operands)
        elif traits.rule is None:
            for value in op.operands:
                yield value, access if value.rank else access._replace(dims=())
        else:
            rule = traits.rule
            loops = {f: at for at, dim in zip(access.dims, rule.results[0]) for f in dim}
            for value, mapping in zip(op.operands, rule.operands):
                own = {factor for factors in mapping for factor in factors}
                # A loop that a reshape spread over two dimensions is lost with either of them.
                lost = reduce(or_, (at for f, at in loops.items() if f not in own), 0)
                fresh = {f: self._new_loop(rule.sizes[f]) for f in own if f not in loops}
                known = {**loops, **fresh}
                dims = tuple(reduce(or_, (known[f] for f in dim), 0) & ~lost for dim in mapping)
                scope = reduce(or_, fresh.values(), access.scope)
                yield value, access._replace(dims=dims, scope=scope)

    def _irregular(self, value: Value, traits: Traits, access: Access) -> Access:
        """The operand of a slice, a window or a convolution is walked by loops of its own."""
        dims = tuple(map(self._new_loop, value.shape))
        overlap = traits.work.flops / traits.sizes[0] * value.element_type.byte_width
        reuse = self.repeats(access) * (max(overlap, 1) if traits.role is Role.REDUCTION else 1)
        return Access(dims, reduce(or_, dims, 0), False, reuse, access.feeds_contraction)

    def _new_loop(self, size: int) -> Loops:
        if size == 1:
            return 0
        self._sizes.append(size)
        return 1 << (len(self._sizes) - 1)

    def _trips(self, loops: Loops) -> int:
        if not loops:
            return 1
        return math.prod(size for bit, size in enumerate(self._sizes) if loops >> bit & 1)

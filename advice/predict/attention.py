"""Attention that is written out, as the flash kernels that would take its place.

Scores are the result of a product that goes into a softmax, and all that is made from them at that
size: the weights, what is saved of them, and their gradients. Each product that reads scores
becomes a call that reads only queries, keys, values and their like. Nothing needs the scores then,
and they go as dead code. The program is only fit to be measured.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from meshir.dialects import stablehlo as hlo
from meshir.dialects.builtin import Module
from meshir.dialects.stablehlo.contraction import Contraction
from meshir.dialects.stablehlo.targets import FLASH_ATTENTION
from meshir.ir.attributes import Dictionary, IntegerAttr
from meshir.ir.dense import DenseElements
from meshir.ir.flow import passed_through
from meshir.ir.operation import Operation
from meshir.ir.rewriter import Rewriter
from meshir.ir.types import TensorType
from meshir.ir.values import Use, Value
from meshir.passes.base import Pass, requires
from meshir.passes.manager import PassManager
from meshir.passes.optimize.dce import Dce
from meshir.passes.planning.cost import CostModel

_FORWARD_AND_BACKWARD = 4  # the products that give the context, and the three gradients


class _Call(NamedTuple):
    """Stands in for `op`."""

    op: Operation
    operands: Sequence[Value] = ()
    flops: int = 0


class FlashAttention(Pass[Module], name="flash-attention"):
    """For a partitioned program whose calls are inlined."""

    costs: CostModel = requires(CostModel)

    def run(self, root: Module, rewriter: Rewriter) -> None:
        ops = list(root.walk())
        flow, calls = _Flow(ops), dict[Operation, _Call]()
        seen: set[Value] = set()
        for op in ops:
            if isinstance(op, hlo.Exponential) and op.result not in seen:
                scores = _Scores(op, flow)
                if scores.is_attention() and self._stay_on_the_device(scores):
                    seen.update(scores.values)
                    calls |= {call.op: call for call in self._calls(scores)}
        # Calls read one another's results, so all stand in the program before any op is replaced.
        for old, new in [
            (op, rewriter.before(op).insert(_op_of(call))) for op, call in calls.items()
        ]:
            rewriter.replace(old, new.results)
        if calls:
            PassManager().run(root, [Dce(drop_annotations=True)])

    def _stay_on_the_device(self, scores: _Scores) -> bool:
        users = (user for value in scores.values for user, _ in value.uses)
        moves = (op for op in users if not op.regions and op not in scores.readers)
        return not scores.escape and not any(self.costs.of(op).bytes_sent for op in moves)

    def _calls(self, scores: _Scores) -> Iterator[_Call]:
        share, counted = 2 if scores.is_causal() else 1, set[Operation]()
        for number, reader in enumerate(scores.products, 1):
            makers = scores.makers(x for x in reader.operands if x in scores.values)
            done = [reader, *(op for op in makers if op not in counted)]
            counted.update(done)
            if number == _FORWARD_AND_BACKWARD:  # it saved scores, which a kernel computes again
                done.append(scores.first_products[0])
            inputs = (x for op in (reader, *makers) for x in op.operands if x not in scores.values)
            flops = sum(self.costs.of(op).flops for op in done) // share
            yield _Call(reader, list(dict.fromkeys(inputs)), flops)
        yield from (_Call(op) for op in scores.readers if not isinstance(op, Contraction))


def _op_of(call: _Call) -> Operation:
    config = Dictionary.of({"flops": IntegerAttr(call.flops)})
    new = hlo.CustomCall(
        FLASH_ATTENTION, call.operands, call.op.result_types, backend_config=config, api_version=4
    )
    new.set_result_shardings([result.sharding for result in call.op.results])
    return new


class _Flow:
    """How values go unchanged into and out of loops, branches and barriers."""

    def __init__(self, ops: Iterable[Operation]) -> None:
        self.onward: defaultdict[Use, list[Value]] = defaultdict(list)
        self.back: dict[Value, Sequence[Value]] = {}
        for edge in (edge for op in ops for edge in passed_through(op)):
            for use in edge.sources:
                self.onward[use] += edge.targets
            sources = tuple(user.operands[index] for user, index in edge.sources)
            self.back |= dict.fromkeys(edge.targets, sources)

    def sources(self, value: Value) -> Sequence[Value]:
        """What `value` is made from, unless by a product."""
        op = value.op
        return self.back.get(value) or (op.operands if op and not _is_product(value) else ())


class _Scores:
    """The scores around `exp`, and the `readers` that make something of another size from them."""

    def __init__(self, exp: hlo.Exponential, flow: _Flow) -> None:
        self._exp, self._flow, self._size = exp, flow, _count(exp.result)
        self.readers: dict[Operation, None] = {}
        self.escape = False  # they are returned, or go where they cannot be followed
        self.first_products = self.makers([exp.x]) if self._size > 1 else []
        self.values = _reached((op.result for op in self.first_products), self._made_from)
        self.products = [op for op in self.readers if isinstance(op, Contraction)]

    def _is_as_large(self, value: Value) -> bool:
        """A loop stacks what it saves."""
        return _count(value) > 0 and _count(value) % self._size == 0

    def _made_from(self, value: Value) -> Iterator[Value]:
        for user, index in value.uses:
            if (user, index) in self._flow.onward:
                yield from self._flow.onward[user, index]
            elif user.is_terminator or user.runs():
                self.escape = True
            elif isinstance(user, Contraction) or not all(map(self._is_as_large, user.results)):
                self.readers[user] = None
            else:
                yield from user.results

    def makers(self, values: Iterable[Value]) -> list[Operation]:
        """The products that `values` come from at the size of the scores, outside other loops."""

        def sources(value: Value) -> Iterable[Value]:
            is_near = value.op and not value.op.runs()
            return filter(self._is_as_large, self._flow.sources(value)) if is_near else ()

        return [v.op for v in _reached(values, sources) if v.op and _is_product(v)]

    def is_attention(self) -> bool:
        """The exponentials are summed, and weigh something in a product.

        Those of a cross-entropy reach a product too, but only once the labels are taken off.
        """

        def scaled(value: Value) -> Iterator[Value]:
            is_sum = isinstance(value.op, hlo.Add | hlo.Subtract)
            return iter(()) if is_sum else self._made_from(value)

        if not self.products:
            return False
        weights = _reached([self._exp.result], scaled)
        plain = (value for value in weights if not isinstance(value.op, hlo.Add | hlo.Subtract))
        users = [user for value in plain for user, _ in value.uses]
        return all(any(isinstance(op, cls) for op in users) for cls in (hlo.Reduce, Contraction))

    def is_causal(self) -> bool:
        """Whether the exponentials depend on the order of two positions, or on a triangle."""

        def sources(value: Value) -> Sequence[Value]:
            return () if isinstance(value.op, hlo.Or) else self._flow.sources(value)

        return any(
            self._orders_positions(value) or _is_triangle(value.constant)
            for value in _reached([self._exp.x], sources)
            if value not in self.values and _is_square(value)
        )

    def _orders_positions(self, value: Value) -> bool:
        op = value.op
        if not isinstance(op, hlo.Compare) or op.comparison_direction in ("EQ", "NE"):
            return False
        sides = [_reached([x], self._flow.sources) for x in op.operands]
        counted = all(any(isinstance(v.op, hlo.Iota) for v in side) for side in sides)
        return counted or any(v.op is None and v.rank for v in sides[0].keys() & sides[1])


def _reached(start: Iterable[Value], step: Callable[[Value], Iterable[Value]]) -> dict[Value, None]:
    found = dict.fromkeys(start)
    pending = list(found)
    for value in pending:
        for other in step(value):
            if other not in found:
                found[other] = None
                pending.append(other)
    return found


def _is_product(value: Value) -> bool:
    return isinstance(value.op, Contraction)


def _is_square(value: Value) -> bool:
    """A few queries at the end of many keys see nearly all of them."""
    sizes = [size for size in value.shape if size > 1] if _count(value) else []
    return len(set(sizes)) < len(sizes)


def _count(value: Value) -> int:
    type = value.type
    return type.element_count if isinstance(type, TensorType) and type.is_static else 0


def _is_triangle(mask: object) -> bool:
    """A square with one value above its diagonal, and another below."""
    if not isinstance(mask, DenseElements) or mask.is_splat:
        return False
    side, data = mask.type.shape[-1], mask.data
    width = len(data) // max(mask.type.element_count, 1)
    above, below = data[(side - 1) * width : side * width], data[-side * width :][:width]
    rows = (below * (row + 1) + above * (side - row - 1) for row in range(side))
    return mask.type.element_count == side * side and data == b"".join(rows)

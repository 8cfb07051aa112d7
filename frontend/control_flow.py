"""Branches and loops that a trace can hold. Outside a trace they are plain Python."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from copy import copy
from functools import partial
from operator import itemgetter
from typing import Any, Generic, TypeVar

import numpy as np

from meshir.dialects import stablehlo as hlo
from meshir.dialects.stablehlo.base import TOKEN_TYPE
from meshir.frontend import emit
from meshir.frontend.emit import lift
from meshir.frontend.functions.ufuncs import result_type
from meshir.frontend.places import fault, here
from meshir.frontend.scope import Scope, current_scope, is_tracing
from meshir.frontend.specs import Spec
from meshir.frontend.symbolic import Size, as_size, same
from meshir.frontend.tracer import Operand, Tracer
from meshir.frontend.tracing import lifted_results, staged
from meshir.frontend.trees import (
    Function,
    Path,
    Structure,
    TreeT,
    flatten,
    leaves_of,
    map_leaves,
    rebuilt,
    spell_path,
)
from meshir.ir import Region

CarryT = TypeVar("CarryT")


def _predicate(x: object, what: str) -> Tracer:
    x = lift(x)
    if not same(x.size, 1):
        raise fault(f"{what} must be one truth value, but is a {x.describe()}")
    return lift(emit.reshape(x, ()), bool)


def cond(
    predicate: Operand,
    if_true: Callable[..., TreeT],
    if_false: Callable[..., TreeT],
    *operands: object,
) -> TreeT:
    """`if_true(*operands) if predicate else if_false(*operands)`. Only one of them runs."""
    if not isinstance(predicate, Tracer):
        if (count := np.array(predicate, object).size) != 1:
            raise fault(f"the predicate of cond must be one truth value, not {count}")
        return (if_true if predicate else if_false)(*operands)
    outer = current_scope(predicate)
    holds = _predicate(predicate, "the predicate of cond").detached()
    index = lift(holds, np.int32)
    scopes, returned = [Scope("a branch of cond") for _ in range(2)], []
    scopes[0].is_skipped, scopes[1].is_skipped = holds.__invert__, holds.detached
    for scope, branch in zip(scopes, (if_true, if_false)):
        with scope:
            returned.append(lifted_results(branch, tree := branch(*operands)))
    (first, structure), (second, other) = returned
    if structure != other:
        raise fault(f"the branches of cond must return alike trees, not {structure} and {other}")
    specs = list(map(_joined, first, second, structure.paths()))
    effects = list({**scopes[0].tokens, **scopes[1].tokens})
    for scope, (outputs, _) in zip(scopes, returned):
        with scope:
            outputs = [lift(x, spec.dtype) for x, spec in zip(outputs, specs)]
            emit.build(hlo.Return, [*outputs, *map(scope.token, effects)])
        scope.bind_tokens(outer.token)
    op = emit.build(hlo.Case, index, [Region(scope.block) for scope in reversed(scopes)])
    outer.tokens.update(zip(effects, op.results[len(specs) :]))
    return rebuilt(tree, (Tracer(outer, r, s.shape, s.weak) for r, s in zip(op.results, specs)))


def _joined(a: Tracer, b: Tracer, path: Path) -> Spec:
    """What holds the results of both branches. Only Python numbers are converted."""
    spec = Spec(a.shape, result_type(a, b))
    spec.weak = a.weak and b.weak
    if not all(spec.fits(x) or (x.weak and not spec.shape) for x in (a, b)):
        problem = f"{spell_path('result', path)} is a {a.describe()} in one and a {b.describe()}"
        raise fault(f"the branches of cond must return alike values, but {problem} in the other")
    return spec


class _Loop(Generic[CarryT]):
    """The body of a `stablehlo.while`, traced again until the types of the carry settle."""

    def __init__(
        self, name: str, initial: CarryT, step: Function, test: Function | None = None
    ) -> None:
        self.name, self.model = name, initial
        leaves, self.structure = flatten(initial)
        self.initial = [lift(leaf) for leaf in leaves]
        while True:
            with Scope(f"the body of {name}") as self.body:
                carry = self._arguments()
                if test:
                    self.body.is_skipped = partial(_has_ended, test, _copied(carry))
                self.updated = self._checked(step(carry))
            settled = list(map(self._settled, self.initial, self.updated))
            if all(new is old for new, old in zip(settled, self.initial)):
                return
            self.body.discard()
            self.initial = settled

    def _arguments(self) -> CarryT:
        return rebuilt(self.model, (emit.argument(x.shape, x.dtype, x.weak) for x in self.initial))

    def _checked(self, carry: object) -> list[Tracer]:
        leaves, structure = flatten(carry)
        if structure != self.structure:
            found = f"{self.structure}, but its body returns {structure}"
            raise fault(f"the carry of {self.name} is nested as {found}")
        updated = [lift(leaf) for leaf in leaves]
        for old, new, path in zip(self.initial, updated, structure.paths()):
            dtype = result_type(old, new)
            keeps_dtype = all(x.weak or x.dtype == dtype for x in (old, new))
            if not keeps_dtype or not same(old.shape, new.shape):
                raise fault(
                    f"the body of {self.name} must keep the shape and dtype of the carry, but "
                    f"turns {spell_path('carry', path)} from {old.describe()} to {new.describe()}"
                )
        return updated

    @staticmethod
    def _settled(old: Tracer, new: Tracer) -> Tracer:
        """A Python number takes the type that the body gives it."""
        dtype = result_type(old, new)
        if not old.weak or (new.weak and dtype == old.dtype):
            return old
        return lift(old, dtype).weakened(new.weak)

    def close(
        self, test: Function, extra: Sequence[Tracer] = (), extra_updated: Sequence[Tracer] = ()
    ) -> tuple[CarryT, list[Tracer]]:
        """The final carry, and the final values of any further arguments that the body has."""
        outer, body, effects = current_scope(), self.body, list(self.body.tokens)
        with body:
            updated = [lift(new, old.dtype) for old, new in zip(self.initial, self.updated)]
            emit.build(hlo.Return, [*updated, *extra_updated, *body.tokens.values()])
            body.bind_tokens(lambda _: body.block.add_argument(TOKEN_TYPE, here()))
        with Scope(f"the condition of {self.name}") as head:
            carry = self._arguments()
            for argument in body.block.arguments[len(self.initial) :]:
                head.block.add_argument(argument.type, argument.location)
            emit.build(hlo.Return, [_predicate(test(carry), head.what)])
        head.refuse_effects("a condition cannot hand on a token; move it into the body")
        carried = [*self.initial, *extra]
        operands = [*carried, *map(outer.token, effects)]
        op = emit.build(hlo.While, operands, Region(head.block), Region(body.block))
        outer.tokens.update(zip(effects, op.results[len(carried) :]))
        final = emit.results(op.results, carried)
        return rebuilt(self.model, final), final[len(self.initial) :]


def _has_ended(test: Function, carry: object) -> Tracer:
    return ~_predicate(test(_copied(carry)), "the condition of while_loop")


def _copied(tree: TreeT) -> TreeT:
    """A body may change its arguments in place, and in a trace its caller would not see that."""
    return map_leaves(lambda x: x.detached() if isinstance(x, Tracer) else copy(x), tree)


def while_loop(
    condition: Callable[[CarryT], object], body: Callable[[CarryT], CarryT], initial: CarryT
) -> CarryT:
    """`carry = body(carry)` while `condition(carry)`. Only a counted loop has a gradient."""
    if is_tracing():
        return _Loop("while_loop", initial, body, condition).close(condition)[0]
    initial = _copied(initial)
    while condition(initial):
        initial = body(initial)
    return initial


def scan(
    step: Function,
    initial: CarryT,
    xs: object = None,
    length: Size | None = None,
    reverse: bool = False,
) -> tuple[CarryT, Any]:
    """Runs `carry, y = step(carry, x)` along axis 0 of `xs`. Gives the carry and all `y`s."""
    count = _length(xs, length)
    if is_tracing():
        return _traced_scan(step, initial, map_leaves(lift, xs), count, reverse)
    if not count:  # only a trace can tell the shapes of the results
        return _pair(staged(scan, step)(step, initial, xs, count, reverse))
    ys = []
    for index in range(count)[:: -1 if reverse else 1]:
        initial, y = _pair(step(*_copied((initial, map_leaves(itemgetter(index), xs)))))
        ys.append(y)
    columns = zip(*map(leaves_of, ys[:: -1 if reverse else 1]))
    return initial, Structure(ys[0]).build(map(np.stack, columns))


def _length(xs: object, length: Size | None) -> Size:
    shapes = [np.shape(x) for x in leaves_of(xs)]
    if () in shapes:
        raise fault("scan runs along axis 0 of each array in xs, but one of them is a scalar")
    counts: list[Size] = [shape[0] for shape in shapes] + (
        [] if length is None else [as_size(length)]
    )
    if not counts or not all(same(count, counts[0]) for count in counts) or counts[0] < 0:
        raise fault(f"scan needs one length, from xs or from length=, but has {counts or 'none'}")
    return counts[0]


def _pair(returned: object) -> tuple[Any, object]:
    if not isinstance(returned, tuple | list) or len(returned) != 2:
        raise fault(f"the step of scan must return a pair (carry, y), not {Structure(returned)}")
    return returned[0], returned[1]


def _traced_scan(
    step: Function, initial: CarryT, xs: object, count: Size, reverse: bool
) -> tuple[CarryT, object]:
    stacks: list[Tracer] = []
    counters: list[Tracer] = []
    structure = Structure(None)

    def corner(index: Tracer, rank: int) -> list[Tracer]:
        return [index, *[lift(0, emit.SIZE)] * rank] if rank else [index]

    def row(x: Tracer, index: Tracer) -> Tracer:
        shape = x.shape[1:]
        if same(count, 0):
            return lift(0, x.dtype, shape)
        return emit.reshape(emit.dynamic_window(x, corner(index, len(shape)), (1, *shape)), shape)

    def body(carry: CarryT) -> CarryT:
        nonlocal structure
        counter = emit.argument((), emit.SIZE)
        index = emit.size_value(count - 1) - counter if reverse else counter
        carry, outputs = _pair(step(carry, map_leaves(lambda x: row(x, index), xs)))
        ys, structure = lifted_results(step, outputs)
        counters[:], stacks[:] = [counter + 1], []
        for y in ys:
            stack, part = emit.argument((count, *y.shape), y.dtype), emit.reshape(y, (1, *y.shape))
            start = corner(index, y.ndim)
            stacks.append(stack if same(count, 0) else emit.update_window(stack, part, start))
        return carry

    loop = _Loop("scan", initial, body)

    def goes_on(_: CarryT) -> Tracer:
        head = current_scope()
        return Tracer(head, head.block.arguments[len(loop.initial)]) < emit.size_value(count)

    empty = [lift(0, x.dtype, x.shape) for x in counters + stacks]
    carry, (_, *ys) = loop.close(goes_on, empty, counters + stacks)
    return carry, structure.build(ys)

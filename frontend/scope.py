"""Where traced ops go: the module being built, and the stack of blocks that are open in it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextvars import ContextVar
from itertools import count
from typing import TYPE_CHECKING, Self, TypeVar

from meshir.dialects.builtin import Module
from meshir.dialects.stablehlo.base import TOKEN_TYPE
from meshir.frontend.places import fault, here
from meshir.ir import (
    Block,
    Builder,
    DenseElements,
    Effect,
    Operation,
    SymbolTable,
    TensorSharding,
    Type,
    Value,
)
from meshir.ir.diagnostics import Error
from meshir.ir.locations import UNKNOWN_LOCATION

if TYPE_CHECKING:
    from meshir.dialects.func import Func
    from meshir.frontend.tracer import Tracer
    from meshir.frontend.tracing import Traced

OpT = TypeVar("OpT", bound=Operation)

# A context variable, so that each thread has its own stack.
_current: ContextVar[Scope | None] = ContextVar("scope", default=None)


class ModuleDraft:
    """What the scopes of one module share."""

    def __init__(self, module: Module | None = None) -> None:
        self.module = module or Module.empty()
        self.symbols = SymbolTable(self.module)
        self.group_ids = count()
        self.input_shardings: dict[Value, TensorSharding | None] = {}
        self.stop_gradients: dict[Type, Operation] = {}  # copies of one share its function
        self.open_rules: dict[object, tuple[Traced, list[Func]]] = {}  # custom rules being traced


class Scope:
    """A block being traced. `what` names it in messages. Use it as a context manager.

    With a `program`, the scope starts a trace of its own. An isolated scope turns each value that
    it uses from outside into one more argument, and a sealed one cannot use any.
    """

    def __init__(
        self,
        what: str,
        program: ModuleDraft | None = None,
        *,
        is_isolated: bool = False,
        is_sealed: bool = False,
        builder: Builder | None = None,
    ) -> None:
        self.what = what
        self.parent = None if program else current_scope()
        self.program: ModuleDraft = program or current_scope().program
        self.root: Scope = self if self.parent is None or is_sealed else self.parent.root
        self.is_isolated = is_isolated
        self.builder = builder or Builder(Block())
        self.block = self.builder.block
        self.is_open = False
        # Of a branch or a loop's body, which `vmap` may run for entries that do not take it.
        self.is_skipped: Callable[[], Tracer] | None = None
        self.captures: dict[Value, Value] = {}  # from a value of the parent to an argument
        self.constants: dict[DenseElements, Value] = {}
        self.tokens: dict[Effect, Value] = {}  # the latest of each ordered effect
        self._first_tokens: dict[Effect, Value] = {}
        # Only those of a root count.
        self.sizes: dict[str, Tracer] = {}  # the value of each symbolic dimension
        self.hoist_above: int | None = None
        self.hoisted: dict[DenseElements, Tracer] = {}

    def __enter__(self) -> Self:
        self.is_open, self._reset = True, _current.set(self)
        return self

    def __exit__(self, kind: object, problem: BaseException | None, trace: object) -> None:
        self.is_open = False
        _current.reset(self._reset)
        if isinstance(problem, ValueError) and isinstance(problem.__cause__, Error):
            raise problem.__cause__ from None  # NumPy wraps what a tracer says to `array[i] = x`

    def chain(self) -> Iterator[Scope]:
        """This scope and those around it, innermost first."""
        scope: Scope | None = self
        while scope is not None:
            yield scope
            scope = scope.parent

    def insert(self, op: OpT) -> OpT:
        if op.location is UNKNOWN_LOCATION and self.builder.location is UNKNOWN_LOCATION:
            location = here()
            for member in op.walk() if op.regions else (op,):
                if member.location is UNKNOWN_LOCATION:
                    member.location = location
        return self.builder.insert(op)

    def use(self, tracer: Tracer) -> Value:
        """The value that stands for `tracer` in this block."""
        if tracer.alias is not None:
            tracer.alias.check(tracer)
        if tracer.scope is self:
            return tracer.value
        if self.parent is None or self.root is self:
            raise out_of_reach(tracer, self)
        outer = self.parent.use(tracer)
        if not self.is_isolated:
            return outer
        if outer not in self.captures:
            self.captures[outer] = self.block.add_argument(outer.type, outer.location)
        return self.captures[outer]

    def token(self, effect: Effect) -> Value:
        """The token that the next op with this effect must take. It then stores its own."""
        if effect not in self.tokens:
            self.tokens[effect] = self._first_tokens[effect] = Value(TOKEN_TYPE, None, 0)
        return self.tokens[effect]

    def bind_tokens(self, source: Callable[[Effect], Value]) -> None:
        """Say where the first token of each effect comes from, once the block is complete."""
        for effect, placeholder in self._first_tokens.items():
            placeholder.replace_uses(source(effect))

    def refuse_effects(self, reason: str) -> None:
        """Raise if an op in here has an ordered effect."""
        for effect, placeholder in self._first_tokens.items():
            error = fault(f"{self.what} cannot have the ordered effect '{effect.name}': {reason}")
            first = next(iter(placeholder.users), None)
            raise error.note(first.location, "the effect comes from here") if first else error

    def discard(self) -> None:
        for op in reversed(self.block):
            op.erase()


def is_tracing() -> bool:
    return _current.get() is not None


def current_scope(*operands: Tracer) -> Scope:
    """The innermost open scope. Without one, the operands have outlived theirs."""
    scope = _current.get()
    if scope is None:
        raise out_of_reach(operands[0]) if operands else fault("this only works inside a trace")
    return scope


def out_of_reach(tracer: Tracer, user: Scope | None = None) -> Error:
    home, traced = tracer.scope, f"a traced {tracer.describe()}"
    if not home.is_open:
        return tracer.error(
            f"{traced} is used after the tracing of {home.what} has ended; return it from there"
        )
    place = user.what if user else "another thread"
    return tracer.error(
        f"{traced} belongs to {home.what}, so {place} cannot use it; pass it as an argument"
    )

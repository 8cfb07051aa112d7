"""The passes that replace a function by its derivative or its batched form."""

from __future__ import annotations

from meshir.dialects.builtin import Module
from meshir.dialects.func import Func, entry_function, functions
from meshir.ir.diagnostics import did_you_mean
from meshir.ir.rewriter import Rewriter
from meshir.passes.base import Pass, option
from meshir.passes.call_graph import check_returns
from meshir.passes.deferred_rules import install_rules
from meshir.passes.derive.callees import reachable
from meshir.passes.derive.functions import Axes, Positions, add_grad, add_jvp, add_vjp, add_vmap


def _positions(text: str) -> Positions:
    try:
        return tuple(int(item) for item in text.split(","))
    except ValueError:
        raise ValueError("positions with commas between them, such as 0,2") from None


def _position(text: str) -> int:
    try:
        return int(text)
    except ValueError:
        raise ValueError("a position, such as 0") from None


def _axes(text: str) -> Axes:
    try:
        axes = [None if item.strip().lower() == "none" else int(item) for item in text.split(",")]
    except ValueError:
        raise ValueError("an axis or `none`, or one for each value, such as 0,none,1") from None
    return axes[0] if len(axes) == 1 else axes


class _Transformation(Pass[Module]):
    """The new function takes the name and the place of the old one."""

    entry: str = option(default="", help="the function to transform; by default @main")

    def transformed(self, module: Module, function: Func) -> Func:
        raise NotImplementedError

    def run(self, root: Module, rewriter: Rewriter) -> None:
        check_returns(root)
        function = self._find(root)
        name, reached = function.sym_name, reachable(root, [function])
        for op in root.walk():
            if name in op.callees() and op.enclosing(Func) is not function:
                raise op.error(f"calls @{name}, whose type --{self.name} is about to change")
        derived = self.transformed(root, function)
        derived.move_before(function)
        derived.update(sym_name=name, sym_visibility=function.sym_visibility)
        function.erase()
        # Private functions that only the old one used go with it.
        roots = [f for f in functions(root) if f.is_public or f not in reached]
        for unused in reached - reachable(root, roots) - {function}:
            unused.erase()

    def _find(self, module: Module) -> Func:
        found = {function.sym_name: function for function in functions(module)}
        name = self.entry.removeprefix("@")
        if function := found.get(name) if name else entry_function(module):
            return function
        if not name:
            raise module.error(f"has no @main for --{self.name}; name a function with entry=NAME")
        hint = did_you_mean(name, found, lambda other: f"@{other}")
        raise module.error(f"has no function @{name}{hint}")


class _Derivative(_Transformation):
    argnums: Positions = option(
        default=None,
        help="the arguments to differentiate by; by default all floats",
        parse=_positions,
    )

    def run(self, root: Module, rewriter: Rewriter) -> None:
        install_rules(root)
        super().run(root, rewriter)


class Grad(_Derivative, name="grad"):
    """Makes a function return the gradient of the sum of one result, by reverse mode."""

    result: int | None = option(
        default=None,
        help="the result to differentiate; by default the first float",
        parse=_position,
    )
    value: bool = option(default=False, help="return the old results before the gradients")
    cotangent: bool = option(
        default=False, help="take cotangents of the results as arguments; implies value"
    )

    def transformed(self, module: Module, function: Func) -> Func:
        if not self.cotangent:
            return add_grad(module, function, self.argnums, self.result, self.value)
        results = None if self.result is None else [self.result]
        return add_vjp(module, function, self.argnums, results)


class Jvp(_Derivative, name="jvp"):
    """Makes a function also take tangents of its arguments and return those of its results."""

    results: Positions = option(
        default=None, help="the results that get tangents; by default all floats", parse=_positions
    )

    def transformed(self, module: Module, function: Func) -> Func:
        return add_jvp(module, function, self.argnums, self.results)


class Vmap(_Transformation, name="vmap"):
    """Makes a function work on a batch, which is a new dimension of its arguments and results."""

    size: int = option(default=2, help="the size of the batch")
    in_axes: Axes = option(default=0, help="where the arguments have the batch", parse=_axes)
    out_axes: Axes = option(default=0, help="where the results have the batch", parse=_axes)

    def transformed(self, module: Module, function: Func) -> Func:
        return add_vmap(module, function, self.in_axes, self.out_axes, self.size)

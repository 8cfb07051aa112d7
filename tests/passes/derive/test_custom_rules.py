"""Rules that authors supply: as composites, and on ops of their own."""

import numpy as np
import pytest
from derive_checks import check_batching, check_derivatives, expand, run
from on_xla import run_on_xla

import meshir
from meshir.dialects import stablehlo as hlo
from meshir.dialects.builtin import Module
from meshir.dialects.func import Func, Return
from meshir.ir import PURE, Block, Builder, Dialect, Operation, SymbolTable, TensorType, operand
from meshir.ir.types import F64
from meshir.passes.derive import custom
from meshir.passes.derive.functions import add_grad, add_jvp
from support import transformed

VECTOR = TensorType((2,), F64)
X = np.array([3.0, -1.0])
# The rules are those of the cube, so that it shows where they are used in place of @square's own.
RULES = expand("""
func.func private @square(%x: T2) -> T2 {
  %0 = hlo.multiply %x, %x : T2
  return %0 : T2
}
func.func private @cube_jvp(%x: T2, %t: T2) -> (T2, T2) {
  %0 = hlo.composite "meshir.custom_jvp" %x {decomposition = @square, composite_attributes = {jvp = @cube_jvp}} : (T2) -> T2
  %1 = call @backward(%0, %t) : (T2, T2) -> T2
  return %0, %1 : T2, T2
}
func.func private @forward(%x: T2) -> (T2, T2) {
  %0 = call @square(%x) : (T2) -> T2
  return %0, %0 : T2, T2
}
func.func private @backward(%square: T2, %t: T2) -> T2 {
  %three = hlo.constant dense<3.0> : T2
  %0 = hlo.multiply %three, %square : T2
  %1 = hlo.multiply %0, %t : T2
  return %1 : T2
}""")


def with_main(module, build):
    """Adds `@main(x) = build(x) * x`."""
    block = Block([VECTOR])
    (x,) = block.arguments
    Builder(block).insert(Return(hlo.Multiply(build(x).result, x).results))
    return module.body.block.append(Func.around("main", block, "public"))


def text_with(kind, *names):
    module = meshir.parse(RULES)
    symbols = SymbolTable(module)
    rules = [symbols.get(name, Func) for name in names]
    with_main(module, lambda x: kind(*rules, [x]) if rules else kind(symbols, x))
    return str(module)


def value(text, passes, *arrays):
    return meshir.evaluate(transformed(text, passes), *arrays)[-1].tolist()


def test_stop_gradient():
    text = text_with(custom.stop_gradient)
    assert value(text, "grad", X) == X.tolist()
    assert value(text, "jvp", X, np.ones(2)) == X.tolist()
    assert value(text, "grad,grad", X) == [0, 0]
    assert value(text, "vmap,optimize,grad", np.stack([X, X])) == [X.tolist()] * 2


@pytest.mark.parametrize("passes", ["", "vmap{size=1},"])
def test_shardings_pass_through_stop_gradient(passes):
    text = text_with(custom.stop_gradient).replace("%arg0: tensor<2xf64>) -> tensor<2xf64> {\n    %0 = stablehlo.comp", '%arg0: tensor<2xf64> {sdy.sharding = #sdy.sharding<mesh<["a"=2]>, [{"a"}]>}) -> tensor<2xf64> {\n    %0 = stablehlo.comp')  # fmt: skip
    module = transformed(text.replace("multiply %0, %arg0", "negate %0"), passes + "sdy-propagation-pipeline")  # fmt: skip
    main = SymbolTable(module).get("main", Func)
    assert main.output_shardings()[0].dims[-1].axes[0].name == "a"


def test_custom_jvp_serves_both_modes_and_all_orders():
    text, slope = text_with(custom.custom_jvp, "square", "cube_jvp"), 3 * X**3 + X**2
    assert value(text, "grad", X) == value(text, "jvp", X, np.ones(2)) == slope.tolist()
    assert value(text, "grad,grad", X) == (9 * X**3 + 6 * X**2).tolist()
    assert value(text, "vmap,symbol-dce,grad", np.stack([X, X])) == [slope.tolist()] * 2


def test_custom_vjp():
    text, slope = text_with(custom.custom_vjp, "square", "forward", "backward"), 3 * X**3 + X**2
    assert value(text, "optimize,grad", X) == slope.tolist()
    assert value(text, "grad,jvp", X, np.ones(2)) == (9 * X**2 + 2 * X).tolist()
    assert value(text, "vmap,grad", np.stack([X, X])) == [slope.tolist()] * 2
    with pytest.raises(meshir.Error, match="cannot be differentiated in forward mode"):
        transformed(text, "jvp")


def test_xla_runs_the_composites():
    assert run_on_xla(text_with(custom.stop_gradient), X)[0].tolist() == (X**2).tolist()
    text = text_with(custom.custom_vjp, "square", "forward", "backward")
    assert run_on_xla(text, X)[0].tolist() == (X**3).tolist()


@pytest.mark.parametrize(
    ("written", "message"),
    [
        ("{jvp = @backward}", r"needs a jvp rule of type .* but @backward is"),
        ("{jvp = @cube_jpv}", "did you mean @cube_jvp"),
        ("{jvp = 1}", "needs `jvp = @function`"),
    ],
)
def test_a_rule_that_does_not_fit(written, message):
    text = text_with(custom.custom_jvp, "square", "cube_jvp").replace("{jvp = @cube_jvp}", written)
    with pytest.raises(meshir.Error, match=message):
        transformed(text, "grad")


class Own(Operation, dialect=Dialect("derive_test"), abstract=True):
    __slots__ = ()
    x = operand()
    effects = PURE

    def infer(self):
        return self.x.type


class Sinh(Own):
    __slots__ = ()

    def evaluate(self, x):
        return np.sinh(x)

    def jvp(self, emit, tangents):
        cosh = hlo.Subtract(hlo.Exponential(self.x).result, self.result).result
        return emit(hlo.Multiply(tangents[0], cosh))


class Linear(Own):
    __slots__ = ()

    def jvp(self, emit, tangents):
        return emit(Linear(tangents[0]))


class Mistyped(Own):
    __slots__ = ()

    def jvp(self, emit, tangents):
        return emit(hlo.Concatenate([tangents[0]] * 2, 0))


def test_an_op_with_only_a_jvp_rule_gets_reverse_mode_and_batching():
    module = Module.empty()
    main = with_main(module, Sinh)
    gradient = check_derivatives(module, main)
    check_derivatives(module, gradient)
    check_batching(module, gradient)
    assert run(module, main, [X])[0].tolist() == (np.sinh(X) * X).tolist()


def test_faulty_rules_are_reported():
    module = Module.empty()
    with pytest.raises(meshir.Error, match="so it needs a vjp rule too"):
        add_grad(module, with_main(module, Linear))
    module = Module.empty()
    with pytest.raises(meshir.Error, match="gives tensor<4xf64> as value 0, not tensor<2xf64>"):
        add_jvp(module, with_main(module, Mistyped))

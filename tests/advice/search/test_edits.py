"""Edits of annotations, in the user's module and in trials."""

import numpy as np
import pytest

import meshir
from meshir.advice.search.edits import After, Argument, Before, Constraint, Edit, Result
from meshir.advice.search.specs import spell_spec
from meshir.advice.search.trials import Workbench
from meshir.ir.attributes import SymbolRef
from meshir.ir.sharding import OPEN_DIM, AxisRef, TensorSharding
from meshir.ir.verifier import verify
from meshir.passes.planning.hardware import load_hardware
from support import jaxlib_text

T = "tensor<8x8xf32>"
PROGRAM = f"""sdy.mesh @m = <["x"=2, "y"=2]>
func.func @main(%a: {T} {{sdy.sharding = #sdy.sharding<@m, [{{"x"}}, {{}}]>, tf.aliasing_output = 0 : i32}},
                %b: {T} {{sdy.sharding = #sdy.sharding<@m, [{{"x"}}, {{}}]>}})
    -> ({T} {{sdy.sharding = #sdy.sharding<@m, [{{"x"}}, {{}}]>}}, {T} {{sdy.sharding = #sdy.sharding<@m, [{{"x"}}, {{}}]>}}) {{
  %c = call @layer(%a) : ({T}) -> {T}
  %d = call @layer(%b) : ({T}) -> {T}
  return %c, %d : {T}, {T}
}}
func.func private @layer(%v: {T}) -> {T} {{
  %t = stablehlo.tanh %v : {T} loc("net.py":3:4)
  %w = sdy.sharding_constraint %t <@m, [{{}}, {{}}]> : {T}
  %p = stablehlo.multiply %w, %w : {T}
  return %p : {T}
}}"""


def split(*dims):
    return TensorSharding.closed(SymbolRef("m"), [map(AxisRef, dim) for dim in dims])


def edits_of(module):
    ops = {op.name.partition(".")[2]: op for op in module.walk()}
    constraint, product = Constraint(ops["sharding_constraint"]), ops["multiply"]
    return {
        "changed": Edit({constraint: split("x", "")}),
        "removed": Edit({constraint: None}),
        "after": Edit({After(ops["tanh"]): split("y", "x")}),
        "before": Edit({Before(product, 0): split("", "y"), Before(product, 1): split("", "y")}),
        "argument": Edit({Argument(0): split("xy", "")}),
        "result": Edit({Result(0): split("", "y")}),
        "donated": Edit(donations={1: 1}),
        "left to XLA": Edit({Result(1): None}, {1: 1}),
    }


@pytest.mark.parametrize("name", edits_of(meshir.parse(PROGRAM)))
def test_a_trial_measures_the_program_that_is_written(name):
    module, hardware = meshir.parse(PROGRAM), load_hardware()
    before, edit = str(module), edits_of(module)[name]
    written = edit.applied(module, "main")
    verify(written)
    assert str(module) == before != str(written)
    tried = Workbench(module, "main", hardware).trial(edit)
    assert tried.figures == Workbench(written, "main", hardware).trial(Edit()).figures
    inputs = np.random.default_rng(0).normal(size=(2, 8, 8)).astype(np.float32)
    np.testing.assert_array_equal(*(meshir.evaluate(m, *inputs) for m in (module, written)))
    assert jaxlib_text(str(written))


def written(name):
    module = meshir.parse(PROGRAM)
    return edits_of(module)[name].applied(module, "main").to_text(debug_info=True)


def test_a_donated_argument_and_its_result_stay_alike():
    assert written("argument").count('[{"x", "y"}, {}]') == 2
    assert written("result").count('[{}, {"y"}]') == 2


def test_donation_is_written_as_jax_does():
    assert "tf.aliasing_output = 1 : i32" in written("donated")
    assert "jax.buffer_donor = true" in written("left to XLA")


def test_uses_share_a_constraint_and_calls_stay():
    text = written("before")
    assert (text.count('[{}, {"y"}]'), text.count("call @layer")) == (1, 2)
    assert '"net.py":3:4' in text


def test_specs():
    assert spell_spec(split("", "")) == "P()"
    assert spell_spec(split("xy", "", "z")) == 'P(("x", "y"), None, "z")'
    assert spell_spec(split("").replace(dims=(OPEN_DIM,))) == "P(P.UNCONSTRAINED)"

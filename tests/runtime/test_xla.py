import sys

import numpy as np
import pytest

import meshir
from meshir.dialects.stablehlo import Negate
from meshir.runtime.xla import evaluate_with_xla

TWO_FUNCTIONS = """
sdy.mesh @mesh = <["x"=3]>
func.func @main(%x: tensor<?xf64>) -> tensor<?xf64> {
  %0 = stablehlo.add %x, %x : tensor<?xf64>
  return %0 : tensor<?xf64>
}
func.func @other(%x: tensor<?xf64> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}]>}) -> (tensor<?xf64> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}]>}) {
  %0 = call @main(%x) : (tensor<?xf64>) -> tensor<?xf64>
  %1 = stablehlo.negate %0 : tensor<?xf64>
  return %1 : tensor<?xf64>
}"""


@pytest.mark.parametrize(("entry", "factor"), [("main", 2), ("other", -2)])
def test_any_entry_with_dynamic_sizes_in_double_precision(entry, factor):
    module = meshir.parse(TWO_FUNCTIONS)
    before, x = str(module), np.arange(6) + 1e-12
    (result,) = evaluate_with_xla(module, x, entry=entry)
    assert result.tolist() == (factor * x).tolist()
    assert str(module) == before


@pytest.mark.parametrize("sharding", ["", ', sdy.sharding = #sdy.sharding<@mesh, [{"x"}, {}]>'])
@pytest.mark.parametrize(
    ("argument", "result"),
    [
        ('mhlo.layout_mode = "{0,1}"', "a.b"),
        ("a.b", 'mhlo.layout_mode = "{0,1}"'),
        ('mhlo.layout_mode = "auto"', 'mhlo.layout_mode = "auto"'),
        ('mhlo.memory_kind = "pinned_host"', 'mhlo.memory_kind = "pinned_host"'),
        ("tf.aliasing_output = 0 : i32", "a.b"),
        ("jax.buffer_donor = true", "a.b"),
    ],
)
def test_how_buffers_are_passed_changes_no_value(argument, result, sharding):
    type = "tensor<4x32xf32>"
    module = meshir.parse(f"""sdy.mesh @mesh = <["x"={2 if sharding else 1}]>
    func.func @main(%x: {type} {{{argument}{sharding}}}) -> ({type} {{{result}{sharding}}}) {{
      %0 = stablehlo.add %x, %x : {type}
      return %0 : {type}
    }}""")
    x = np.arange(128, dtype=np.float32).reshape(4, 32)
    for given in (x.copy(), np.asfortranarray(x)):
        assert evaluate_with_xla(module, given)[0].tolist() == (2 * x).tolist()
        assert given.tolist() == x.tolist()


def test_an_op_that_jaxlib_lacks_is_named(monkeypatch):
    module = meshir.parse(TWO_FUNCTIONS)
    monkeypatch.setattr(Negate, "name", "stablehlo.newer_than_any")
    with pytest.raises(meshir.Error, match="newer_than_any' op is unknown to the installed jaxlib"):
        evaluate_with_xla(module, [1.0])


def test_what_xla_refuses_becomes_an_error():
    module = meshir.parse("""func.func @main() -> tensor<f32> {
      %0 = stablehlo.custom_call @nowhere() : () -> tensor<f32>
      return %0 : tensor<f32>
    }""")
    with pytest.raises(meshir.Error, match=r"XLA could not .*nowhere"):
        evaluate_with_xla(module)


def test_without_jax_the_message_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "jax", None)
    with pytest.raises(meshir.Error, match=r"meshir\[xla\]"):
        evaluate_with_xla(meshir.parse(TWO_FUNCTIONS), [1.0])

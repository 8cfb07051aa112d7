import sys

import numpy as np
import pytest

import meshir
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

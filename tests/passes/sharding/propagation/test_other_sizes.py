"""What is worked out once for ops that differ only in their sizes must hold for each of them."""

import itertools

import pytest

import meshir
from meshir.ir.sharding import SHARDING
from meshir.ir.verifier import verify
from meshir.passes.manager import run_passes

FUNCTION = """
func.func @f_M_N(%a: tensor<Mx8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}, {}]>},
                 %b: tensor<8xNxf32> {sdy.sharding = #sdy.sharding<@mesh, [{}, {"x"}]>})
    -> tensor<MxNxf32> {
  %0 = stablehlo.dot %a, %b : (tensor<Mx8xf32>, tensor<8xNxf32>) -> tensor<MxNxf32>
  %1 = stablehlo.abs %0 : tensor<MxNxf32>
  return %1 : tensor<MxNxf32>
}"""


def propagated(*sizes):
    functions = (FUNCTION.replace("M", str(m)).replace("N", str(n)) for m, n in sizes)
    module = meshir.parse('sdy.mesh @mesh = <["x"=2]>' + "".join(functions))
    run_passes(module, "sdy-aggressive-propagate{keep-sharding-rules=true}")
    return module


def bodies(module):
    return [op.attributes for op in module.walk() if op.results]


def test_the_larger_operand_wins_in_each_of_them():
    sizes = list(itertools.product((2, 4, 16), repeat=2))
    together = bodies(propagated(*sizes))
    assert together == [found for one in sizes for found in bodies(propagated(one))]
    assert len({attributes[SHARDING] for attributes in together}) == 2


def test_a_module_that_was_valid_is_checked_again():
    module = propagated((2, 4))
    dot, absolute = (op for op in module.walk() if op.results)
    absolute.set_operand(0, dot.operands[0])
    with pytest.raises(meshir.Error, match="result must have type tensor<2x8xf32>"):
        verify(module)

"""Fusion keeps values, locations and shardings, and stays within its limits."""

import numpy as np
import pytest
from random_programs import awkward_inputs, random_program

import meshir
from meshir import evaluate
from meshir.dialects.func import Func
from meshir.ir import SymbolTable
from meshir.passes.analysis import Analyses
from meshir.passes.kernels import is_kernel
from meshir.passes.planning.cost import CostModel
from meshir.runtime.inputs import random_inputs
from meshir.runtime.interpreter import find_entry
from meshir.runtime.xla import evaluate_with_xla
from support import ROOT, transformed

SAMPLES = [
    (ROOT / "samples" / f"{name}.mlir").read_text()
    for name in ("mlp", "loop", "constraints", "row_sums", "collective_matmul", "nested_manual")
]
ROW_SHARES = """
func.func @main(%x: tensor<4x100xf32>) -> tensor<4x100xf32> {
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %0 = stablehlo.exponential %x : tensor<4x100xf32>
  %1 = stablehlo.reduce(%0 init: %zero) applies stablehlo.add across dimensions = [1] : (tensor<4x100xf32>, tensor<f32>) -> tensor<4xf32>
  %2 = stablehlo.broadcast_in_dim %1, dims = [0] : (tensor<4xf32>) -> tensor<4x100xf32>
  %3 = stablehlo.divide %0, %2 : tensor<4x100xf32>
  return %3 : tensor<4x100xf32>
}"""


def cost_of(module):
    return Analyses(module).get(CostModel).of(find_entry(module, "main"))


def kernels(module):
    return [op for op in module.walk() if is_kernel(op)]


def chain(length):
    steps = [f"%{i + 1} = stablehlo.sine %{i} : tensor<4xf32>" for i in range(length)]
    lines = ["func.func @main(%0: tensor<4xf32>) -> tensor<4xf32> {", *steps]
    return "\n".join([*lines, f"return %{length} : tensor<4xf32>", "}"])


@pytest.mark.parametrize("seed", range(40))
@pytest.mark.parametrize("passes", ["fuse", "optimize,fuse{max-ops=4},fuse", "fuse,unfuse"])
def test_random_programs_keep_their_values(passes, seed):
    text = random_program(seed)
    before, after = meshir.parse(text), meshir.parse(str(transformed(text, passes)))
    inputs = awkward_inputs(before, seed)
    for got, wanted in zip(evaluate(after, *inputs), evaluate(before, *inputs), strict=True):
        np.testing.assert_array_equal(got.astype(np.float64), wanted.astype(np.float64))


def test_random_programs_get_cheaper():
    launches = np.zeros(2)
    for seed in range(100, 130):
        module = transformed(random_program(seed), "optimize")
        before = cost_of(module)
        meshir.run_passes(module, "fuse")
        after = cost_of(module)
        assert after.launches <= before.launches
        assert after.is_known == before.is_known
        launches += before.launches, after.launches
    assert launches[1] < 0.7 * launches[0]


@pytest.mark.parametrize("text", SAMPLES)
@pytest.mark.parametrize("sharding", ["sdy-propagation-pipeline", "partition"])
def test_fusing_before_or_after_sharding_sends_the_same(sharding, text):
    plain = transformed(text, sharding)
    inputs = random_inputs(find_entry(plain, "main"))
    for passes in (f"fuse,{sharding}", f"{sharding},fuse"):
        fused = transformed(text, passes)
        assert cost_of(fused).transfers == cost_of(plain).transfers
        for got, wanted in zip(evaluate(fused, *inputs), evaluate(plain, *inputs), strict=True):
            np.testing.assert_allclose(got, wanted, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("passes", ["fuse", "sdy-propagation-pipeline,fuse", "fuse,partition"])
def test_xla_runs_a_fused_module(passes):
    pytest.importorskip("jax")
    plain, fused = meshir.parse(SAMPLES[0]), transformed(SAMPLES[0], passes)
    assert kernels(fused)
    inputs = random_inputs(find_entry(plain, "main"))
    (got,), (wanted,) = evaluate_with_xla(fused, *inputs), evaluate(plain, *inputs)
    np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=1e-5)


def test_a_kernel_has_at_most_max_ops():
    module = transformed(chain(100), "fuse{max-ops=10}")
    assert len(kernels(module)) == 10
    assert SymbolTable(module).names(Func) == ["main", "meshir.loop"]


def test_options_hold_when_propagation_fuses_again():
    text = str(transformed(chain(100), "fuse{max-ops=10}"))
    assert len(kernels(transformed(text, "sdy-propagation-pipeline"))) == 10
    assert "meshir" not in str(transformed(text, "unfuse"))


@pytest.mark.parametrize(("scratch", "launches"), [(400, 1), (399, 2)])
def test_a_row_must_fit_in_scratch_memory(scratch, launches):
    assert cost_of(transformed(ROW_SHARES, f"fuse{{max-scratch={scratch}}}")).launches == launches


def test_arithmetic_is_not_repeated_where_it_is_dear(tmp_path):
    text = """
    func.func @main(%x: tensor<64xf32>) -> tensor<32x32xf32> {
      %0 = stablehlo.sine %x : tensor<64xf32>
      %1 = stablehlo.broadcast_in_dim %0, dims = [1] : (tensor<64xf32>) -> tensor<64x64xf32>
      %2 = stablehlo.slice %1 [0:32, 0:32] : (tensor<64x64xf32>) -> tensor<32x32xf32>
      return %2 : tensor<32x32xf32>
    }"""
    (tmp_path / "slow.toml").write_text('base = "cpu"\nflops = 1e3')
    assert cost_of(transformed(text, "fuse")).launches == 1
    assert cost_of(transformed(text, f"fuse{{hardware={tmp_path}/slow.toml}}")).launches == 2


@pytest.mark.parametrize("through_text", [False, True])
def test_each_op_gets_its_own_location_back(through_text):
    module = transformed(chain(6), "fuse{max-ops=3}")
    assert [op.location.position().line for op in kernels(module)] == [4, 7]
    if through_text:
        module = meshir.parse(module.to_text(debug_info=True))
    meshir.run_passes(module, "unfuse")
    ops = list(find_entry(module, "main").body.block)[:-1]
    assert [op.location.position().line for op in ops] == [2, 3, 4, 5, 6, 7]


@pytest.mark.parametrize(
    ("options", "message"),
    [("max-ops=-1", "not negative"), ("hardware=a10", "did you mean 'a100'")],
)
def test_wrong_options(options, message):
    with pytest.raises(meshir.Error, match=message):
        transformed(chain(2), f"fuse{{{options}}}")

"""The judge of `run --compare` and `--verify-values`: no fault passes, and no rounding fails."""

import ml_dtypes
import numpy as np
import pytest

import meshir
from meshir.passes.partition.comparing import compare_partitioned
from meshir.runtime.inputs import random_inputs
from meshir.runtime.interpreter import Interpreter, find_entry
from meshir.runtime.judging import Judge
from meshir.runtime.trials import run_trials
from meshir.runtime.widening import Widening, widened
from support import ROOT, command

BF16 = ml_dtypes.bfloat16
MESH = meshir.Mesh(x=4)
TYPES = [BF16, np.float16, np.float32]


def problem(reference, candidate, dtype, seed=0):
    before, after = (meshir.trace(f, meshir.Spec((16, 64), dtype)) for f in (reference, candidate))
    trials = run_trials(Interpreter(before), "main", random_inputs(find_entry(before), seed), [0])
    judge = Judge(before, after, "main")
    return "".join(judge.compare(meshir.evaluate(after, *t.inputs), t).problem for t in trials)


def in_halves(x):
    return x[:, :32].sum(1) + x[:, 32:].sum(1)


def rounded(x):
    return x.astype(BF16).astype(x.dtype)


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize(
    ("reference", "candidate"),
    [
        (lambda x: x.sum(1), in_halves),
        (lambda x: (x - x.mean(1, keepdims=True)).sum(1), lambda x: in_halves(x - x.mean(1, keepdims=True))),
        (lambda x: (x - x.mean(1, keepdims=True)).sum(1) > 0, lambda x: in_halves(x - x.mean(1, keepdims=True)) > 0),
        (lambda x: x / 3, lambda x: x * (1 / 3)),
    ],
    ids=["sum", "cancels", "sign of nothing", "folded constant"],
)  # fmt: skip
def test_rounding_is_no_fault(reference, candidate, dtype):
    assert [problem(reference, candidate, dtype, seed) for seed in range(3)] == [""] * 3


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize(
    ("reference", "candidate"),
    [
        (lambda x: np.exp(x).sum(1), lambda x: np.exp(x)[:, 1:].sum(1)),
        (lambda x: (x > 0).sum(), lambda x: (x[1:] > 0).sum()),
        (lambda x: np.floor(x * 64).sum(), lambda x: np.ceil(x * 64).sum()),
        (lambda x: np.log(x).sum(1), lambda x: np.log(x)[:, 1:].sum(1)),
        (lambda x: (np.sqrt(x) @ x.T).argmax(1), lambda x: (np.sqrt(x) @ x.T).argmin(1)),
        (lambda x: x / 3, lambda x: x * 0.35),
    ],
    ids=["lost term", "count", "steps", "NaN", "decided by NaN", "wrong constant"],
)
def test_small_faults_are_found(reference, candidate, dtype):
    assert "result 0 differs" in problem(reference, candidate, dtype)


def test_a_change_of_precision_is_found():
    assert "rounded otherwise" in problem(np.tanh, lambda x: rounded(np.tanh(x)), np.float32)
    assert "rounded otherwise" in problem(lambda x: np.tanh(rounded(x)), np.tanh, np.float32)


@pytest.mark.parametrize("backend", ["numpy", "xla"])
@pytest.mark.parametrize(
    "decide", [lambda y: y > 0, lambda y: y.argmax(1), lambda y: np.where(y > 0, y + 1, y)]
)
def test_a_decision_on_a_partitioned_product_passes(tmp_path, decide, backend):
    specs = meshir.Spec((64, 256), BF16, MESH.sharding(None, "x")), meshir.Spec((256, 64), BF16)
    (path := tmp_path / "p.mlir").write_text(str(meshir.trace(lambda a, w: decide(a @ w), *specs)))
    status, _, stderr = command("run", path, "--compare", "--backend", backend)
    assert (status, stderr) == (0, "")


def with_custom_call(first, target, element, result="8x64", rule="([i, j])->([i, j]) {i=8, j=64}"):
    given, made = f"tensor<8x64x{element}>", f"tensor<{result}x{element}>"
    return f"""sdy.mesh @mesh = <["x"=4]>
    func.func @main(%a: {given} {{sdy.sharding = #sdy.sharding<@mesh, [{{}}, {{"x"}}]>}}) -> {made} {{
      %b = stablehlo.{first} %a : {given}
      %c = stablehlo.custom_call @{target}(%b) {{sdy.sharding_rule = #sdy.op_sharding_rule<{rule}, custom>}} : ({given}) -> {made}
      return %c : {made}
    }}"""


@pytest.fixture(autouse=True)
def targets():
    def over_mean(x):
        return (x.astype("f4") / x.astype("f4").mean(1, keepdims=True)).astype(x.dtype)

    meshir.register_custom_call("over_mean", over_mean)
    meshir.register_custom_call("row_sums", lambda x: x.astype("f4").sum(1).astype(x.dtype))


@pytest.mark.parametrize(
    ("first", "element"), [("exponential", "bf16"), ("log", "f32"), ("log", "bf16")]
)
def test_a_wrong_rule_is_named(tmp_path, first, element):
    (path := tmp_path / "p.mlir").write_text(with_custom_call(first, "over_mean", element))
    status, _, stderr = command("run", path, "--compare")
    assert status == 1
    assert "'stablehlo.custom_call' op is the first to differ" in stderr


@pytest.mark.parametrize("element", ["bf16", "f32"])
def test_a_custom_call_may_round_its_partial_sums(element):
    rule = "([i, j])->([i]) {i=8, j=64} reduction={j}"
    module = meshir.parse(with_custom_call("negate", "row_sums", element, "8", rule))
    for seed in range(5):
        found = compare_partitioned(module, *random_inputs(find_entry(module), seed)).comparison
        assert found.agrees
        assert found.largest_difference > 0


def test_results_that_are_all_nan_are_no_pass(tmp_path):
    (path := tmp_path / "p.mlir").write_text(with_custom_call("log", "over_mean", "f32"))
    np.save(tmp_path / "x.npy", np.full((8, 64), -1, np.float32))
    status, stdout, stderr = command("run", path, "--compare", "-i", tmp_path / "x.npy")
    assert (status, stdout) == (1, "")
    assert "nothing was tested" in stderr


def test_verify_values_says_when_it_tested_nothing(tmp_path):
    module = meshir.trace(lambda x: np.log(-1 - x * x), meshir.Spec((4,), np.float32))
    (path := tmp_path / "p.mlir").write_text(str(module))
    assert "not verified, as every float" in command("opt", path, "--cse", "--verify-values").stderr


@pytest.mark.parametrize("sample", ["mlp", "loop", "manual_matmul"])
def test_a_widened_program_is_valid_and_computes_the_same(sample):
    module = meshir.parse((ROOT / f"samples/{sample}.mlir").read_text())
    inputs = random_inputs(find_entry(module))
    wide = meshir.parse(str(Widening(module.clone()).module))
    (result,) = meshir.evaluate(wide, *widened(tuple(inputs)))
    assert result.dtype == np.float64
    np.testing.assert_allclose(result, meshir.evaluate(module, *inputs)[0], 1e-3, 1e-4)

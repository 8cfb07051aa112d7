"""The ops that move elements, on seeded random programs, against jaxlib."""

import random

import numpy as np
import pytest
from movement_programs import GENERATORS, generate, mutate, random_array
from on_xla import run_on_xla

import meshir
from meshir.ir.arrays import dtype_of
from support import assert_round_trips_like_jaxlib, jaxlib_error_line, jaxlib_text, transformed

WITH_RULES = [
    "broadcast_in_dim",
    "concatenate",
    "dynamic_slice",
    "dynamic_update_slice",
    "gather",
    "pad",
    "reshape",
    "reverse",
    "scatter",
    "slice",
    "transpose",
]
WITHOUT_ARITHMETIC = sorted({*WITH_RULES, "iota"} - {"scatter"})
STATIC_TWINS = {
    "dynamic_broadcast_in_dim": "broadcast_in_dim",
    "dynamic_gather": "gather",
    "dynamic_iota": "iota",
    "dynamic_pad": "pad",
    "dynamic_reshape": "reshape",
    "real_dynamic_slice": "slice",
}
ELEMENTS = ["f32", "i1", "i8", "ui16", "i64", "f16", "bf16", "f64", "complex<f32>"]


def seeds(name, count):
    """The ops with the most cases get the most programs."""
    return range(count * (4 if name.endswith(("gather", "scatter", "reshape")) else 1))


def run(program, seed):
    """Random inputs, which cannot be written to, and our result for them."""
    module, rng = meshir.parse(str(program)), random.Random(seed)
    arguments = next(iter(module.regions[0].block)).arguments
    arrays = [random_array(rng, x.shape, dtype_of(x.element_type)) for x in arguments]
    for array in arrays:
        array.flags.writeable = False
    return arrays, meshir.evaluate(module, *arrays)[0]


def assert_same(actual, expected, program):
    assert (actual.dtype, actual.tolist()) == (expected.dtype, expected.tolist()), str(program)


@pytest.mark.parametrize("name", GENERATORS)
def test_round_trips(name):
    programs = [generate(name, random.Random(seed)) for seed in range(12)]
    # jaxlib cannot read back its own custom form of a dynamic_slice of a scalar.
    kept = [program for program in programs if name != "dynamic_slice" or program.result.shape]
    assert_round_trips_like_jaxlib(in_one_module(kept))


def in_one_module(programs):
    return "\n".join(str(p).replace("@main", f"@f{index}") for index, p in enumerate(programs))


@pytest.mark.parametrize("name", GENERATORS)
def test_accepts_what_jaxlib_accepts(name):
    verdicts = set()
    for seed in seeds(name, 50):
        rng = random.Random(seed)
        program = generate(name, rng)
        for _ in range(rng.randint(1, 2)):
            mutate(program, rng)
        try:
            meshir.parse(str(program))
            line = None
        except meshir.Error as error:
            line = error.line
        assert line == jaxlib_error_line(str(program)), str(program)
        verdicts.add(line is None)
    assert verdicts == {True, False}


@pytest.mark.parametrize("conservative", ["false", "true"])
@pytest.mark.parametrize("name", WITH_RULES)
def test_sharding_rules(name, conservative):
    text = in_one_module(generate(name, random.Random(seed)) for seed in seeds(name, 30))
    passes = f"sdy-populate-op-sharding-rules{{conservative-propagation={conservative}}}"
    ours = jaxlib_text(transformed(text, passes).to_text(generic=True))
    assert "op_sharding_rule" in ours
    assert ours.splitlines() == jaxlib_text(text, passes).splitlines()


@pytest.mark.parametrize("operands", ["a b", "a x", "x a", "a y", "x x", "a c", "a c x", "a"])
def test_sharding_rule_of_joined_slices(operands):
    values = [f"%{name}" for name in operands.split()]
    sizes = [8 if name in "xy" else 4 for name in operands.split()]
    text = f"""func.func @main(%x: tensor<8xf32>, %y: tensor<8xf32>) {{
      %a = stablehlo.slice %x [0:4] : (tensor<8xf32>) -> tensor<4xf32>
      %b = stablehlo.slice %x [4:8] : (tensor<8xf32>) -> tensor<4xf32>
      %c = stablehlo.slice %y [4:8] : (tensor<8xf32>) -> tensor<4xf32>
      %0 = stablehlo.concatenate {", ".join(values)}, dim = 0
        : ({", ".join(f"tensor<{size}xf32>" for size in sizes)}) -> tensor<{sum(sizes)}xf32>
      return
    }}"""
    passes = "sdy-populate-op-sharding-rules"
    assert jaxlib_text(str(transformed(text, passes))) == jaxlib_text(text, passes)


@pytest.mark.parametrize("name", [*WITHOUT_ARITHMETIC, "broadcast", "torch_index_select"])
def test_evaluates_like_xla(name):
    for seed in seeds(name, 5):
        program = generate(name, random.Random(seed), ELEMENTS[seed % len(ELEMENTS)])
        arrays, ours = run(program, seed)
        if name == "torch_index_select":  # what is out of range is unspecified
            arrays[1] = arrays[1].clip(0, arrays[0].shape[program.attributes["dim"]] - 1)
            (ours,) = meshir.evaluate(meshir.parse(str(program)), *arrays)
        assert_same(ours, run_on_xla(str(program), *arrays)[0], program)


@pytest.mark.parametrize("name", ["gather", "pad", "scatter"])
def test_evaluates_like_the_reference_interpreter(name):
    """Unlike XLA it keeps, as the spec says, the inside part of a window scattered over an edge."""
    mlir = pytest.importorskip("jax._src.interpreters.mlir")
    from jaxlib.mlir import ir
    from jaxlib.mlir.dialects import stablehlo

    with mlir.make_ir_context():
        for seed in seeds(name, 30):
            program = generate(name, random.Random(seed), ["i32", "i64"][seed % 2])
            if name == "scatter" and depends_on_schedule(program):
                continue
            arrays, ours = run(program, seed)
            inputs = [ir.DenseElementsAttr.get(array) for array in arrays]
            (expected,) = stablehlo.eval_module(ir.Module.parse(str(program)), inputs)
            assert expected == ir.DenseElementsAttr.get(ours.copy()), str(program)


def depends_on_schedule(scatter):
    """The order of updates is left open. Ours and the reference's agree if windows come last."""
    window = scatter.attributes["scatter_dimension_numbers"]["update_window_dims"]
    windows_last = not window or window[0] + len(window) == len(scatter.operands[2].shape)
    is_commutative = "return %c" in scatter.body and "multiply" not in scatter.body
    return not (windows_last or is_commutative)


@pytest.mark.parametrize(("name", "twin"), STATIC_TWINS.items())
def test_dynamic_ops_equal_their_static_twins(name, twin):
    for seed in range(12):
        dynamic, static = (generate(op, random.Random(seed)) for op in (name, twin))
        dynamic.result.shape = ["?"] * len(dynamic.result.shape)
        assert_same(run(dynamic, seed)[1], run(static, seed)[1], dynamic)


@pytest.mark.parametrize("element", ["f8E5M2", "f8E4M3FN", "i4"])
@pytest.mark.parametrize("name", WITHOUT_ARITHMETIC)
def test_narrow_elements_move_like_wide_ones(name, element):
    for seed in range(4):
        narrow, wide = (generate(name, random.Random(seed), type) for type in (element, "f32"))
        assert_same(run(narrow, seed)[1].astype(np.float32), run(wide, seed)[1], narrow)


@pytest.mark.parametrize("name", WITH_RULES)
def test_folds_keep_values(name):
    for seed in range(25):
        program = generate(name, random.Random(seed))
        op = next(iter(meshir.parse(str(program)).regions[0].block)).body.returned[0].op
        if (folded := op.fold()) is not None:
            arrays, result = run(program, seed)
            assert_same(arrays[(folded[0] if name == "scatter" else folded).index], result, program)

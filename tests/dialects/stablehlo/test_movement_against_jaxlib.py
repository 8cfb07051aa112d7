"""The ops that move elements, on seeded random programs, against jaxlib."""

import random

import numpy as np
import pytest
from dialects.stablehlo.movement_programs import GENERATORS, generate, mutate, random_array
from on_xla import run_on_xla
from support import assert_round_trips_like_jaxlib, jaxlib_error_line, jaxlib_text, transformed

import meshir
from meshir.ir.arrays import dtype_of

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


@pytest.mark.parametrize("name", [*WITH_RULES, "broadcast", "iota", "torch_index_select"])
def test_evaluates_like_xla(name):
    for seed in seeds(name, 6):
        element = ELEMENTS[seed % (len(ELEMENTS) - (name == "scatter"))]
        program = generate(name, random.Random(seed), element)
        arrays, _ = run(program, seed)
        if name == "torch_index_select":  # what is out of range is unspecified
            arrays[1] = arrays[1].clip(0, arrays[0].shape[program.attributes["dim"]] - 1)
        elif name == "scatter":
            arrays[1] = without_straddling(program, *arrays)
        (ours,) = meshir.evaluate(meshir.parse(str(program)), *arrays)
        assert_same(ours, run_on_xla(str(program), *arrays)[0], program)


def without_straddling(program, x, indices, updates):
    """XLA drops all of a window that is partly outside, so move those wholly outside."""
    window, inserted, batching, _, index_map, at = program.attributes[
        "scatter_dimension_numbers"
    ].values()
    kept = [dim for dim in range(x.ndim) if dim not in inserted + batching]
    sizes = {dim: updates.shape[position] for dim, position in zip(kept, window)}
    last = np.array([x.shape[dim] - sizes.get(dim, 1) for dim in index_map], np.int32)
    last = last.reshape([-1 if dim == at else 1 for dim in range(indices.ndim)])
    return np.where(indices < -1, -99, indices % (last + 1)).astype(np.int32)


@pytest.mark.parametrize(("name", "twin"), STATIC_TWINS.items())
def test_dynamic_ops_equal_their_static_twins(name, twin):
    for seed in range(12):
        dynamic, static = (generate(op, random.Random(seed)) for op in (name, twin))
        dynamic.result.shape = ["?"] * len(dynamic.result.shape)
        assert_same(run(dynamic, seed)[1], run(static, seed)[1], dynamic)


@pytest.mark.parametrize("element", ["f8E5M2", "f8E4M3FN", "i4"])
@pytest.mark.parametrize("name", sorted({*WITH_RULES, "iota"} - {"scatter"}))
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

"""Block-scaled and sparse dots, held against loops over their elements."""

import numpy as np
import pytest

import meshir
from meshir.ir.arrays import type_of

RNG = np.random.default_rng(0)


def floats(*shape):
    return RNG.normal(size=shape).astype(np.float32)


def program(arrays, configs, sharding="{}, {}"):
    types = [str(type_of(array)) for array in arrays]
    arguments = [f"%a{i}: {type}" for i, type in enumerate(types)]
    arguments[0] += f" {{sdy.sharding = #sdy.sharding<@mesh, [{sharding}]>}}"
    extras = ", ".join(f"%a{i}" for i in range(2, len(arrays)))
    return f"""sdy.mesh @mesh = <["x"=2, "y"=2]>
    func.func @main({", ".join(arguments)}) -> tensor<4x6xf32> {{
      %0 = stablehlo.dot_general %a0, %a1, [{extras}], contracting_dims = [1] x [0] {{{configs}}}
        : ({", ".join(types)}) -> tensor<4x6xf32>
      return %0 : tensor<4x6xf32>
    }}"""


def scaled(sides):
    return f"block_scaling_config = #stablehlo.block_scaling_config<{sides}>"


def sparse(stride=1, dimension=1):
    side = f"num_non_zero = 1, block_size = 4, dimension = {dimension}, stride = {stride}, idx = 2"
    return f"sparsity_config = #stablehlo.sparsity_config<lhs = <{side}>>"


def densified(stored, slots, stride):
    dense = np.zeros((4, 16), np.float32)
    for (row, k), value in np.ndenumerate(stored):
        dense[row, k // stride * 4 * stride + slots[row, k] * stride + k % stride] = value
    return dense


A, B, S, Z, T, K = (
    floats(4, 16),
    floats(16, 6),
    floats(4, 4),
    floats(4, 4),
    floats(2, 6),
    np.r_[:16],
)
STORED, SLOTS = floats(4, 4), RNG.integers(0, 4, (4, 4), np.int32)
STRIDED = [0, 0, 1, 1, 0, 0, 1, 1, 2, 2, 3, 3, 2, 2, 3, 3]
CASES = {
    "both sides": (
        [A, B, S, Z, T],
        scaled("lhs = <scale_idx = 2, zero_idx = 3>, rhs = <scale_idx = 4>"),
        ((A - Z[:, K // 4]) * S[:, K // 4]) @ (B * T[K // 8]),
    ),
    "strided": (
        [A, B, S],
        scaled("lhs = <scale_idx = 2, strides = [0, 4], steps = [0, 2]>"),
        (A * S[:, STRIDED]) @ B,
    ),
    "padded": (
        [A, B, S],
        scaled("lhs = <scale_idx = 2, block_sizes = [1, 6]>"),
        (A * S[:, K // 6]) @ B,
    ),
    "one scale for two rows": (
        [A, B, S[:2, :1]],
        scaled("lhs = <scale_idx = 2>"),
        (A * S[[0, 0, 1, 1], :1]) @ B,
    ),
    "sparse": ([STORED, B, SLOTS], sparse(), densified(STORED, SLOTS, 1) @ B),
    "sparse and scaled": (
        [STORED, B, SLOTS, S[:, :2]],
        f"{scaled('lhs = <scale_idx = 3>')}, {sparse(2)}",
        densified(STORED * S[:, [0, 0, 1, 1]], SLOTS, 2) @ B,
    ),
}
each_case = pytest.mark.parametrize(("arrays", "configs", "expected"), CASES.values(), ids=CASES)


@each_case
@pytest.mark.parametrize("passes", ["optimize,fuse", "partition"])
@pytest.mark.parametrize("sharding", ['{"x"}, {"y"}', '{}, {"x", "y"}', '{"x", "y"}, {}'])
def test_values(arrays, configs, expected, passes, sharding):
    module = meshir.parse(program(arrays, configs, sharding))
    np.testing.assert_allclose(meshir.evaluate(module, *arrays)[0], expected, atol=1e-4)
    meshir.run_passes(module, passes)
    np.testing.assert_allclose(meshir.evaluate(module, *arrays)[0], expected, atol=1e-4)


@each_case
def test_both_forms_read_back(arrays, configs, expected):
    module = meshir.parse(program(arrays, configs))
    meshir.run_passes(module, "sdy-populate-op-sharding-rules")
    assert all(part in str(module) for part in configs.split(", sparsity"))
    for generic in (False, True):
        assert str(meshir.parse(module.to_text(generic=generic))) == str(module)


def test_whole_blocks_are_multiplied_where_they_lie():
    module = meshir.parse(program(*CASES["both sides"][:2], '{"x"}, {"y"}'))
    meshir.run_passes(module, "partition")
    assert "(tensor<2x8xf32>, tensor<8x6xf32>, tensor<2x2xf32>" in str(module)


def test_derivative_and_batch():
    arrays, configs, expected = CASES["strided"]
    module = meshir.parse(program(arrays, configs))
    gradient = meshir.grad(lambda a: module(a, B, S).sum())(A)
    np.testing.assert_allclose(gradient, B.sum(1) * S[:, STRIDED], atol=1e-4)
    both = meshir.vmap(lambda s: module(A, B, s))(np.stack([S, 2 * S]))
    np.testing.assert_allclose(both, [expected, 2 * expected], atol=1e-4)


@pytest.mark.parametrize(
    ("extra", "configs", "message"),
    [
        (S, "", r"name the operands \[2\] once each"),
        (S, scaled(""), "needs an lhs or an rhs"),
        (S[0], scaled("lhs = <scale_idx = 2>"), "must have the rank"),
        (S[:, :3], scaled("lhs = <scale_idx = 2>"), "3 scales do not divide"),
        (S, scaled("lhs = <scale_idx = 2, block_sizes = [1, 2]>"), "do not cover"),
        (S, scaled("lhs = <scale_idx = 2, strides = [0, 3], steps = [0, 2]>"), "do not tile"),
        (SLOTS, sparse(dimension=0), "must be a contracting one"),
        (SLOTS, sparse(), "must have equal sizes"),
    ],
)
def test_faults(extra, configs, message):
    with pytest.raises(meshir.Error, match=message):
        meshir.parse(program([A, B, extra], configs))

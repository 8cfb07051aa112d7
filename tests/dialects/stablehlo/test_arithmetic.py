"""Contractions, reductions, windows, sorts and solves on hand-made cases."""

import tracemalloc

import ml_dtypes
import numpy as np
import pytest
from arithmetic_programs import applying, comparing, disguised, region
from on_xla import program

import meshir
from meshir.dialects import stablehlo as hlo
from meshir.dialects.stablehlo import products
from meshir.dialects.stablehlo.combiner import combining_op
from meshir.dialects.stablehlo.sort_keys import sort_keys
from meshir.ir.arrays import type_of
from meshir.ir.blocks import Block
from meshir.ir.types import BF16, F32, I32, TensorType

RNG = np.random.default_rng(0)
MATMUL = "stablehlo.dot_general %a, %b, contracting_dims = [1] x [0]"
# Keeps the later value: associative, but not commutative.
LAST_NONZERO = region(
    ["i32"] * 2,
    "%zero = stablehlo.constant dense<0> : T"
    " %p = stablehlo.compare EQ, %b, %zero : (T, T) -> tensor<i1>"
    " %x = stablehlo.select %p, %a, %b : tensor<i1>, T stablehlo.return %x : T",
)


def parse(op, arrays, *results):
    """`op` uses the arrays as `%a`, `%b` and so on; in its regions those names are `%ra`, ..."""
    results = [f"tensor<{result}>" for result in results]
    types = ", ".join(str(type_of(np.asarray(x))) for x in arrays)
    head, brace, tail = op.partition("({")
    for name in "abcd":
        tail = tail.replace(f"%{name}", f"%r{name}")
    statement = f"{head}{brace}{tail} : ({types}) -> ({', '.join(results)})", *results
    return meshir.parse(program(list(map(np.asarray, arrays)), [statement]))


def run(op, arrays, result):
    return meshir.evaluate(parse(op, arrays, result), *arrays)[0]


def only_op(module):
    return next(op for op in module.walk() if op.name.startswith("stablehlo.") and op.operands)


def reduce(body, dims="0"):
    return f'"stablehlo.reduce"(%a, %b) ({body}) {{dimensions = array<i64: {dims}>}}'


def reduce_window(body, size, rest=""):
    attributes = f"window_dimensions = array<i64: {size}>{rest}"
    return f'"stablehlo.reduce_window"(%a, %b) ({body}) {{{attributes}}}'


def values(*types):
    return Block(TensorType(shape, element) for shape, element in types).arguments


def jax_module(function, *arrays):
    jax = pytest.importorskip("jax")
    return meshir.parse(jax.jit(function).lower(*arrays).as_text())


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int32, np.int64, np.uint64])
def test_large_integer_dots_wrap_exactly(dtype):
    limits = np.iinfo(dtype)
    a, b = RNG.integers(limits.min, limits.max, (2, 20, 20), dtype)
    exact = a.astype(object) @ b.astype(object) % (1 << 64)
    result = run(MATMUL, [a, b], f"20x20x{type_of(a).element_type}")
    np.testing.assert_array_equal(result, exact.astype(np.uint64).astype(dtype))


def test_narrow_floats_accumulate_in_f32():
    ones, zero = np.ones((1, 1024), ml_dtypes.bfloat16), np.zeros((), ml_dtypes.bfloat16)
    assert run(MATMUL, [ones, ones.T], "1x1xbf16") == 1024
    assert run(reduce(applying("add", "bf16"), "1"), [ones, zero], "1xbf16") == 1024


def test_four_bit_integers_wrap_unless_the_result_is_wider():
    x = np.full((1, 3), 7, ml_dtypes.int4)
    assert run(MATMUL, [x, x.T], "1x1xi32") == 147
    assert run(MATMUL, [x, x.T], "1x1xi4").astype(int) == 3
    zero = np.zeros((), x.dtype)
    assert run(reduce(applying("add", "i4"), "1"), [x, zero], "1xi4").astype(int) == 5
    assert run(reduce(applying("add", "i32"), "1"), [x, zero], "1xi32") == 21


def test_a_dot_of_transposed_operands_copies_neither():
    a, b = np.ones((2, 2048, 32), np.float32)
    op = only_op(parse(MATMUL.replace("[1]", "[0]"), [a, b], "32x32xf32"))
    tracemalloc.start()
    result = op.evaluate(a, b)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert (result == 2048).all() and peak < a.nbytes / 2


def test_einsums():
    a, b = RNG.integers(0, 9, (2, 3, 3), np.int32)
    product = run('stablehlo.einsum %a, %b, config = "ab,cb->ac"', [a, b], "3x3xi32")
    np.testing.assert_array_equal(product, a @ b.T)
    assert run('stablehlo.unary_einsum %a, config = "aa->"', [a], "i32") == a.trace()
    with pytest.raises(meshir.Error, match=r"does not fit the shapes \[3, 3\]"):
        run('stablehlo.unary_einsum %a, config = "abc->a"', [a], "3xi32")
    with pytest.raises(meshir.Error, match=r"gives the shape \[3\], not tensor<4xi32>"):
        run('stablehlo.unary_einsum %a, config = "ab->a"', [a], "4xi32")


def test_a_convolution_in_pieces_is_the_same(monkeypatch):
    op = (
        "stablehlo.convolution(%a, %b) dim_numbers = [b, f, 0, 1]x[o, i, 0, 1]->[b, f, 0, 1],"
        " window = {} {feature_group_count = 2, batch_group_count = 1}"
    )
    arrays = [RNG.integers(0, 9, shape, np.int32) for shape in ((3, 4, 7, 7), (6, 2, 3, 3))]
    whole = run(op, arrays, "3x6x5x5xi32")
    monkeypatch.setattr(products, "_MOST_PATCH_ELEMENTS", 10)
    np.testing.assert_array_equal(run(op, arrays, "3x6x5x5xi32"), whole)


def test_dynamic_sizes_come_from_the_arrays():
    module = meshir.parse(
        """func.func @main(%a: tensor<?x?xf32>, %b: tensor<?x?xf32>) -> tensor<?xf32> {
          %z = stablehlo.constant dense<0.0> : tensor<f32>
          %0 = stablehlo.dot %a, %b : (tensor<?x?xf32>, tensor<?x?xf32>) -> tensor<?x?xf32>
          %1 = stablehlo.reduce(%0 init: %z) applies stablehlo.add across dimensions = [1]
            : (tensor<?x?xf32>, tensor<f32>) -> tensor<?xf32>
          return %1 : tensor<?xf32>
        }"""
    )
    for rows, depth in ((2, 3), (0, 3), (2, 0)):
        a, b = np.ones((rows, depth), np.float32), np.ones((depth, 4), np.float32)
        assert meshir.evaluate(module, a, b)[0].tolist() == [4 * depth] * rows
    with pytest.raises(meshir.Error, match="contracting dimensions must have equal sizes"):
        meshir.evaluate(module, np.ones((2, 1), np.float32), np.ones((3, 4), np.float32))


@pytest.mark.parametrize(("name", "start"), [("maximum", -np.inf), ("minimum", np.inf)])
def test_extremes_order_zeros_and_keep_nan(name, start):
    x = np.array([[0.0, -0.0], [-0.0, 0.0], [-0.0, -0.0], [0.0, 0.0], [1, np.nan]], np.float32)
    result = run(reduce(applying(name, "f32"), "1"), [x, np.float32(start)], "5xf32")
    assert np.signbit(result[:4]).tolist() == [name == "minimum"] * 2 + [True, False]
    assert np.isnan(result[4])


@pytest.mark.parametrize("length", [0, 1, 32, 33, 67, 1001])
def test_long_reductions_keep_their_order(length):
    x = np.tril(np.broadcast_to(np.arange(1, length + 1, dtype=np.int32), (length + 1, length)), -1)
    result = run(reduce(LAST_NONZERO, "1"), [x, np.int32(-1)], f"{length + 1}xi32")
    assert result.tolist() == [-1, *range(1, length + 1)]


def test_a_short_reduction_is_a_left_fold():
    x = np.array([1, 2, 3, 4], np.int32)
    assert run(reduce(applying("subtract", "i32")), [x, np.int32(100)], "i32") == 90


def test_argmax_takes_the_first_maximum_or_nan():
    x = RNG.integers(0, 50, (4, 300)).astype(np.float32)
    x[1, [200, 250]] = np.nan
    (found,) = meshir.evaluate(jax_module(lambda x: x.argmax(1), x), x)
    np.testing.assert_array_equal(found, x.argmax(1))


@pytest.mark.parametrize("body", [applying("add", "i64"), disguised("add", "i64")])
def test_a_running_sum_takes_linear_memory(body):
    x = RNG.integers(0, 9, 50_001)
    op = reduce_window(body, x.size, f", padding = dense<[[{x.size - 1}, 0]]> : tensor<1x2xi64>")
    module = parse(op, [x, np.int64(0)], f"{x.size}xi64")
    tracemalloc.start()
    (result,) = meshir.evaluate(module, x, np.int64(0))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert (result == x.cumsum()).all() and peak < 20 * x.nbytes


@pytest.mark.parametrize(("size", "stride"), [(3, 1), (45, 1), (45, 7), (45, 45)])
def test_windows_keep_their_order(size, stride):
    x = (RNG.integers(1, 99, 200) * (RNG.random(200) < 0.1)).astype(np.int32)
    windows = np.lib.stride_tricks.sliding_window_view(x, size)[::stride]
    op = reduce_window(LAST_NONZERO, size, f", window_strides = array<i64: {stride}>")
    result = run(op, [x, np.int32(0)], f"{len(windows)}xi32")
    assert result.tolist() == [[0, *window[window != 0]][-1] for window in windows]


def test_wide_windows_of_narrow_floats():
    x = np.arange(80).astype(ml_dtypes.bfloat16)
    op = reduce_window(disguised("maximum", "bf16"), 40, ", window_strides = array<i64: 40>")
    assert run(op, [x, x[0]], "2xbf16").tolist() == [39, 79]


@pytest.mark.parametrize("scatter", [applying("add", "i32"), disguised("add", "i32")])
@pytest.mark.parametrize("size", [2, 40])
def test_select_and_scatter_picks_the_first_and_never_padding(scatter, size):
    x, source = RNG.integers(-9, -5, 50, np.int32), RNG.integers(1, 9, 52 + size, np.int32)
    op = (
        f'"stablehlo.select_and_scatter"(%a, %b, %c) ({comparing("GE", ["i32"])}, {scatter})'
        f" {{window_dimensions = array<i64: {size}>,"
        f" padding = dense<[[{size}, {size + 1}]]> : tensor<1x2xi64>}}"
    )
    expected = np.full(50, 100)
    for end, value in enumerate(source):
        if (window := x[(start := max(end - size, 0)) : end]).size:
            expected[start + window.argmax()] += value
    np.testing.assert_array_equal(run(op, [x, source, np.int32(100)], "50xi32"), expected)


@pytest.mark.parametrize("keys", [1, 2])
def test_the_comparators_of_jax_are_sorted_by_key(keys):
    jax = pytest.importorskip("jax")
    x = RNG.choice([np.nan, -np.nan, 0.0, -0.0, 1, -1, np.inf], (3, 40)).astype(np.float32)
    arrays = x, RNG.integers(0, 4, x.shape, np.int32), RNG.random(x.shape, np.float32)

    def function(*arrays):
        return jax.lax.sort(arrays, num_keys=keys)

    module = jax_module(function, *arrays)
    assert len(sort_keys(only_op(module).comparator, arrays)) == keys
    for got, want in zip(meshir.evaluate(module, *arrays), function(*arrays), strict=True):
        assert got.tobytes() == np.asarray(want).tobytes()


def test_a_comparator_that_is_no_ordering_still_permutes():
    x = RNG.integers(0, 20, 37, np.int32)
    result = run(f'"stablehlo.sort"(%a) ({comparing("NE", ["i32"])})', [x], "37xi32")
    assert sorted(result) == sorted(x)


def test_a_comparator_that_treats_its_sides_differently_has_no_keys():
    body = (
        "%n = stablehlo.negate %b : T %x = stablehlo.compare LT, %a, %n : (T, T) -> tensor<i1>"
        " stablehlo.return %x : tensor<i1>"
    )
    x = np.arange(3, dtype=np.int32)
    op = only_op(parse(f'"stablehlo.sort"(%a) ({region(["i32"] * 2, body)})', [x], "3xi32"))
    assert sort_keys(op.comparator, [x]) is None


def test_cholesky_gives_nan_only_for_the_matrix_that_fails():
    a = np.array([[[4, 99], [2, 10]], [[1, 0], [5, 1]]], np.float32)
    good, bad = run("stablehlo.cholesky %a, lower = true", [a], "2x2x2xf32")
    assert good.tolist() == [[2, 0], [1, 3]] and np.isnan(bad[np.tril_indices(2)]).all()


def test_constructors_work_out_the_types():
    a, b, x, w, zero = values(
        ((8, 2, 3), BF16), ((3, 8, 5), BF16), ((1, 9, 4), F32), ((3, 2, 6), F32), ((), F32)
    )
    dot = hlo.DotGeneral.of(a, b, ([2], [0]), ([0], [1]), element=F32)
    assert (dot.type, dot.flops()) == (TensorType((8, 2, 5), F32), 2 * 3 * 80)
    numbers = hlo.ConvDimensionNumbers.of("b0f", "0io", "fb0")
    conv = hlo.Convolution.of(x, w, numbers, 2, window_strides=(2,), padding=((1, 1),))
    taps = 5 * 3 - 2  # two of them fall on padding
    assert (conv.type.shape, conv.flops()) == ((6, 1, 5), 2 * taps * 2 * 6)
    total = hlo.Reduce.of(hlo.Add, x, zero, [1])
    assert (total.result.shape, total.flops()) == ((1, 4), 36)
    assert isinstance(combining_op(total.body), hlo.Add)
    pool = hlo.ReduceWindow.of(hlo.Maximum, x, zero, [1, 3, 1], window_strides=(1, 3, 1))
    assert (pool.result.shape, pool.flops()) == ((1, 3, 4), 36)
    with pytest.raises(meshir.Error, match="contracting dimensions must have equal sizes"):
        hlo.DotGeneral.of(a, b, ([1], [0]))


def test_sort_by_first():
    op = hlo.Sort.by_first(values(((4,), F32), ((4,), I32)), 0, descending=True)
    op.verify()
    arrays = np.array([1, np.nan, 1, 2], np.float32), np.arange(4, dtype=np.int32)
    assert op.execute(None, arrays)[1].tolist() == [1, 3, 0, 2]


@pytest.mark.parametrize(("start", "folds"), [(-0.0, True), (0.0, False), (1.0, False)])
def test_reducing_over_nothing_folds_only_from_the_identity(start, folds):
    (x,), initial = values(((3,), F32)), hlo.Constant.splat(TensorType((), F32), start).result
    for op in (
        hlo.Reduce.of(hlo.Add, x, initial, []),
        hlo.ReduceWindow.of(hlo.Add, x, initial, [1]),
    ):
        assert op.fold() is (x if folds else None)


def test_empty_and_trivial_shapes_fold():
    empty, column = values(((2, 0), F32), ((5, 1), F32))
    seven = hlo.Constant.splat(TensorType((), F32), 7).result
    assert hlo.Reduce.of(hlo.Add, empty, seven, [1]).fold().values() == [7, 7]
    assert hlo.DotGeneral.of(empty, empty, ([1], [1])).fold().values() == [0] * 4
    assert hlo.Sort.by_first([column], 1).fold() == [column]
    assert hlo.Sort.by_first([column], 0).fold() is None

"""What the elementwise, random and CHLO ops compute: against XLA, and where it is no guide."""

import itertools

import ml_dtypes
import numpy as np
import pytest
from on_xla import both_ways, generic, program

import meshir
from meshir.dialects import chlo
from meshir.dialects import stablehlo as hlo
from meshir.dialects.chlo import elementwise as chlo_elementwise
from meshir.dialects.stablehlo import identities
from meshir.dialects.stablehlo.numerics import convert, element_of, value_range, wide_dtype, widen
from meshir.ir.arrays import from_array, to_array, type_of
from meshir.ir.dense import DenseElements
from meshir.ir.types import BF16, I1, IntegerType, TensorType
from meshir.ir.values import Value
from meshir.ir.versions import shardy_version

INTEGERS = [ml_dtypes.int4, np.int8, np.uint32, np.int64, np.uint64]
FLOATS = [ml_dtypes.float8_e4m3fn, ml_dtypes.bfloat16, np.float32]
DTYPES = [np.dtype(found) for found in (bool, *INTEGERS, *FLOATS, np.complex64)]
OPS = [*hlo.Add.dialect.ops.values(), *chlo.Erf.dialect.ops.values()]
UNARY = [op for op in OPS if issubclass(op, hlo.Unary | chlo_elementwise.Unary)]
BINARY = [op for op in OPS if issubclass(op, hlo.Binary | chlo_elementwise.Binary)]


@pytest.fixture(autouse=True)
def quiet_numpy():
    with np.errstate(all="ignore"):
        yield


def edge_values(dtype):
    element = element_of(dtype)
    if isinstance(element, IntegerType):
        values = (*value_range(element), 0, 1, 2, 3, -1, -2, -7, element.width, element.width - 1)
        return np.array(sorted(set(map(element.wrap, values))), wide_dtype(dtype)).astype(dtype)
    if dtype.kind == "c":
        return np.array([1, -2, 1j, 3 + 2j, 4 - 2j, -0.5 + 0.25j, 1e-5 + 1e-6j], dtype)
    sizes = np.array([0, 1e-3, 0.3, 0.5, 1, 1.5, 2, 2.5, 3, 300, 3e9, np.inf])
    return np.array([*sizes, *-sizes, np.nan]).astype(dtype)


def pairs(values):
    return [grid.ravel() for grid in np.meshgrid(values, values)]


def assert_same(ours, expected, name="", exact=True):
    assert (ours.dtype, ours.shape) == (expected.dtype, expected.shape), name
    dtype, ours, expected = ours.dtype, widen(ours), widen(expected)
    if exact or ours.dtype.kind in "biu":
        np.testing.assert_array_equal(ours, expected, name)
    else:
        tolerance = max(2 * float(ml_dtypes.finfo(dtype).eps), 2e-5)
        np.testing.assert_allclose(ours, expected, tolerance, 1e-6, err_msg=name)
    if ours.dtype.kind == "f":
        zeros = (ours == 0) & (expected == 0)
        np.testing.assert_array_equal(np.signbit(ours[zeros]), np.signbit(expected[zeros]), name)


def xla_is_a_guide(op, dtype):
    """Elsewhere XLA lacks the op or departs from the spec; those have tests of their own."""
    element = element_of(dtype)
    if not hasattr(op, "kernel") or not op.elements.accepts(element):
        return False
    if op in (hlo.Exp2, hlo.Log2, chlo.Digamma) and shardy_version() == "0.10":
        return False
    if dtype.kind == "c":
        return op not in (hlo.Remainder, hlo.Cbrt, chlo.BesselI1e)
    if isinstance(element, IntegerType):
        return op is not hlo.Power and (element.width > 4 or op not in (hlo.Popcnt, chlo.Mulhi))
    if op is hlo.Complex:
        return element.bit_width >= 32
    if op.dialect is chlo.Erf.dialect:
        return op is chlo.NextAfter or (element.bit_width > 8 and op in UNARY)
    return True


def run(name, arrays, *results, attributes=""):
    text = program(arrays, [generic(name, arrays, *results, attributes=attributes)])
    outputs = meshir.evaluate(meshir.parse(text), *arrays)
    return outputs[0] if len(outputs) == 1 else outputs


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("family", [UNARY, BINARY], ids=["unary", "binary"])
def test_edge_values_match_xla(family, dtype):
    arrays = [edge_values(dtype)] if family is UNARY else pairs(edge_values(dtype))
    ops, type = [op for op in family if xla_is_a_guide(op, dtype)], type_of(arrays[0])
    statements = [
        generic(op.name, arrays, type.with_element_type(op.result_element(type.element_type)))
        for op in ops
    ]
    for op, (ours, expected) in zip(ops, both_ways(arrays, statements), strict=True):
        assert_same(ours, expected, op.name, exact=False)
        # Regions of scalars run on arrays of any shape, and folding runs on a single element.
        assert_same(
            np.asarray(op.kernel(*(x[-1, ...] for x in arrays))), ours[-1, ...], op.name, False
        )


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_conversions_match_xla(dtype):
    x = edge_values(dtype)
    targets = map(np.dtype, [*DTYPES, np.float16, ml_dtypes.uint2, ml_dtypes.float8_e5m2fnuz])
    types = [type_of(x).with_element_type(element_of(target)) for target in targets]
    statements = [generic("stablehlo.convert", [x], type) for type in types]
    if dtype in FLOATS:
        formats = [
            f"exponent_bits = {e} : i32, mantissa_bits = {m} : i32"
            for e, m in [(5, 2), (2, 1), (3, 30)]
        ]
        statements += [
            generic("stablehlo.reduce_precision", [x], type_of(x), attributes=f) for f in formats
        ]
    for statement, (ours, expected) in zip(statements, both_ways([x], statements)):
        assert_same(ours, expected, statement[0])


@pytest.mark.parametrize("dtype", list(map(np.dtype, FLOATS)), ids=str)
def test_comparisons_match_xla(dtype):
    arrays = pairs(edge_values(dtype))
    statements = [
        generic(
            "stablehlo.compare",
            arrays,
            type_of(arrays[0]).with_element_type(I1),
            attributes=f"comparison_direction = #stablehlo<comparison_direction {direction}>, compare_type = #stablehlo<comparison_type {kind}>",
        )
        for direction in ("EQ", "NE", "LT", "LE", "GT", "GE")
        for kind in ("FLOAT", "TOTALORDER")
    ]
    for statement, (ours, expected) in zip(statements, both_ways(arrays, statements)):
        assert_same(ours, expected, statement[0])


def test_zeta_and_polygamma_match_xla():
    arrays = [x.ravel() for x in np.meshgrid([0.5, 1, 2, 3, 4.5, np.nan], [-2.25, -2, 0, 0.5, 3])]
    statements = [generic(op, arrays, type_of(arrays[0])) for op in ("chlo.zeta", "chlo.polygamma")]
    for ours, expected in both_ways(arrays, statements):
        assert_same(ours, expected, exact=False)


def test_integer_power_wraps_and_truncates():
    x, y = np.int32([3, 2, -1, -1, 1, 5, 0]), np.int32([100, 64, -3, -4, -9, -1, 0])
    assert run("stablehlo.power", [x, y], type_of(x)).tolist() == [
        3**100 % 2**32 - 2**32,
        0,
        -1,
        1,
        1,
        0,
        1,
    ]


def test_bits_of_narrow_integers_stop_at_their_width():
    x = np.array([-8, -1, 7], ml_dtypes.int4)
    assert run("stablehlo.popcnt", [x], type_of(x)).tolist() == [1, 4, 3]
    assert run("chlo.mulhi", [x, x], type_of(x)).tolist() == [4, 0, 3]


def test_complex_numbers_order_by_real_and_then_imaginary_part():
    x, y = np.complex64([1 + 1j, 2]), np.complex64([1 + 2j, 1 + 5j])
    assert run("stablehlo.maximum", [x, y], type_of(x)).tolist() == [1 + 2j, 2]


def test_narrowing_a_double_rounds_once():
    just_over_a_tie = np.float64([1 + 2**-8 + 2**-40])
    assert convert(just_over_a_tie, BF16).tolist() == [1 + 2**-7]


def test_bitcast_splits_and_joins_lowest_bits_first():
    x = np.uint16([0x1234])
    for type, pieces in (("1x2xui8", [0x34, 0x12]), ("1x4xui4", [4, 3, 2, 1])):
        split = run("stablehlo.bitcast_convert", [x], f"tensor<{type}>")
        assert split.tolist() == [pieces]
        assert_same(run("stablehlo.bitcast_convert", [split], type_of(x)), x)


def test_select_and_clamp_take_scalars():
    x = np.float32([-2, 0.5, np.nan, 9])
    limited = run("stablehlo.clamp", [np.array(0, "f"), x, np.array(1, "f")], type_of(x))
    assert_same(limited, np.float32([0, 0.5, np.nan, 1]))
    assert_same(run("stablehlo.select", [np.array(False), x, -x], type_of(x)), -x)


def test_quantized_values_snap_to_their_grid():
    quantized = "tensor<3x!quant.uniform<i8:f32, 0.5:120>>"
    module = meshir.parse(f"""func.func @main(%x: tensor<3xf32>) -> tensor<3xf32> {{
      %0 = stablehlo.uniform_quantize %x : (tensor<3xf32>) -> {quantized}
      %1 = stablehlo.add %0, %0 : {quantized}
      %2 = stablehlo.uniform_dequantize %1 : ({quantized}) -> tensor<3xf32>
      return %2 : tensor<3xf32>
    }}""")
    assert meshir.evaluate(module, np.float32([-1.3, 0.2, 3]))[0].tolist() == [-3, 0, 3.5]


@pytest.mark.parametrize(("algorithm", "words"), [("THREE_FRY", 2), ("PHILOX", 2), ("DEFAULT", 3)])
def test_random_bits_match_xla(algorithm, words):
    state = np.uint64([2**63 + 12345, 2**64 - 2, 9][:words])
    attribute = f"rng_algorithm = #stablehlo<rng_algorithm {algorithm}>"
    statements = [
        generic(
            "stablehlo.rng_bit_generator",
            [state],
            type_of(state),
            f"tensor<{type}>",
            attributes=attribute,
        )
        for type in ("ui32", "3x5x3xui32", "3x4x2xui16", "3x3xui64")
    ]
    for ours, expected in both_ways([state], statements):
        assert_same(ours, expected)


def test_rng_follows_its_distribution():
    def draw(distribution, dtype):
        arrays = [np.array(2, dtype), np.array(5, dtype), np.int64([4000])]
        attribute = f"rng_distribution = #stablehlo<rng_distribution {distribution}>"
        return widen(
            run(
                "stablehlo.rng",
                arrays,
                TensorType((4000,), element_of(np.dtype(dtype))),
                attributes=attribute,
            )
        )

    assert set(draw("UNIFORM", np.int32)) == {2, 3, 4}
    uniform, normal = draw("UNIFORM", ml_dtypes.bfloat16), draw("NORMAL", np.float32)
    assert 2 <= uniform.min() < uniform.max() < 5
    np.testing.assert_allclose([uniform.mean(), normal.mean(), normal.std()], [3.5, 2, 5], atol=0.3)


def test_top_k_is_stable_and_totally_ordered():
    x = np.float32([[1, np.nan, -0.0, 1, 0.0, -np.inf]])
    values, indices = run(
        "chlo.top_k", [x], "tensor<1x5xf32>", "tensor<1x5xi32>", attributes="k = 5"
    )
    assert indices.tolist() == [[1, 0, 3, 4, 2]]
    assert_same(values, x[:, indices[0]])


def test_broadcasting_places_the_lower_rank():
    x, y = np.int32([[1, 2, 3], [4, 5, 6]]), np.int32([10, 20])
    placed = run(
        "chlo.broadcast_subtract",
        [x, y],
        type_of(x),
        attributes="broadcast_dimensions = array<i64: 0>",
    )
    assert_same(placed, x - y[:, None])
    assert_same(run("chlo.broadcast_multiply", [x[0], x], type_of(x)), x[0] * x)
    with pytest.raises(meshir.Error, match=r"cannot broadcast the shapes \[2, 3\] and \[2\]"):
        run("chlo.broadcast_add", [x, y], type_of(x))


def test_constant_like_takes_complex_values():
    value = "value = #complex.number<:f32 1.5, -2.0> : complex<f32>"
    filled = run(
        "chlo.constant_like", [np.int8([0, 0])], "tensor<2xcomplex<f32>>", attributes=value
    )
    assert filled.tolist() == [1.5 - 2j] * 2


def test_scan_stacks_in_place_when_reversed():
    module = meshir.parse("""func.func @main(%x: tensor<2x3xi32>, %c: tensor<2xi32>) -> (tensor<2x3xi32>, tensor<2xi32>) {
      %0:2 = chlo.scan(%x) inits (%c) dimension=1 attributes {is_reverse = true} {
      ^bb0(%column: tensor<2xi32>, %total: tensor<2xi32>):
        %1 = stablehlo.add %column, %total : tensor<2xi32>
        stablehlo.return %total, %1 : tensor<2xi32>, tensor<2xi32>
      } : (tensor<2x3xi32>, tensor<2xi32>) -> (tensor<2x3xi32>, tensor<2xi32>)
      return %0#0, %0#1 : tensor<2x3xi32>, tensor<2xi32>
    }""")
    stacked, total = meshir.evaluate(module, np.int32([[1, 2, 3], [4, 5, 6]]), np.int32([0, 100]))
    assert (stacked.tolist(), total.tolist()) == ([[5, 3, 0], [111, 106, 100]], [6, 115])


@pytest.mark.parametrize(
    ("ragged", "rhs_shape", "formula"),
    [(1, (2, 4, 3, 2), "bmk,bkng,bgm->bmn"), (2, (2, 4, 3), "bmk,bkn,bgk->gbmn")],
)
def test_ragged_dot_is_a_masked_contraction(ragged, rhs_shape, formula):
    random = np.random.default_rng(0)
    lhs, rhs, sizes = (
        random.integers(9, size=(2, 4, 4)),
        random.integers(9, size=rhs_shape),
        np.int32([[1, 2], [0, 4]]),
    )
    masks = np.array([[[1, 0, 0, 0], [0, 1, 1, 0]], [[0, 0, 0, 0], [1, 1, 1, 1]]])
    expected = np.einsum(formula, lhs, rhs, masks)
    numbers = f"""ragged_dot_dimension_numbers = #chlo.ragged_dot<
      lhs_batching_dimensions = [0], rhs_batching_dimensions = [0], lhs_contracting_dimensions = [2],
      rhs_contracting_dimensions = [1], lhs_ragged_dimensions = [{ragged}], rhs_group_dimensions = {[3] * (ragged == 1)}>"""
    assert_same(
        run("chlo.ragged_dot", [lhs, rhs, sizes], type_of(expected), attributes=numbers), expected
    )


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_folds_keep_every_bit(dtype):
    x = edge_values(dtype)
    type, element = type_of(x), element_of(dtype)
    unknown = Value(type, None, 0)
    special = [
        identities.zero,
        identities.minus_zero,
        identities.all_bits,
        identities.least,
        identities.greatest,
    ]
    splats = [
        DenseElements.splat(type, found) for pick in special if (found := pick(element)) is not None
    ]
    constants = {
        hlo.Constant(splat).result: to_array(splat)
        for splat in [*splats, DenseElements.splat(type, 1)]
    }
    arrays, folds = {unknown: x, **constants}, 0
    ops = [op for op in BINARY if op.elements.accepts(element)]
    for op_class, operands in itertools.product(ops, itertools.product(arrays, repeat=2)):
        op = op_class(*operands)
        if unknown in operands and (folded := op.fold()) is not None:
            found = arrays[folded] if isinstance(folded, Value) else to_array(folded)
            exact = dtype.kind != "c"  # NumPy's complex arithmetic is not fused alike on all paths
            assert_same(found, op.evaluate(*map(arrays.get, operands)), op.name, exact)
            folds += 1
    assert folds >= 3


def test_what_only_looks_like_an_identity_stays():
    def folded(op, x, constant):
        return op(Value(type_of(x), None, 0), hlo.Constant(from_array(constant)).result).fold()

    assert folded(hlo.Add, np.float32([1]), np.float32([0])) is None
    assert folded(hlo.Multiply, np.float32([1]), np.float32([0])) is None
    assert folded(hlo.And, np.int32([1]), np.int32([1])) is None


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_a_reduction_can_use_the_ufunc_and_the_identity(dtype):
    element, (x, y) = element_of(dtype), pairs(edge_values(dtype))
    for op in (op for op in BINARY if issubclass(op, hlo.Monoid) and op.elements.accepts(element)):
        if (ufunc := op.ufunc(dtype)) is not None:
            np.testing.assert_array_equal(widen(ufunc(x, y)), widen(op.kernel(x, y)), op.name)
        if (identity := op.identity(element)) is not None:
            assert_same(
                op.kernel(to_array(DenseElements.splat(type_of(x), identity)), x), x, op.name
            )
        else:
            assert dtype.kind == "c"

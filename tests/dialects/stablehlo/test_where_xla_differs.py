"""Cases of docs/running.md in which the interpreter and XLA part ways."""

import numpy as np
import pytest
from on_xla import both_ways, generic

import meshir
from meshir.ir.arrays import type_of

HERMITIAN = np.array([[4, 2 - 2j], [2 + 2j, 11]], np.complex64)
FACTOR = np.array([[2, 0], [1 + 1j, 3]])


@pytest.mark.parametrize(
    ("window", "by_specification", "by_xla"),
    [
        ("padding = dense<1> : tensor<1x2xi64>", [201, 103, 202], [101, 103, 102]),
        ("base_dilations = array<i64: 2>", [201, 202], [101, 102]),
    ],
)
def test_reduce_window_pads_with_the_initial_value(window, by_specification, by_xla):
    result = f"tensor<{len(by_xla)}xf32>"
    op = f""""stablehlo.reduce_window"(%a, %b) ({{
    ^bb0(%x: tensor<f32>, %y: tensor<f32>):
      %sum = stablehlo.add %x, %y : tensor<f32>
      stablehlo.return %sum : tensor<f32>
    }}) {{window_dimensions = array<i64: 2>, {window}}} : (tensor<2xf32>, tensor<f32>) -> {result}"""
    ((ours, theirs),) = both_ways([np.float32([1, 2]), np.array(100, np.float32)], [(op, result)])
    assert (ours.tolist(), theirs.tolist()) == (by_specification, by_xla)


def factors(a, lower="true"):
    op = generic("stablehlo.cholesky", [a], type_of(a), attributes=f"lower = {lower}")
    return both_ways([a], [op])[0]


@pytest.mark.parametrize(("lower", "expected"), [("true", FACTOR), ("false", FACTOR.conj().T)])
def test_cholesky_agrees_on_a_hermitian_matrix(lower, expected):
    for found in factors(HERMITIAN, lower):
        np.testing.assert_allclose(found, expected, atol=1e-6)


def test_cholesky_ignores_imaginary_parts_on_the_diagonal():
    ours, theirs = factors(HERMITIAN + 1j * np.eye(2, dtype=np.complex64))
    np.testing.assert_allclose(ours, FACTOR, atol=1e-6)
    assert theirs.diagonal().imag.all()


def test_cholesky_of_an_indefinite_matrix_is_nan_in_its_triangle():
    ours, theirs = factors(-HERMITIAN)
    assert np.isnan(ours).tolist() == [[True, False], [True, True]]
    assert np.isnan(theirs).all()


def body(op):
    return f"""({{ ^bb0(%x: tensor<f32>, %y: tensor<f32>):
      %z = stablehlo.{op} %x, %y : tensor<f32>
      stablehlo.return %z : tensor<f32> }})"""


F1, F2, F4, F22 = (f"tensor<{shape}xf32>" for shape in (1, 2, 4, "2x2"))
SCATTER = f""""stablehlo.scatter"(%a, %b, %c) {body("add")} {{scatter_dimension_numbers =
  #stablehlo.scatter<update_window_dims = [0], scatter_dims_to_operand_dims = [0]>}}"""
WINDOW = f""""stablehlo.reduce_window"(%a, %b) {body("add")}
  {{window_dimensions = array<i64: 3>, padding = dense<1> : tensor<1x2xi64>}}"""
# The op, its types, operands on which XLA differs, and operands on which it does not.
DISPUTES = [
    (SCATTER, [F4, "tensor<1xi32>", F2, F4], ["0.0", "3", "7.0"], ["0.0", "2", "7.0"]),
    (WINDOW, [F2, "tensor<f32>", F2], ["1.0", "100.0"], ["1.0", "0.0"]),
    ('"stablehlo.power"(%a, %b)', ["tensor<2xi32>"] * 3, ["3", "[1, 65]"], ["3", "[1, 63]"]),
    ('"stablehlo.log"(%a)', [F1, F1], ["1.0e-40"], ["1.0e-30"]),
    ('"stablehlo.multiply"(%a, %b)', [F1] * 3, ["1.0e-20"] * 2, ["1.0e-10"] * 2),
    ('"stablehlo.convert"(%a)', ["tensor<i32>", "tensor<bf16>"], ["16842753"], ["16842757"]),
    ('"stablehlo.cholesky"(%a)', [F22, F22], ["-1.0"], ["[[4.0, 0.0], [0.0, 1.0]]"]),
    ('"stablehlo.reduce_precision"(%a) {exponent_bits = 5 : i32, mantissa_bits = 0 : i32}',
     [F1, F1], ["0x7FC00000"], ["3.0"]),
    ('"stablehlo.maximum"(%a, %b)', ["tensor<complex<f32>>"] * 3, ["(1.0, 1.0)", "(1.0, 2.0)"], []),
    ('"stablehlo.popcnt"(%a)', ["tensor<i4>"] * 2, ["-1"], []),
]  # fmt: skip


def folds(op, types, literals):
    *operands, result = types
    lines = [
        f"%{n} = stablehlo.constant dense<{x}> : {t}" for n, x, t in zip("abc", literals, types)
    ]
    lines.append(f"%r = {op} : ({', '.join(operands)}) -> {result}")
    text = "\n".join(lines)
    module = meshir.parse(f"func.func @main() -> {result} {{ {text}\n return %r : {result} }}")
    meshir.run_passes(module, "optimize")
    return op.split('"')[1] not in str(module)


@pytest.mark.parametrize(("op", "types", "disputed", "agreed"), DISPUTES)
def test_optimize_folds_only_what_xla_computes_alike(op, types, disputed, agreed):
    assert not folds(op, types, disputed)
    assert not agreed or folds(op, types, agreed)

"""Cases of docs/numerics.md in which the interpreter and XLA part ways."""

import numpy as np
import pytest
from on_xla import both_ways, generic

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

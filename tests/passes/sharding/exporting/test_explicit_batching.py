"""Rows that an iota indexes become a batching dimension, and the values stay."""

import numpy as np
import pytest

import meshir
from support import transformed

PASS = "sdy-explicit-gather-scatter-batching"
GATHER = """"stablehlo.gather"(%x, %indices) <{dimension_numbers = #stablehlo.gather<
  collapsed_slice_dims = [0, 1], start_index_map = MAP, index_vector_dim = 1>,
  slice_sizes = array<i64: 1, 1>, indices_are_sorted = SORTED}> : (X, tensor<Nx2xINT>) -> R"""
SCATTER = """"stablehlo.scatter"(%x, %indices, %u) <{scatter_dimension_numbers = #stablehlo.scatter<
  inserted_window_dims = [0, 1], scatter_dims_to_operand_dims = MAP, index_vector_dim = 1>}> ({
  ^bb0(%old: tensor<f32>, %new: tensor<f32>):
    stablehlo.return %new : tensor<f32>
  }) : (X, tensor<Nx2xINT>, tensor<Nxf32>) -> R"""


def program(op, count=4, rows=4, dim=0, index_map="[0, 1]", element="i32", is_sorted="false"):
    text = f"""func.func @main(%x: X, %i: tensor<Nx1xINT>, %u: tensor<Nxf32>) -> R {{
      %rows = stablehlo.iota dim = {dim} : tensor<Nx1xINT>
      %indices = stablehlo.concatenate %rows, %i, dim = 1
        : (tensor<Nx1xINT>, tensor<Nx1xINT>) -> tensor<Nx2xINT>
      %0 = {op}
      return %0 : R
    }}"""
    words = {"MAP": index_map, "SORTED": is_sorted, "INT": element}
    words |= {"R": "X" if op is SCATTER else "tensor<Nxf32>", "X": f"tensor<{rows}x4xf32>"}
    for word, meaning in (words | {"N": str(count)}).items():
        text = text.replace(word, meaning)
    return text


@pytest.mark.parametrize("op", [GATHER, SCATTER], ids=["gather", "scatter"])
def test_values_are_kept(op):
    rng = np.random.default_rng(0)
    columns = np.array([[3], [-2], [9], [1]], np.int32)  # two are out of bounds
    inputs = rng.random((4, 4), np.float32), columns, rng.random(4, np.float32)
    before, after = meshir.parse(program(op)), transformed(program(op), PASS)
    assert "batching_dims = [0]" in str(after)
    assert "iota" not in str(after)
    np.testing.assert_array_equal(meshir.evaluate(after, *inputs), meshir.evaluate(before, *inputs))


@pytest.mark.parametrize(
    "change",
    [
        {"rows": 6},
        {"dim": 1},
        {"index_map": "[1, 0]"},
        {"count": 200, "rows": 200, "element": "i8"},
    ],
    ids=["more rows", "constant index", "indexes columns", "the iota wraps round"],
)
def test_other_indices_stay(change):
    text = program(GATHER, **change)
    assert str(transformed(text, PASS)) == str(meshir.parse(text))


def test_indices_need_not_be_sorted_without_their_rows():
    assert "indices_are_sorted = true" not in str(
        transformed(program(GATHER, is_sorted="true"), PASS)
    )

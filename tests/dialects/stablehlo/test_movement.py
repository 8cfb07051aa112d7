"""Evaluation and folding of the ops that move elements, on hand-made cases."""

import ml_dtypes
import numpy as np
import pytest

import meshir
from meshir.ir.arrays import type_of

ROW = np.arange(1, 6, dtype=np.int32)
TAKE = (
    "dimension_numbers = #stablehlo.gather<collapsed_slice_dims = [0], start_index_map = [0], "
    "index_vector_dim = 1>"
)
AT_POINTS = "inserted_window_dims = [0], scatter_dims_to_operand_dims = [0], index_vector_dim = 1"
AT_WINDOWS = "update_window_dims = [1], scatter_dims_to_operand_dims = [0], index_vector_dim = 1"


def i32(values):
    return np.array(values, np.int32)


def parse(op, types, result):
    """A function of one op, whose operands are `%a`, `%b` and so on."""
    arguments = ", ".join(f"%{name}: {type}" for name, type in zip("abcde", types))
    signature = f"({', '.join(map(str, types))}) -> {result}"
    return meshir.parse(
        f"func.func @main({arguments}) -> {result} {{\n"
        f"  %0 = {op} : {signature}\n  return %0 : {result}\n}}"
    )


def run(op, result, *arrays, types=None):
    (value,) = meshir.evaluate(parse(op, types or list(map(type_of, arrays)), result), *arrays)
    return value


def only_op(module):
    return next(op for op in module.walk() if op.name.startswith("stablehlo."))


def scatter(numbers, body, element="i32"):
    scalar = f"tensor<{element}>"
    return (
        f'"stablehlo.scatter"(%a, %b, %c) ({{ ^bb0(%old: {scalar}, %new: {scalar}): '
        f"{body.replace('T', scalar)} : {scalar} }}) "
        f"{{scatter_dimension_numbers = #stablehlo.scatter<{numbers}>}}"
    )


def applying(name):
    return f"%r = stablehlo.{name} %old, %new : T stablehlo.return %r"


@pytest.mark.parametrize(
    ("low", "high", "interior", "expected"),
    [
        (1, 2, 0, [0, 1, 2, 3, 4, 5, 0, 0]),
        (-1, -2, 0, [2, 3]),
        (-1, -3, 1, [0, 2, 0, 3, 0]),
        (-7, 4, 0, [0, 0]),
        (-1, -10, 2, [0, 0]),
        (-5, 0, 0, []),
    ],
)
def test_pad(low, high, interior, expected):
    op = f"stablehlo.pad %a, %b, low = [{low}], high = [{high}], interior = [{interior}]"
    assert run(op, f"tensor<{len(expected)}xi32>", ROW, i32(0)).tolist() == expected


def test_pad_of_nothing_is_all_padding():
    op = "stablehlo.pad %a, %b, low = [1], high = [1], interior = [3]"
    assert run(op, "tensor<2xi32>", i32([]), i32(7)).tolist() == [7, 7]


@pytest.mark.parametrize(
    ("start", "first"),
    [
        (np.int8(-128), 1),
        (np.uint8(255), 5),
        (np.int64(-(2**63)), 1),
        (np.int64(2**63 - 1), 5),
        (np.uint64(2**64 - 1), 5),
        (np.array(2).astype(ml_dtypes.int4), 3),
    ],
)
def test_extreme_indices(start, first):
    """Reads are clamped, and scattered writes are dropped."""
    start = np.asarray(start)
    assert run("stablehlo.dynamic_slice %a, %b, sizes = [1]", "tensor<1xi32>", ROW, start) == first
    gather = f'"stablehlo.gather"(%a, %b) {{{TAKE}, slice_sizes = array<i64: 1>}}'
    assert run(gather, "tensor<1xi32>", ROW, start[None]) == first
    written = run(
        "stablehlo.dynamic_update_slice %a, %b, %c", "tensor<5xi32>", ROW, i32([0]), start
    )
    assert written.tolist() == [0 if value == first else value for value in ROW]
    overwrite = scatter(AT_POINTS, "stablehlo.return %new")
    scattered = run(overwrite, "tensor<5xi32>", ROW, start[None], i32([0]))
    assert scattered.tolist() == (written if first == 3 else ROW).tolist()


def test_gather_from_nothing_gives_zeros():
    gather = f'"stablehlo.gather"(%a, %b) {{{TAKE}, slice_sizes = array<i64: 0>}}'
    assert run(gather, "tensor<2xi32>", i32([]), i32([0, 3])).tolist() == [0, 0]


def test_scatter_drops_only_the_part_of_a_window_that_is_outside():
    op = scatter(AT_WINDOWS, applying("add"))
    result = run(op, "tensor<5xi32>", ROW, i32([-1, 4]), i32([[10, 20], [30, 40]]))
    assert result.tolist() == [21, 2, 3, 4, 35]


def test_scatter_applies_duplicates_in_order():
    body = "%d = stablehlo.add %old, %old : T %r = stablehlo.add %d, %new : T stablehlo.return %r"
    result = run(
        scatter(AT_POINTS, body), "tensor<5xi32>", ROW, i32([0, 3, 0, 0]), i32([1, 1, 0, 1])
    )
    assert result.tolist() == [0b1101, 2, 3, 9, 5]


def test_scatter_accumulates_in_the_type_of_its_body():
    x, updates = np.array([100], np.int8), np.array([100, 100], np.int8)
    result = run(scatter(AT_POINTS, applying("add")), "tensor<1xi32>", x, i32([0, 0]), updates)
    assert result.tolist() == [300]


@pytest.mark.parametrize(("name", "negative"), [("maximum", False), ("minimum", True)])
def test_scatter_orders_zeros(name, negative):
    zeros = np.array([0.0, -0.0], np.float32)
    op = scatter(AT_POINTS, applying(name), "f32")
    result = run(op, "tensor<2xf32>", zeros, i32([0, 1]), -zeros)
    assert np.signbit(result).tolist() == [negative, negative]


def test_scatter_of_several_inputs():
    module = meshir.parse(f"""
      func.func @main(%x: tensor<5xi32>, %at: tensor<3xi32>, %u: tensor<3xi32>)
          -> (tensor<5xi32>, tensor<5xi32>) {{
        %0:2 = "stablehlo.scatter"(%x, %x, %at, %u, %u) ({{
        ^bb0(%a: tensor<i32>, %b: tensor<i32>, %c: tensor<i32>, %d: tensor<i32>):
          %sum = stablehlo.add %b, %d : tensor<i32>
          stablehlo.return %b, %sum : tensor<i32>, tensor<i32>
        }}) {{scatter_dimension_numbers = #stablehlo.scatter<{AT_POINTS}>}}
          : (tensor<5xi32>, tensor<5xi32>, tensor<3xi32>, tensor<3xi32>, tensor<3xi32>)
          -> (tensor<5xi32>, tensor<5xi32>)
        return %0#0, %0#1 : tensor<5xi32>, tensor<5xi32>
      }}""")
    previous, total = meshir.evaluate(module, ROW, i32([1, 1, 4]), i32([10, 20, 30]))
    assert (previous.tolist(), total.tolist()) == ([1, 12, 3, 4, 5], [1, 32, 3, 4, 35])


def test_broadcasts_and_iotas_are_views():
    op = only_op(
        parse("stablehlo.broadcast_in_dim %a, dims = [1]", ["tensor<5xi32>"], "tensor<9x5xi32>")
    )
    assert np.shares_memory(op.evaluate(ROW), ROW)
    op = only_op(parse('"stablehlo.iota"() {iota_dimension = 1}', [], "tensor<1000000x5xi32>"))
    assert op.evaluate().strides == (0, 4)


def test_bounded_dimensions_take_their_size_from_the_operand():
    bounded = ["tensor<?xi32, #stablehlo.bounds<8>>"]
    wider = "tensor<2x?xi32, #stablehlo.bounds<?, 8>>"
    assert run("stablehlo.broadcast_in_dim %a, dims = [1]", wider, ROW, types=bounded).shape == (
        2,
        5,
    )
    assert run("stablehlo.reshape %a", wider, ROW[:4], types=bounded).tolist() == [[1, 2], [3, 4]]
    assert run("stablehlo.get_dimension_size %a, dim = 0", "tensor<i32>", ROW, types=bounded) == 5
    resized = run("stablehlo.set_dimension_size %a, %b, dim = 0", bounded[0], ROW, i32(2))
    assert resized.tolist() == [1, 2]


@pytest.mark.parametrize(
    ("op", "result", "arrays", "message"),
    [
        ("dynamic_reshape %a, %b", "?x?", (ROW, i32([2, 3])), "must keep the number of elements"),
        ("dynamic_reshape %a, %b", "?x?", (ROW, i32([-1, 5])), r"cannot have the shape \[-1, 5\]"),
        ("dynamic_iota %a, dim = 0", "?x?", (i32([2**30, 2**30]),), "over the limit"),
        ("dynamic_iota %a, dim = 0", "3x?", (i32([2, 2]),), r"cannot have the shape \[2, 2\]"),
        ("dynamic_broadcast_in_dim %a, %b, dims = [0]", "?", (ROW, i32([4])), "but has size 5"),
        ("real_dynamic_slice %a, %b, %c, %d", "?", (ROW, *i32([[0], [6], [1]])), "range 0:6"),
        ("dynamic_pad %a, %b, %c, %d, %e", "?", (ROW, i32(0), *i32([[-6], [0], [0]])), "size -1"),
        ("set_dimension_size %a, %b, dim = 0", "?", (ROW, i32(6)), "at most 5, but is 6"),
    ],
)
def test_impossible_sizes_are_errors_at_run_time(op, result, arrays, message):
    with pytest.raises(meshir.Error, match=message) as caught:
        run(f"stablehlo.{op}", f"tensor<{result}xi32>", *arrays)
    assert caught.value.line == 2


def test_dynamic_operands_are_checked_at_run_time():
    with pytest.raises(meshir.Error, match="must end within the operand's size, 5"):
        run("stablehlo.slice %a [2:7]", "tensor<5xi32>", ROW, types=["tensor<?xi32>"])


@pytest.mark.parametrize(
    ("op", "shapes", "forwarded"),
    [
        ("reshape %a", "3x3x -> 3x3x", 0),
        ("reshape %a", "3x3x -> 9x", None),
        ("transpose %a, dims = [2, 1, 0]", "1x3x1x -> 1x3x1x", 0),
        ("transpose %a, dims = [1, 0]", "3x3x -> 3x3x", None),
        ("broadcast_in_dim %a, dims = [0, 1]", "3x3x -> 3x3x", 0),
        ("broadcast_in_dim %a, dims = [1, 0]", "3x3x -> 3x3x", None),
        ("reverse %a, dims = [0]", "1x3x -> 1x3x", 0),
        ("reverse %a, dims = [0]", "?x3x -> ?x3x", None),
        ("slice %a [0:3]", "3x -> 3x", 0),
        ("pad %a, %b, low = [0], high = [0], interior = [2]", "1x, -> 1x", 0),
        ("pad %a, %b, low = [1], high = [-1], interior = [0]", "3x, -> 3x", None),
        ("concatenate %a, %b, dim = 0", "0x,3x -> 3x", 1),
        ("concatenate %a, %b, dim = 0", "?x,?x -> ?x", None),
        ("dynamic_slice %a, %b, sizes = [3]", "3x, -> 3x", 0),
        ("dynamic_update_slice %a, %b, %c", "3x,3x, -> 3x", 1),
        ("dynamic_update_slice %a, %b, %c", "3x,0x, -> 3x", 0),
        ("dynamic_update_slice %a, %b, %c", "?x,?x, -> ?x", None),
        ("dynamic_reshape %a, %b", "?x3x,2x -> ?x3x", 0),
        ("dynamic_reshape %a, %b", "?x?x,2x -> ?x?x", None),
        ("dynamic_reshape %a, %b", "?x0x,2x -> ?x0x", None),
        ("dynamic_broadcast_in_dim %a, %b, dims = [0]", "?x,1x -> ?x", None),
    ],
)
def test_identities_fold(op, shapes, forwarded):
    *types, result = (f"tensor<{shape}i32>" for shape in shapes.replace(" -> ", ",").split(","))
    op = only_op(parse(f"stablehlo.{op}", types, result))
    assert op.fold() is (None if forwarded is None else op.operands[forwarded])


@pytest.mark.parametrize(("dim", "size"), [(0, None), (1, 7)])
def test_static_sizes_fold(dim, size):
    module = parse(
        f"stablehlo.get_dimension_size %a, dim = {dim}", ["tensor<?x7xf32>"], "tensor<i32>"
    )
    folded = only_op(module).fold()
    assert (folded and folded.splat_value) == size


def test_scatter_counts_the_arithmetic_of_its_body():
    types = ["tensor<5xi32>", "tensor<3xi32>", "tensor<3x2xi32>"]
    assert only_op(parse(scatter(AT_WINDOWS, applying("add")), types, types[0])).flops() == 6

"""Rooted collectives, narrow element types, dot algorithms, and what meshir does not know."""

import ml_dtypes
import numpy as np
import pytest

import meshir

SUM = """({ ^bb0(%p: tensor<f32>, %q: tensor<f32>):
  %s = stablehlo.add %p, %q : tensor<f32>
  stablehlo.return %s : tensor<f32> })"""
X = np.float32([1, 2, 4, 8])


def on_four_devices(name, roots):
    """Both operands are `X`, an element on each device. The groups are [2, 0] and [1, 3]."""
    split, one = '<@mesh, [{"x"}]>', "tensor<1xf32>"
    region, ids = (SUM, ", use_global_device_ids") if name == "reduce" else ("", "")
    module = meshir.parse(f"""sdy.mesh @mesh = <["x"=4]>
    func.func @main(%x: tensor<4xf32>, %r: tensor<8xi32>) -> (tensor<4xf32>, tensor<4xf32>) {{
      %0:2 = sdy.manual_computation(%x, %r) in_shardings=[{split}, {split}]
          out_shardings=[{split}, {split}] manual_axes={{"x"}} (%y: {one}, %roots: tensor<2xi32>) {{
        %1:2 = "stablehlo.collective_{name}"(%y, %y, %roots) {region} {{has_dynamic_root{ids},
          replica_groups = dense<[[2, 0], [1, 3]]> : tensor<2x2xi64>,
          channel_handle = #stablehlo.channel_handle<handle = 1, type = 1>
        }} : ({one}, {one}, tensor<2xi32>) -> ({one}, {one})
        sdy.return %1#0, %1#1 : {one}, {one}
      }} : (tensor<4xf32>, tensor<8xi32>) -> (tensor<4xf32>, tensor<4xf32>)
      return %0#0, %0#1 : tensor<4xf32>, tensor<4xf32>
    }}""")
    return [found.tolist() for found in meshir.evaluate(module, X, np.int32(roots))]


def test_each_operand_has_its_own_root():
    assert on_four_devices("broadcast", [0, 1] * 4) == [[4, 2, 4, 2], [1, 8, 1, 8]]
    assert on_four_devices("reduce", [0, 1] * 4) == [[0, 10, 5, 0], [5, 0, 0, 10]]


@pytest.mark.parametrize(
    ("roots", "message"), [([0, 2] * 4, "places in a group of 2"), ([1] + [0] * 7, "from device 0")]
)
def test_roots_must_be_in_the_group_and_agreed_on(roots, message):
    with pytest.raises(meshir.Error, match=message):
        on_four_devices("broadcast", roots)


def main(argument, body, result):
    return meshir.parse(f"""func.func @main(%x: tensor<{argument}>) -> tensor<{result}> {{
      {body}
      return %r : tensor<{result}>
    }}""")


@pytest.mark.skipif(not hasattr(ml_dtypes, "complex32"), reason="ml_dtypes is too old")
@pytest.mark.parametrize("part", ["f16", "bf16", "f8E5M3FNU"])
def test_narrow_types_compute(part):
    narrow = part if "f8" in part else f"complex<{part}>"
    pair = "add" if "f8" in part else "complex"
    body = f"""%0 = stablehlo.convert %x : (tensor<4xf32>) -> tensor<4x{part}>
      %1 = stablehlo.{pair} %0, %0 : tensor<4x{narrow}>
      %2 = stablehlo.multiply %1, %1 : tensor<4x{narrow}>
      %3 = stablehlo.abs %2 : (tensor<4x{narrow}>) -> tensor<4x{part}>
      %r = stablehlo.convert %3 : (tensor<4x{part}>) -> tensor<4xf32>"""
    (found,) = meshir.evaluate(main("4xf32", body, "4xf32"), X)
    assert found.tolist() == (X * X * (4 if "f8" in part else 2)).tolist()


@pytest.mark.parametrize(
    ("type", "total", "count", "expected"),
    [
        ("bf16", "f32", 1, 1),
        ("tf32", "f32", 1, (1 + 2**-9) ** 2),
        ("f16", "f16", 1, 1 + 2**-8),
        ("bf16", "f32", 3, 1 + 2**-8),
        ("bf16", "f32", 6, (1 + 2**-9) ** 2 + 2**-19),
    ],
)
def test_a_dot_follows_its_algorithm(type, total, count, expected):
    body = f"""%r = stablehlo.dot_general %x, %x, batching_dims = [0] x [0],
      contracting_dims = [] x [], algorithm = <lhs_precision_type = {type},
      rhs_precision_type = {type}, accumulation_type = {total}, lhs_component_count = 1,
      rhs_component_count = 1, num_primitive_operations = {count},
      allow_imprecise_accumulation = false> : (tensor<2xf32>, tensor<2xf32>) -> tensor<2xf32>"""
    x = np.float32([1 + 2**-9 + 2**-20, np.inf])
    assert meshir.evaluate(main("2xf32", body, "2xf32"), x)[0].tolist() == [expected, np.inf]


def test_arith_constants_fold_and_scalar_ones_are_carried():
    body = """%a = arith.constant dense<0.5> : tensor<4xf32>
      %n = arith.constant 3 : i32
      %b = stablehlo.add %a, %a : tensor<4xf32>
      %r = stablehlo.add %x, %b : tensor<4xf32>"""
    module = main("4xf32", body, "4xf32")
    assert "%n = arith.constant 3 : i32" in str(meshir.parse(module.to_text(generic=True)))
    meshir.run_passes(module, "optimize")
    assert "arith" not in str(module)
    assert meshir.evaluate(module, X)[0].tolist() == (X + 1).tolist()


@pytest.mark.parametrize(
    "op",
    [
        "stablehlo.erfcinv %x : tensor<4xf32>",
        '"stablehlo.abs"(%x) <{saturate}> : (tensor<4xf32>) -> tensor<4xf32>',
    ],
)
def test_what_is_not_known_is_refused(op):
    with pytest.raises(meshir.Error, match="may come from a newer JAX"):
        main("4xf32", f"%r = {op}", "4xf32")

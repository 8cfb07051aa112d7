"""The work of ops that are no plain arithmetic, which the cost model adds up."""

import pytest

import meshir

ARGUMENTS = "%x: tensor<4x8xf32>, %d: tensor<?x8xf32>, %a: tensor<f32>, %s: tensor<2xui64>"


@pytest.mark.parametrize(
    ("statement", "flops"),
    [
        (
            "%0:2 = chlo.top_k(%x, k = 2) : tensor<4x8xf32> -> (tensor<4x2xf32>, tensor<4x2xi32>)",
            64,
        ),
        (
            "%0:2 = chlo.top_k(%d, k = 2) : tensor<?x8xf32> -> (tensor<?x2xf32>, tensor<?x2xi32>)",
            None,
        ),
        (
            "%0 = stablehlo.rng %a, %a, %s, distribution = NORMAL"
            " : (tensor<f32>, tensor<f32>, tensor<2xui64>) -> tensor<2x2xf32>",
            100,
        ),
        (
            "%0:2 = stablehlo.rng_bit_generator %s, algorithm = PHILOX"
            " : (tensor<2xui64>) -> (tensor<2xui64>, tensor<8xui32>)",
            200,
        ),
    ],
)
def test_flops(statement, flops):
    module = meshir.parse(f"func.func @main({ARGUMENTS}) {{\n{statement}\nreturn\n}}")
    assert module.walk()[2].flops() == flops

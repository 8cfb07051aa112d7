"""`fold-batch-norm` and `convert-layout`, on what JAX emits."""

from collections import Counter

import numpy as np
import pytest

import meshir
from meshir.dialects.func import entry_function
from meshir.runtime.comparison import compare_results
from meshir.runtime.inputs import random_inputs
from support import transformed

jax = pytest.importorskip("jax")
jnp, lax = jax.numpy, jax.lax
NUMBERS = {"nchw": ("NCHW", "OIHW", "NCHW"), "nhwc": ("NHWC", "HWIO", "NHWC")}


def numbers(*shape, seed=0):
    return np.random.default_rng(seed).uniform(0.5, 1.5, shape).astype(np.float32)


def arranged(layout, n, c, h, w):
    return (n, c, h, w) if layout == "nchw" else (n, h, w, c)


def convolve(layout, x, kernel, groups=1):
    kernel = kernel if layout == "nchw" else kernel.transpose(2, 3, 1, 0)
    return lax.conv_general_dilated(
        x, kernel, (1, 1), "SAME", dimension_numbers=NUMBERS[layout], feature_group_count=groups
    )


def normalize(x, shape):
    mean, variance, scale, offset = (numbers(*shape, seed=seed) for seed in range(4))
    return (x - mean) * lax.rsqrt(variance + 1e-5) * scale + offset


def block(layout, x):
    features, window = arranged(layout, 1, 4, 1, 1), arranged(layout, 1, 1, 2, 2)
    y = jax.nn.relu(normalize(convolve(layout, x, numbers(4, 4, 3, 2)), features))
    y = normalize(convolve(layout, y, numbers(4, 2, 3, 3), groups=2), features)
    return lax.reduce_window(x + y, -np.inf, lax.max, window, window, "VALID")


def lowered(function, *shapes):
    return jax.jit(function).lower(*(numbers(*shape) for shape in shapes)).as_text()


def checked(text, passes):
    """The module after `passes`, and how many ops of each kind it has."""
    before, after = meshir.parse(text), transformed(text, passes)
    inputs = random_inputs(entry_function(before))
    results = (meshir.evaluate(module, *inputs) for module in (after, before))
    assert compare_results(*results).problem == ""
    return after, Counter(op.name.partition(".")[2] for op in after.walk())


@pytest.mark.parametrize("layout", NUMBERS)
@pytest.mark.parametrize("passes", ["fold-batch-norm", "optimize,fold-batch-norm"])
def test_normalization_becomes_weights_and_a_bias(layout, passes):
    _, ops = checked(lowered(lambda x: block(layout, x), arranged(layout, 2, 4, 6, 8)), passes)
    assert (ops["multiply"], ops["subtract"], ops["rsqrt"], ops["add"]) == (0, 0, 0, 3)


def test_the_op_folds_into_a_dot_along_with_its_bias():
    _, ops = checked(
        """func.func @main(%x: tensor<3x2xf32>) -> tensor<3x2xf32> {
          %w = stablehlo.constant dense<[[1.0, 2.0], [3.0, 4.0]]> : tensor<2x2xf32>
          %a = stablehlo.constant dense<[0.5, 2.0]> : tensor<2xf32>
          %b = stablehlo.constant dense<[3.0, 0.25]> : tensor<2xf32>
          %0 = stablehlo.dot %x, %w : (tensor<3x2xf32>, tensor<2x2xf32>) -> tensor<3x2xf32>
          %1 = stablehlo.broadcast_in_dim %b, dims = [1] : (tensor<2xf32>) -> tensor<3x2xf32>
          %2 = stablehlo.add %0, %1 : tensor<3x2xf32>
          %3 = "stablehlo.batch_norm_inference"(%2, %a, %b, %a, %b)
            {epsilon = 0.1 : f32, feature_index = 1}
            : (tensor<3x2xf32>, tensor<2xf32>, tensor<2xf32>, tensor<2xf32>, tensor<2xf32>)
            -> tensor<3x2xf32>
          return %3 : tensor<3x2xf32>
        }""",
        "fold-batch-norm",
    )
    assert (ops["batch_norm_inference"], ops["add"]) == (0, 1)


def test_weights_that_are_arguments_are_scaled_once():
    text = lowered(lambda x, w: normalize(x @ w, (1, 3)), (8, 2), (2, 3))
    module, ops = checked(text, "fold-batch-norm")
    assert ops["multiply"] == 1 and "stablehlo.multiply %arg1" in str(module)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (y := x @ numbers(4, 3), y * numbers(1, 3)),  # the product has another user
        lambda x: (x @ numbers(4, 3)) * numbers(4, 3),  # the factor is not per feature
        lambda x: (x @ x.T) * 0.5,  # neither side is weights
    ],
)
def test_what_is_not_a_normalization_stays(function):
    text = lowered(function, (4, 4))
    assert str(transformed(text, "fold-batch-norm")) == str(meshir.parse(text))


@pytest.mark.parametrize(("source", "target"), [("nchw", "nhwc"), ("nhwc", "nchw")])
def test_transposes_remain_only_at_the_boundary(source, target):
    def network(x):
        y = block(source, jnp.pad(x, [(0, n) for n in arranged(source, 0, 0, 2, 0)]))
        return jnp.concatenate([y, -y], NUMBERS[source][0].index("C"))[..., 1:]

    text = lowered(network, arranged(source, 2, 4, 4, 8))
    module, ops = checked(text, f"convert-layout{{to={target}}}")
    layout = {"nhwc": "[b, 0, 1, f]x[0, 1, i, o]", "nchw": "[b, f, 0, 1]x[o, i, 0, 1]"}[target]
    assert ops["transpose"] == 2 and str(module).count(layout) == 2
    _, ops = checked(str(module), f"convert-layout{{to={source}}}")
    assert ops["transpose"] == 0


@pytest.mark.parametrize(("source", "target"), [("nchw", "nhwc"), ("nhwc", "nchw")])
def test_gradients_are_converted_too(source, target):
    def loss(x, kernel):
        return (block(source, convolve(source, x, kernel)) ** 2).mean()

    text = lowered(jax.grad(loss, (0, 1)), arranged(source, 2, 3, 6, 8), (4, 3, 3, 2))
    module, ops = checked(text, f"convert-layout{{to={target}}}")
    moved = [op.x for op in module.walk() if op.name == "stablehlo.transpose"]
    assert ops["select_and_scatter"] == 1
    assert sum(value.type.element_count == 2 * 3 * 6 * 8 for value in moved) == 2
    assert not any(value.type.element_count == 2 * 4 * 6 * 8 for value in moved)


def test_shardings_follow_their_dimensions():
    module, _ = checked(
        """sdy.mesh @mesh = <["a"=2, "b"=2]>
        func.func @main(%x: tensor<2x4x6xf32>, %w: tensor<4x4x1xf32>) -> tensor<2x4x6xf32> {
          %0 = stablehlo.convolution(%x, %w) dim_numbers = [b, f, 0]x[o, i, 0]->[b, f, 0],
            window = {} {batch_group_count = 1, feature_group_count = 1,
              sdy.sharding = #sdy.sharding_per_value<[<@mesh, [{}, {"a"}, {?}]>]>}
            : (tensor<2x4x6xf32>, tensor<4x4x1xf32>) -> tensor<2x4x6xf32>
          %1 = sdy.sharding_constraint %0 <@mesh, [{"a"}, {"b"}, {}]> : tensor<2x4x6xf32>
          return %0 : tensor<2x4x6xf32>
        }""",
        "convert-layout",
    )
    assert '[{}, {?}, {"a"}]' in str(module) and '[{"a"}, {}, {"b"}]' in str(module)

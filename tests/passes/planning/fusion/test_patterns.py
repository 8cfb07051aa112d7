"""The patterns are found in what JAX emits: as it is, optimized, and under a gradient."""

from collections import Counter
from functools import cache

import numpy as np
import pytest

import meshir
from meshir.dialects import stablehlo as hlo
from meshir.passes.kernels import is_kernel
from meshir.passes.planning.fusion.matching import PATTERNS, fusion_pattern
from meshir.runtime.inputs import random_inputs
from meshir.runtime.interpreter import find_entry
from support import transformed

jax = pytest.importorskip("jax")
jnp, lax, nn = jax.numpy, jax.lax, jax.nn


def layer_norm(x, gain, bias):
    return (x - x.mean(-1, keepdims=True)) / jnp.sqrt(x.var(-1, keepdims=True) + 1e-5) * gain + bias


def one_pass_layer_norm(x, gain, bias):
    mean = x.mean(-1, keepdims=True)
    variance = jnp.maximum(0, lax.square(x).mean(-1, keepdims=True) - lax.square(mean))
    return (x - mean) * (lax.rsqrt(variance + 1e-6) * gain) + bias


def rms_norm(x, gain):
    narrow = x.astype(jnp.bfloat16)
    wide = narrow.astype(jnp.float32)
    scale = lax.rsqrt(jnp.mean(wide**2, -1, keepdims=True) + 1e-6)
    return (wide * scale).astype(narrow.dtype) * gain


def attention_with_dropout(q, k, v, keep):
    weights = nn.softmax(jnp.tanh(jnp.einsum("bqd,bkd->bqk", q, k) / 30) * 30)
    return jnp.einsum("bqk,bkd->bqd", jnp.where(keep > 0, weights / 0.9, 0), v)


def conv(x, w):
    return lax.conv_general_dilated(x, w, (1, 1), "SAME", None, None, ("NHWC", "HWIO", "NHWC"))


def conv_bn(x, w, mean, variance, gain, bias):
    return (conv(x, w) - mean) * lax.rsqrt(jnp.abs(variance) + 1e-5) * gain + bias


def conv_bn_training(x, w, gain, bias):
    y = conv(x, w)
    return nn.relu((y - y.mean((0, 1, 2))) * lax.rsqrt(y.var((0, 1, 2)) + 1e-5) * gain + bias)


def dense(activation):
    return lambda x, w, b: activation(x @ w + b)


ROWS, DENSE = [(2, 3, 8), (8,), (8,)], [(4, 6), (6, 8), (8,)]
CONV = [(2, 5, 5, 3), (3, 3, 3, 3), *[(3,)] * 4]
HEADS = [(2, 5, 2, 4)] * 3
CASES = {
    "softmax": ("softmax", nn.softmax, ROWS[:1]),
    "softmax of columns": ("softmax", lambda x: nn.softmax(x, 0), ROWS[:1]),
    "masked softmax": ("softmax", lambda x, m: nn.softmax(x, where=m > 0), ROWS[:2]),
    "log softmax": ("log_softmax", nn.log_softmax, ROWS[:1]),
    "layer norm": ("layer_norm", layer_norm, ROWS),
    "one-pass layer norm": ("layer_norm", one_pass_layer_norm, ROWS),
    "standardize": ("layer_norm", nn.standardize, ROWS[:1]),
    "rms norm": ("rms_norm", rms_norm, ROWS[:2]),
    "attention": ("attention", nn.dot_product_attention, HEADS),
    "causal": ("attention", lambda *qkv: nn.dot_product_attention(*qkv, is_causal=True), HEADS),
    "dropout": ("attention", attention_with_dropout, [*[(2, 5, 4)] * 3, (2, 5, 5)]),
    "bias": ("matmul_bias", dense(lambda y: y), DENSE),
    "relu": ("matmul_bias_activation", dense(nn.relu), DENSE),
    "gelu": ("matmul_bias_activation", dense(nn.gelu), DENSE),
    "exact gelu": ("matmul_bias_activation", dense(lambda y: nn.gelu(y, False)), DENSE),
    "leaky relu": ("matmul_bias_activation", dense(nn.leaky_relu), DENSE),
    "silu": ("matmul_activation", lambda x, w: nn.silu(x @ w), DENSE[:2]),
    "conv bias": ("conv_bias_activation", lambda x, w, b: nn.relu(conv(x, w) + b), CONV[:3]),
    "conv bn": ("conv_bn", conv_bn, CONV),
    "conv bn relu": ("conv_bn_relu", lambda *a: nn.relu(conv_bn(*a)), CONV),
    "residual": ("conv_bn_add_relu", lambda *a: nn.relu(conv_bn(*a) + a[0]), CONV),
    "batch statistics": ("conv_bn_relu", conv_bn_training, CONV[:4]),
}


@cache
def lowered(case, has_gradient):
    _, function, shapes = CASES[case]
    specs = [jax.ShapeDtypeStruct(shape, jnp.float32) for shape in shapes]

    def with_gradient(*arguments):
        result, pull_back = jax.vjp(function, *arguments)
        return result, pull_back(result)

    return jax.jit(with_gradient if has_gradient else function).lower(*specs).as_text()


def kernel_names(module):
    return Counter(op.composite_name for op in module.walk() if is_kernel(op))


@pytest.mark.parametrize("passes", ["fuse", "optimize,fuse"])
@pytest.mark.parametrize("has_gradient", [False, True])
@pytest.mark.parametrize("case", CASES)
def test_pattern_is_found(case, has_gradient, passes):
    text = lowered(case, has_gradient)
    before, after = meshir.parse(text), transformed(text, passes)
    names = kernel_names(after)
    assert names[f"meshir.{CASES[case][0]}"] == 1, names
    if not has_gradient:
        assert names.total() == 1, names
    inputs = random_inputs(find_entry(before, "main"))
    for got, wanted in zip(meshir.evaluate(after, *inputs), meshir.evaluate(before, *inputs)):
        np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=1e-6)


def test_a_classifier_and_its_gradient_are_not_attention():
    def gradient(x, w, labels):
        return x.T @ (nn.softmax(x @ w) * labels)

    specs = [jax.ShapeDtypeStruct(shape, jnp.float32) for shape in [(4, 6), (6, 8), (4, 8)]]
    names = kernel_names(transformed(jax.jit(gradient).lower(*specs).as_text(), "fuse"))
    assert "meshir.softmax" in names and "meshir.attention" not in names


def test_patterns_can_be_chosen():
    text = lowered("attention", False)
    assert "meshir.softmax" in kernel_names(transformed(text, "fuse{patterns=softmax,rms_norm}"))
    assert not kernel_names(transformed(text, "fuse{patterns=none}")).keys() & {
        f"meshir.{name}" for name in PATTERNS
    }
    with pytest.raises(meshir.Error, match="did you mean 'softmax'"):
        transformed(text, "fuse{patterns=softmx}")


def test_a_pattern_of_the_user_comes_first():
    @fusion_pattern("shifted_exp", hlo.Exponential)
    def shifted_exp(exp):
        return [exp.x.op] if isinstance(exp.x.op, hlo.Subtract) else None

    try:
        names = kernel_names(transformed(lowered("softmax", False), "fuse"))
    finally:
        del PATTERNS["shifted_exp"]
    assert "meshir.shifted_exp" in names and "meshir.softmax" not in names

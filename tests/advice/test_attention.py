"""Attention that JAX writes out, costed as flash kernels."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import meshir
from meshir.advice.predict.attention import FlashAttention
from meshir.ir import TensorType
from meshir.passes.analysis import Analyses
from meshir.passes.manager import PassManager
from meshir.passes.planning.cost import CostModel
from meshir.passes.planning.work import ATTENTION
from meshir.passes.sharding.preparation import PrepareAsXla
from meshir.runtime.interpreter import find_entry

BATCH, SEQ, HEADS, WIDTH = 2, 48, 4, 5
PRODUCT = 2 * BATCH * HEADS * SEQ * SEQ * WIDTH
X = jax.ShapeDtypeStruct((BATCH, SEQ, HEADS, WIDTH), jnp.float32)


def fused(function, keys=X):
    """The flash kernels' flops in products, and whether anything as large as the scores is left."""
    module = meshir.parse(jax.jit(function).lower(X, keys, keys).as_text())
    PassManager().run(module, [PrepareAsXla(), FlashAttention()])
    cost = Analyses(module).get(CostModel).of(find_entry(module, "main"))
    flops = sum(k.flops * n for k, n in cost.kernels.items() if k.kind == ATTENTION)
    types = [t for op in module.walk() for t in op.result_types if isinstance(t, TensorType)]
    return flops / PRODUCT, any(type.shape.count(SEQ) > 1 for type in types)


def causal(q, k, v):
    return jax.nn.dot_product_attention(q, k, v, is_causal=True)


def by_hand(mask):
    def attend(q, k, v):
        scores = mask(jnp.einsum("bqhd,bkhd->bhqk", q, k) / 3)
        return jnp.einsum("bhqk,bkhd->bqhd", jax.nn.softmax(scores), v)

    return attend


def divided_last(q, k, v):
    weights = jnp.exp(jnp.einsum("bqhd,bkhd->bqhk", q, k))
    return jnp.einsum("bqhk,bkhd->bqhd", weights, v) / weights.sum(-1, keepdims=True)


def trained(attend):
    return jax.value_and_grad(lambda *args: (attend(*args) ** 2).sum(), (0, 1, 2))


def three_layers(attend):
    return lambda q, k, v: jax.lax.scan(lambda x, _: (attend(x, k, v), None), q, length=3)[0]


def later():
    return jnp.arange(SEQ) > jnp.arange(SEQ)[:, None]


@pytest.mark.parametrize(
    ("function", "products"),
    [
        (jax.nn.dot_product_attention, 2),
        (causal, 1),
        (divided_last, 2),
        (by_hand(lambda s: s + jnp.where(later(), -1e9, 0)), 1),
        (by_hand(lambda s: jnp.where(jnp.arange(SEQ) < 40, s, -1e9)), 2),
        (trained(jax.nn.dot_product_attention), 7),
        (trained(causal), 3.5),
        (trained(jax.checkpoint(causal)), 3.5),
        (trained(three_layers(causal)), 3 * 3.5),
        (trained(three_layers(jax.checkpoint(causal))), 3 * 3.5),
    ],
)
def test_no_scores_are_left(function, products):
    assert fused(function) == (products, False)


def test_a_constant_mask():
    attend = by_hand(lambda s: jnp.where(np.tri(SEQ, dtype=bool), jnp.tanh(s), -1e9))
    is_argument = "jax.const" in jax.jit(attend).lower(X, X, X).as_text()  # and so not to be seen
    assert fused(attend) == (2 if is_argument else 1, False)


def test_few_queries_skip_nothing_of_a_long_cache():
    keys = jax.ShapeDtypeStruct((BATCH, 10 * SEQ, HEADS, WIDTH), jnp.float32)
    seen = lambda: jnp.arange(10 * SEQ) <= 9 * SEQ + jnp.arange(SEQ)[:, None]  # noqa: E731
    assert fused(by_hand(lambda s: jnp.where(seen(), s, -1e9)), keys)[0] == 20


def test_grouped_heads():
    keys = jax.ShapeDtypeStruct((BATCH, SEQ, 2, WIDTH), jnp.float32)
    assert fused(trained(causal), keys) == (3.5, False)


def test_weights_that_are_returned_stay():
    def attend(q, k, v):
        weights = jax.nn.softmax(jnp.einsum("bqhd,bkhd->bhqk", q, k))
        return jnp.einsum("bhqk,bkhd->bqhd", weights, v), weights

    assert fused(attend) == (0, True)


@pytest.mark.parametrize("loss", [lambda z: jax.nn.log_softmax(z)[..., 0], jax.nn.silu])
def test_other_exponentials_are_no_attention(loss):
    assert fused(trained(lambda q, k, v: loss(jnp.einsum("bqhd,bkhd->bhqk", q, k)))) == (0, True)

"""The benchmark models, written in JAX. Each function gives StableHLO text."""

import os
from collections.abc import Callable, Sequence
from typing import Any

os.environ.setdefault("XLA_FLAGS", "--xla_force_host_platform_device_count=8")
os.environ.setdefault("JAX_PLATFORMS", "cpu")

import jax
import jax.numpy as jnp
from jax.sharding import AxisType, NamedSharding, PartitionSpec

HEADS = 8


def normalized(x: Any, gain: Any) -> Any:
    wide = x.astype(jnp.float32)
    scale = jax.lax.rsqrt(jnp.mean(wide * wide, -1, keepdims=True) + 1e-6)
    return (wide * scale).astype(x.dtype) * gain


def attention(x: Any, layer: dict[str, Any]) -> Any:
    batch, length, width = x.shape
    q, k, v = ((x @ layer[name]).reshape(batch, length, HEADS, -1) for name in "qkv")
    scores = jnp.einsum("bqhd,bkhd->bhqk", q, k).astype(jnp.float32) * (width // HEADS) ** -0.5
    visible = jnp.tril(jnp.ones((length, length), bool))
    weights = jax.nn.softmax(jnp.where(visible, scores, -1e30)).astype(x.dtype)
    return jnp.einsum("bhqk,bkhd->bqhd", weights, v).reshape(x.shape) @ layer["out"]


def _logits(parameters: dict[str, Any], tokens: Any) -> Any:
    x = parameters["embedding"][tokens]
    for layer in parameters["layers"]:
        x += attention(normalized(x, layer["gain1"]), layer)
        inner = normalized(x, layer["gain2"])
        x += (jax.nn.silu(inner @ layer["gate"]) * (inner @ layer["up"])) @ layer["down"]
    return x @ parameters["embedding"].T


def adam_step(logits: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    """The step that trains a model to predict the next token."""

    def loss_of(parameters: dict[str, Any], tokens: Any) -> Any:
        narrow = jax.tree.map(lambda weight: weight.astype(jnp.bfloat16), parameters)
        scores = jax.nn.log_softmax(logits(narrow, tokens).astype(jnp.float32))
        return -jnp.take_along_axis(scores, jnp.roll(tokens, -1, 1)[..., None], -1).mean()

    def updated(parameter: Any, mean: Any, square: Any) -> Any:
        return parameter - 1e-3 * (mean / (jnp.sqrt(square) + 1e-8) + 0.1 * parameter)

    def step(parameters: Any, means: Any, squares: Any, tokens: Any) -> Any:
        loss, gradients = jax.value_and_grad(loss_of)(parameters, tokens)
        means = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, means, gradients)
        squares = jax.tree.map(lambda s, g: 0.99 * s + 0.01 * g * g, squares, gradients)
        return jax.tree.map(updated, parameters, means, squares), means, squares, loss

    return step


def _specs(width: int, hidden_sizes: Sequence[int], batch: tuple[int, int], mesh: Any) -> Any:
    def spec(shape: tuple[int, ...], *axes: Any, dtype: Any = jnp.float32) -> Any:
        sharding = None if mesh is None else NamedSharding(mesh, PartitionSpec(*axes))
        return jax.ShapeDtypeStruct(shape, dtype, sharding=sharding)

    def layer(hidden: int) -> dict[str, Any]:
        return {
            **dict.fromkeys(("gain1", "gain2"), spec((width,))),
            **dict.fromkeys("qkv", spec((width, width), "fsdp", "model")),
            **dict.fromkeys(("gate", "up"), spec((width, hidden), "fsdp", "model")),
            "out": spec((width, width), "model", "fsdp"),
            "down": spec((hidden, width), "model", "fsdp"),
        }

    embedding = spec((8 * width, width), "model", "fsdp")
    parameters = {"embedding": embedding, "layers": list(map(layer, hidden_sizes))}
    return parameters, spec(batch, ("data", "fsdp"), dtype=jnp.int32)


def train_step(layers: int, distinct: bool = False, debug_info: bool = False) -> str:
    """An Adam step of a decoder on 8 devices. With `distinct`, no two layers have equal shapes."""
    mesh = jax.make_mesh((2, 2, 2), ("data", "fsdp", "model"), (AxisType.Auto,) * 3)
    hidden_sizes = [8192 + 256 * index * distinct for index in range(layers)]
    parameters, tokens = _specs(2048, hidden_sizes, (16, 1024), mesh)
    step = jax.jit(adam_step(_logits), donate_argnums=(0, 1, 2))
    return str(
        step.lower(parameters, parameters, parameters, tokens).as_text(debug_info=debug_info)
    )


def forward_pass() -> str:
    """A decoder of 27 million parameters, on one device."""
    return str(jax.jit(_logits).lower(*_specs(512, [2048] * 6, (4, 256), None)).as_text())

"""A train step whose layers differ in kind and width, so that few of its statements repeat."""

from collections.abc import Callable
from itertools import cycle
from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import AxisType, NamedSharding, PartitionSpec
from jax_models import HEADS, adam_step, attention, normalized

Weights = dict[str, Any]
Shapes = dict[str, tuple[int, ...]]


def _gated(x: Any, w: Weights) -> Any:
    return (jax.nn.silu(x @ w["gate"]) * (x @ w["up"])) @ w["down"]


def _experts(x: Any, w: Weights) -> Any:
    scores, chosen = jax.lax.top_k(jax.nn.softmax(x @ w["router"]), 2)
    shares = (jax.nn.one_hot(chosen, len(w["up"]), dtype=x.dtype) * scores[..., None]).sum(-2)
    hidden = jax.nn.gelu(jnp.einsum("bte,btd,edh->ebth", shares, x, w["up"]))
    return jnp.einsum("ebth,ehd->btd", hidden, w["down"])


def _convolution(x: Any, w: Weights) -> Any:
    hidden = jax.lax.conv_general_dilated(
        x, w["kernel"], (1,), "SAME", dimension_numbers=("NWC", "WIO", "NWC")
    )
    return jax.nn.relu(hidden - hidden.mean((0, 1))) @ w["down"]


def _recurrence(x: Any, w: Weights) -> Any:
    def step(state: Any, given: Any) -> tuple[Any, Any]:
        state = jnp.tanh(state @ w["loop"] + given)
        return state, state

    inputs = (x @ w["up"]).swapaxes(0, 1)
    return jax.lax.scan(step, jnp.zeros_like(inputs[0]), inputs)[1].swapaxes(0, 1) @ w["down"]


# Each kind of layer, with the shapes of its weights for a width `d` and a hidden size `h`.
_KINDS: list[tuple[Callable[[Any, Weights], Any], Callable[[int, int], Shapes]]] = [
    (attention, lambda d, h: dict.fromkeys(("q", "k", "v", "out"), (d, d))),
    (_gated, lambda d, h: {"gate": (d, h), "up": (d, h), "down": (h, d)}),
    (_experts, lambda d, h: {"router": (d, 4), "up": (4, d, h), "down": (4, h, d)}),
    (_convolution, lambda d, h: {"kernel": (3, d, h), "down": (h, d)}),
    (_recurrence, lambda d, h: {"up": (d, h), "loop": (h, h), "down": (h, d)}),
]


def _logits(parameters: Weights, tokens: Any) -> Any:
    x = parameters["embedding"][tokens]
    for (apply, _), layer in zip(cycle(_KINDS), parameters["layers"]):
        x = (x + apply(normalized(x, layer["gain"]), layer)) @ layer["widen"]
    return x @ parameters["head"]


def train_step(layers: int) -> str:
    """An Adam step on 8 devices. Every layer has a width and a hidden size of its own."""
    mesh = jax.make_mesh((2, 2, 2), ("data", "fsdp", "model"), (AxisType.Auto,) * 3)

    def spec(shape: tuple[int, ...], *axes: Any, dtype: Any = jnp.float32) -> Any:
        sharding = NamedSharding(mesh, PartitionSpec(*[None] * (len(shape) - len(axes)), *axes))
        return jax.ShapeDtypeStruct(shape, dtype, sharding=sharding)

    def weights(**shapes: tuple[int, ...]) -> Weights:
        axes = dict.fromkeys(("down", "out"), ("model", "fsdp"))
        return {key: spec(dims, *axes.get(key, ("fsdp", "model"))) for key, dims in shapes.items()}

    widths = [HEADS * (64 + 4 * index) for index in range(layers + 1)]
    parameters = weights(embedding=(8192, widths[0]), head=(widths[-1], 8192))
    parameters["layers"] = [
        {"gain": spec((width,)), **weights(widen=(width, wider), **shapes(width, 3 * width + 16))}
        for (_, shapes), width, wider in zip(cycle(_KINDS), widths, widths[1:])
    ]
    tokens = spec((16, 256), ("data", "fsdp"), None, dtype=jnp.int32)
    step = jax.jit(adam_step(_logits), donate_argnums=(0, 1, 2))
    return str(step.lower(parameters, parameters, parameters, tokens).as_text())

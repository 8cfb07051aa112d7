"""From a Python function to verified IR, beside JAX."""

import time
from collections.abc import Callable, Iterator
from statistics import median
from typing import Any

import numpy as np
from inputs import Inputs
from measure import Bench, Row

import meshir

EXAMPLES = (np.ones((8, 64), np.float32), np.ones((64, 64), np.float32))


def chain(xp: Any, steps: int) -> Callable[..., Any]:
    def function(x: Any, w: Any) -> Any:
        for _ in range(steps):
            x = xp.tanh(x * x + x) - x
        return x

    return function


def layers(xp: Any, count: int) -> Callable[..., Any]:
    def function(x: Any, w: Any) -> Any:
        for _ in range(count):
            h = (x - x.mean(-1, keepdims=True)) @ w
            odds = xp.exp(h - h.max(-1, keepdims=True))
            x = x + xp.where(h > 0, odds / odds.sum(-1, keepdims=True), 0.1 * h[:, ::-1])
        return x.sum()

    return function


def cpu_seconds(call: Callable[[], object]) -> float:
    start = time.process_time()
    call()
    return time.process_time() - start


def rows(bench: Bench, inputs: Inputs) -> Iterator[Row]:
    import jax

    # Each makes a new function from an array module and its `grad`, as JAX caches by function.
    programs: dict[str, Callable[[Any, Any], Any]] = {
        "elementwise chain": lambda xp, grad: chain(xp, 2500),
        "softmax layers": lambda xp, grad: layers(xp, 480),
        "gradient of softmax layers": lambda xp, grad: grad(layers(xp, 180), (0, 1)),
    }
    for what, make in programs.items():

        def ours(make: Any = make) -> meshir.Module:
            return meshir.trace(make(np, meshir.grad), *EXAMPLES)

        def peer(make: Any = make) -> object:
            return jax.jit(make(jax.numpy, jax.grad)).lower(*EXAMPLES)

        count = len(ours().walk())
        peer()
        pairs = [(cpu_seconds(ours), cpu_seconds(peer)) for _ in range(bench.runs)]
        mine, theirs = map(median, zip(*pairs))
        beside, ratio = f"jax.jit(...).lower(): {theirs:.2f} s", median(a / b for a, b in pairs)
        yield Row(f"Tracing, {what}, {count:,} ops", f"{mine:.2f} s", beside, ratio)

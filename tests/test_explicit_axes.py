"""With explicit axes, JAX puts a constraint around every op, also in combiners and comparators."""

import numpy as np
import pytest
from partitioning import collectives, partitioned

import meshir
from meshir.runtime.process import Process

jax = pytest.importorskip("jax")
jnp, P = jax.numpy, jax.sharding.PartitionSpec

X = np.random.default_rng(0).integers(0, 5, (64, 4)).astype(np.float32)


def bins(x):
    return jnp.zeros((5, 4)).at[x[:, 0].astype(int)].add(x)


def lowered_and_result(function, spec):
    with jax.set_mesh(jax.make_mesh((4,), ("x",), (jax.sharding.AxisType.Explicit,))):
        x, jitted = jax.device_put(X, spec), jax.jit(function)
        return jitted.lower(x).as_text(), np.asarray(jitted(x))


@pytest.mark.parametrize(
    "function",
    [
        bins,
        lambda x: jnp.sort(x, 1),
        lambda x: jnp.argsort(x, 1),
        lambda x: jnp.lexsort(x.T),
    ],
    ids=["scatter", "sort", "argsort", "lexsort"],
)
def test_numpy_stands_in_for_the_regions(function, monkeypatch):
    text, expected = lowered_and_result(function, P())
    monkeypatch.delattr(Process, "map_region")
    np.testing.assert_array_equal(meshir.evaluate(meshir.parse(text), X)[0], expected)


def test_an_argmax_gathers_only_partial_results():
    text, expected = lowered_and_result(lambda x: jnp.argmax(x[:, 0]), P("x"))
    module = partitioned(text)
    assert {op.result.shape for op in collectives(module)} == {(4,)}
    np.testing.assert_array_equal(meshir.evaluate(module, X)[0], expected)

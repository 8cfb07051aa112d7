"""Programs that JAX lowers with Shardy off compute the same once they are imported."""

import numpy as np
import pytest

import meshir
from meshir.passes.sharding.foreign.entry import with_sdy_shardings
from support import ROOT, transformed

jax = pytest.importorskip("jax")
jnp, lax, P = jax.numpy, jax.lax, jax.sharding.PartitionSpec


def constrained(mesh, x, w):
    spec = jax.sharding.NamedSharding(mesh, P(P.UNCONSTRAINED, "model"))
    return lax.with_sharding_constraint(x @ w, spec) @ w


def two_regions(mesh, x, w):
    def product(a, b):
        return lax.psum(a @ b, "model"), a + lax.axis_index("data")

    specs = P("data", "model"), P("model")
    y, z = jax.shard_map(product, mesh=mesh, in_specs=specs, out_specs=(P("data"), specs[0]))(x, w)
    mean = jax.shard_map(
        lambda a: lax.pmean(a, "data"), mesh=mesh, in_specs=P("data"), out_specs=P()
    )
    return mean(y * z)


def nested(mesh, x, w):
    def outer(a):
        inner = jax.shard_map(
            lambda b: lax.psum(b, "model"),
            in_specs=P(None, "model"),
            out_specs=P(),
            axis_names={"model"},
        )
        return inner(jnp.sin(a))

    manual = jax.shard_map(
        outer, mesh=mesh, in_specs=P("data"), out_specs=P("data"), axis_names={"data"}
    )
    return manual(x @ w)


def in_a_loop(mesh, x, w):
    def shift(a):
        return lax.ppermute(a, "model", [(i, (i + 1) % 4) for i in range(4)])

    spec = P("data", "model")
    step = jax.shard_map(shift, mesh=mesh, in_specs=spec, out_specs=spec)
    return lax.fori_loop(0, 3, lambda _, a: step(a) + w, x)


def without_operands(mesh, x, w):
    def index():
        return lax.axis_index("model")[None].repeat(2)

    return x + w * jax.shard_map(index, mesh=mesh, in_specs=(), out_specs=P("model"))()


@pytest.fixture
def shardy_off():
    before = jax.config.jax_use_shardy_partitioner
    jax.config.update("jax_use_shardy_partitioner", False)
    yield
    jax.config.update("jax_use_shardy_partitioner", before)


@pytest.mark.parametrize("before", ["", "inline", "inline,cse"])
@pytest.mark.parametrize("model", [constrained, two_regions, nested, in_a_loop, without_operands])
def test_values_and_devices_are_those_of_jax(model, before, shardy_off):
    mesh = jax.sharding.Mesh(np.reshape(jax.devices()[:8], (2, 4)), ("data", "model"))
    shardings = [jax.sharding.NamedSharding(mesh, spec) for spec in (P("data"), P(None, "model"))]
    function = jax.jit(lambda x, w: model(mesh, x, w), in_shardings=shardings)
    x, w = np.random.default_rng(0).normal(size=(2, 8, 8)).astype(np.float32)
    text = function.lower(x, w).as_text()
    if "sdy.mesh" in text:
        pytest.skip("this JAX cannot turn Shardy off")
    module = transformed(text, before) if before else meshir.parse(text)
    written, expected = str(module), function(x, w)
    assert meshir.report(module).mesh.device_count == 8
    assert meshir.check(module) == []
    for program in (module, transformed(written, "partition")):
        np.testing.assert_allclose(meshir.evaluate(program, x, w)[0], expected, atol=1e-4)
    assert str(module) == written


def test_a_module_without_foreign_shardings_is_not_copied():
    module = meshir.parse((ROOT / "samples/mlp.mlir").read_text())
    assert with_sdy_shardings(module) is module

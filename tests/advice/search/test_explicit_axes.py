"""With explicit mesh axes, a fix lists what the user writes and not the types that follow."""

import linecache

import pytest

import meshir

jax = pytest.importorskip("jax")
jnp, P = jax.numpy, jax.sharding.PartitionSpec
AxisType = jax.sharding.AxisType
SPLIT = P(None, "data", "model")


def findings(hidden=SPLIT, up=SPLIT):
    mesh = jax.make_mesh((4, 2), ("data", "model"), (AxisType.Explicit,) * 2)

    def floats(spec, *shape):
        sharding = jax.sharding.NamedSharding(mesh, spec)
        return jax.ShapeDtypeStruct(shape, "float32", sharding=sharding)

    def loss(w, x):
        gate, wide = jnp.einsum("bd,cdf->cbf", x, w["up"], out_sharding=hidden)
        y = jnp.einsum("bf,fd->bd", jax.nn.gelu(gate) * wide, w["down"], out_sharding=P("data"))
        return (y**2).mean()

    def step(w, x):
        return jax.tree.map(lambda p, g: p - 0.1 * g, w, jax.grad(loss)(w, x))

    w = {"up": floats(up, 2, 4096, 16384), "down": floats(P("model", "data"), 16384, 4096)}
    with jax.set_mesh(mesh):
        return meshir.check(jax.jit(step, donate_argnums=0), w, floats(P("data"), 16384, 4096))


def test_the_sound_step_has_no_findings():
    assert findings() == []


def test_an_out_sharding_is_one_step_in_the_order_of_its_einsum():
    (finding,) = findings(hidden=P(None, "data"))
    position = finding.stack.position
    assert "out_sharding=hidden" in linecache.getline(position.filename, position.line)
    assert str(finding.fix) == 'out_sharding=P(None, "data", "model") in place of P(None, "data", None)'  # fmt: skip


def test_a_parameter_is_one_step_without_the_types_of_its_update():
    finding = findings(up=P())[0]
    assert [(step.target, step.names[0]) for step in finding.fix.steps] == [("signature", "w['up']")]  # fmt: skip


def test_the_sharding_of_an_inner_jit_is_an_annotation_on_automatic_axes():
    def step(x, up, down):
        hidden = jax.jit(jnp.tanh, out_shardings=P("data"))(x @ up)
        return hidden @ down

    shapes = [jax.ShapeDtypeStruct(s, "float32") for s in ((16384, 1024), (1024, 16384), (16384, 1024))]  # fmt: skip
    with jax.set_mesh(jax.make_mesh((2, 4), ("data", "model"), (AxisType.Auto,) * 2)):
        jitted = jax.jit(step, in_shardings=(P("data"), P(None, "model"), P("model")))
        fix = meshir.check(jitted, *shapes)[0].fix
    assert str(fix) == 'P("data", "model") in place of P("data", None)'

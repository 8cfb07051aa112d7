"""The derivatives of a module from JAX are JAX's."""

from functools import partial

import numpy as np
import pytest

import meshir

jax = pytest.importorskip("jax")
jnp, lax = jax.numpy, jax.lax
X = np.float32([-100, 0, 0.7, 2])
WEIGHTS = np.float32([1, 2, 3, 4])


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def rounded(slope, x, count):
    return jnp.round(x) * WEIGHTS, count + 1


@rounded.defjvp
def _(slope, primals, tangents):
    count = np.zeros((), jax.dtypes.float0)
    return rounded(slope, *primals), (slope * jnp.cos(primals[0]) * tangents[0], count)


@jax.custom_jvp
def detached(x):
    return jnp.sin(x)


# Its own result has another derivative than the function, which shows at second order.
detached.defjvp(lambda primals, tangents: (jnp.sin(primals[0]), 3 * tangents[0]))


@jax.custom_vjp
def clipped(x, limit):
    return x * WEIGHTS


clipped.defvjp(
    lambda x, limit: (x * WEIGHTS, (x, limit)),
    lambda kept, g: (jnp.clip(g * kept[0], -kept[1], kept[1]), None),
)


def mixed(x):
    return jax.nn.sigmoid(x) * lax.stop_gradient(x) + rounded(0.5, x, 1)[0]


def in_shard_map(x):
    mesh, spec = jax.sharding.Mesh(jax.devices()[:1], ("x",)), jax.sharding.PartitionSpec("x")
    return jax.shard_map(mixed, mesh=mesh, in_specs=spec, out_specs=spec)(x)


BOTH_MODES = {
    "straight-through": lambda x: x * (x + lax.stop_gradient(jnp.round(x) - x)),
    "sigmoid": jax.nn.sigmoid,
    "softplus": jax.nn.softplus,
    "relu": lambda x: jax.nn.relu(x) * x,
    "softmax": lambda x: jax.nn.log_softmax(x) * WEIGHTS,
    "sinc": lambda x: jnp.sinc(x / 50),
    "cumlogsumexp": lax.cumlogsumexp,
    "two rules of one function": lambda x: rounded(2.0, x, 1)[0] * rounded(5.0, x, 1)[0],
    "result of the rule": lambda x: detached(x) ** 2,
    "jit": jax.jit(mixed),
    "remat": jax.checkpoint(mixed),
    "scan": lambda x: lax.scan(lambda c, _: (mixed(c) / 4, None), x, length=2)[0],
    "cond": lambda x: lax.cond(x[3] > 0, mixed, jnp.sin, x),
    "shard_map": in_shard_map,
}
FUNCTIONS = BOTH_MODES | {
    "custom_vjp": lambda x: jax.jit(clipped)(x * x / 9, 0.5) * x,
    "solve": lambda x: jnp.linalg.solve(jnp.diag(2 + jnp.sin(x)) + 0.25, WEIGHTS),
    "eigh": lambda x: jnp.linalg.eigvalsh(jnp.diag(WEIGHTS + jnp.sin(x) / 4) + 0.25) ** 2,
    "svd": lambda x: jnp.linalg.svdvals(jnp.diag(WEIGHTS + jnp.sin(x) / 4) + 0.25) ** 3,
}


def agree(ours, theirs):
    np.testing.assert_allclose(ours, theirs, rtol=2e-4, atol=1e-5, equal_nan=False)


def total(function):
    return lambda x: function(x).sum()


@pytest.mark.parametrize("name", FUNCTIONS)
def test_gradients_of_first_and_second_order(name):
    function = total(FUNCTIONS[name])
    module, theirs = meshir.from_jax(function, X), jax.grad(function)
    meshir.run_passes(module, "grad")
    agree(meshir.evaluate(module, X)[0], jax.jit(theirs)(X))
    if name == "scan":  # at second order JAX 0.10 forgets the rules within a scan
        theirs = jax.grad(total(lambda x: mixed(mixed(x) / 4) / 4))
    meshir.run_passes(module, "grad")
    agree(meshir.evaluate(module, X)[0], jax.jit(jax.grad(total(theirs)))(X))


@pytest.mark.parametrize("name", ["relu", "scan", "result of the rule"])
def test_in_python(name):
    function = total(FUNCTIONS[name])
    module, batch = meshir.from_jax(function, X), np.stack([X, X / 3])
    agree(meshir.vmap(meshir.grad(module))(batch), jax.vmap(jax.grad(function))(batch))
    agree(meshir.jvp(module, (X,), (WEIGHTS,)), jax.jvp(function, (X,), (WEIGHTS,)))
    ours = meshir.jvp(lambda x: meshir.jvp(module, (x,), (WEIGHTS,))[1], (X,), (WEIGHTS,))
    agree(ours, jax.jvp(lambda x: jax.jvp(function, (x,), (WEIGHTS,))[1], (X,), (WEIGHTS,)))


@pytest.mark.parametrize("source", [jax.make_jaxpr(mixed), lambda x: jax.jit(mixed).trace(x)])
@pytest.mark.parametrize("passes", ["optimize,fuse", "vmap{size=1}"])
def test_the_rules_outlast_other_passes(source, passes):
    module = meshir.from_jax(source(X))
    meshir.run_passes(module, passes)
    meshir.run_passes(module, "grad")
    x = X[None] if "vmap" in passes else X
    agree(meshir.evaluate(module, x)[0].ravel(), jax.grad(total(mixed))(X))


def test_the_module_and_jax_stay_plain():
    jitted = jax.jit(total(mixed))
    module = meshir.from_jax(jitted, X)
    meshir.run_passes(meshir.from_jax(jitted, X), "grad")
    assert str(module) == str(meshir.from_jax(jitted.lower(X)))
    assert "meshir" not in jitted.lower(X).as_text()


def test_a_rule_that_fails_matters_only_on_the_path():
    broken = jax.custom_jvp(jnp.sin)
    broken.defjvp(lambda primals, tangents: 1 / 0)
    module = meshir.from_jax(lambda x, y: (x * broken(y)).sum(), X, X)
    meshir.run_passes(module, "grad{argnums=0}")
    agree(meshir.evaluate(module, X, X)[0], np.sin(X))
    with pytest.raises(meshir.Error, match="cannot trace its rule: ZeroDivisionError"):
        meshir.run_passes(meshir.from_jax(broken, X), "grad")


def test_a_module_that_was_edited_by_hand_is_refused():
    module = meshir.from_jax(lambda x: x - jax.nn.relu(x), X)
    subtract = next(op for op in module.walk() if op.name == "stablehlo.subtract")
    subtract.set_operands(subtract.operands[::-1])
    with pytest.raises(meshir.Error, match="edited after from_jax"):
        meshir.run_passes(module, "grad")


def test_the_rules_follow_symbolic_sizes_once_they_are_fixed():
    function = total(lambda x: jax.nn.sigmoid(x) * lax.stop_gradient(x) + jax.nn.relu(x))
    module = meshir.from_jax(function, meshir.Spec(("size",)))
    meshir.run_passes(module, "specialize{dynamic-size=4},grad")
    agree(meshir.evaluate(module, X)[0], jax.grad(function)(X))


def test_a_clone_has_the_rules_too():
    module = meshir.from_jax(lambda x: (x * lax.stop_gradient(x)).sum(), X)
    meshir.run_passes(module, "optimize")
    copy = module.clone()
    meshir.run_passes(copy, "grad")
    np.testing.assert_array_equal(meshir.evaluate(copy, X)[0], X)
    np.testing.assert_array_equal(meshir.grad(module)(X), X)

"""Plans for JAX functions, run on XLA."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import meshir
from meshir.passes.planning.hardware import Hardware, Link

MACHINE = Hardware("test", 1e11, 1e13, 0, Link(1e10, 0))
MESH = {"a": 2, "b": 4}


def normal(*shape):
    return np.random.default_rng(len(shape)).standard_normal(shape, "float32") / 8


def training(loss):
    def step(params, *batch):
        grads = jax.grad(loss)(params, *batch)
        return jax.tree.map(lambda p, g: p - 0.1 * g, params, grads)

    return jax.jit(step, donate_argnums=0)


def block(x, w):
    return x + jnp.tanh(x @ w["up"]) @ w["down"]


def unrolled():
    def loss(layers, x):
        for w in layers:
            x = jax.checkpoint(block)(x, w)
        return jnp.mean(x**2)

    layers = [{"up": normal(64, 256), "down": normal(256, 64)} for _ in range(4)]
    return training(loss), (layers, normal(128, 64))


def scanned():
    def loss(w, x):
        body = jax.checkpoint(lambda x, w: (block(x, w), None))
        return jnp.mean(jax.lax.scan(body, x, w)[0] ** 2)

    return training(loss), (
        {"up": normal(16, 64, 128), "down": normal(16, 128, 64)},
        normal(1024, 64),
    )


def experts():
    def loss(w, x):
        gates = jax.nn.softmax(jnp.einsum("bsd,dec->bsec", x, w["router"]), axis=1)
        sent = jnp.einsum("bsd,bsec->ebcd", x, gates)
        hidden = jnp.tanh(jnp.einsum("ebcd,edf->ebcf", sent, w["up"]))
        answers = jnp.einsum("ebcf,efd->ebcd", hidden, w["down"])
        return jnp.mean(jnp.einsum("ebcd,bsec->bsd", answers, gates) ** 2)

    w = {"router": normal(32, 8, 4), "up": normal(8, 32, 512), "down": normal(8, 512, 32)}
    return training(loss), (w, normal(8, 32, 32))


def one_image():
    def blur(kernel, image):
        numbers = "NHWC", "HWIO", "NHWC"
        for _ in range(2):
            image = jax.lax.conv_general_dilated(image, kernel, (1, 1), "SAME", None, None, numbers)
        return image

    return jax.jit(blur), (normal(3, 3, 3, 3), normal(1, 256, 256, 3))


def lookups():
    def loss(w, ids):
        scores = w["table"][ids].sum(1) @ w["table"].T
        best = jax.lax.top_k(scores[:, :64], 4)[0]
        return jax.lax.cond(ids[0, 0] > 3, lambda: best.mean(), lambda: (scores + 1).mean())

    return training(loss), (
        {"table": normal(512, 32)},
        np.arange(256, dtype="int32").reshape(64, 4),
    )


def planned(program, **options):
    function, examples = program()
    return meshir.shard(function, *examples, **{"mesh": MESH, "hardware": MACHINE, **options})


def jitted(plan):
    return jax.jit(plan.function, in_shardings=plan.in_shardings, out_shardings=plan.out_shardings)


@pytest.mark.parametrize("program", [unrolled, scanned, experts, one_image, lookups])
def test_the_values_stay_and_the_work_is_shared(program):
    (function, examples), plan = program(), planned(program)
    found, wanted = jitted(plan)(*examples), function(*examples)
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-4), found, wanted)
    assert plan.report.flops < meshir.report(function, *examples).flops / 4


def test_like_layers_and_donated_results_are_sharded_alike():
    plan = planned(unrolled)
    first, *others = plan.in_shardings[0]
    assert others == [first] * 3
    assert not first["up"].is_fully_replicated
    assert plan.out_shardings == plan.in_shardings[0]


@pytest.mark.parametrize(
    ("program", "use"),
    [(experts, "expert parallelism"), (one_image, "spatial parallelism"), (scanned, "data paral")],
)
def test_kinds_of_parallelism_come_out_of_the_search(program, use):
    assert use in planned(program, mesh={"a": 8}).ranking[0].roles[0].use


def test_less_memory_is_bought_with_traffic():
    roomy = planned(scanned, mesh={"a": 8}).report
    tight = planned(scanned, mesh={"a": 8}, max_memory=roomy.memory.peak * 3 // 4).report
    assert tight.memory.peak <= roomy.memory.peak * 3 // 4
    assert tight.traffic > roomy.traffic


def test_xla_sends_what_was_predicted():
    plan = planned(experts)
    lowered = jitted(plan).lower(*experts()[1])
    assert meshir.report(lowered).traffic == plan.report.traffic
    compiled = meshir.report(plan.module, compile=True).compiled
    assert compiled.traffic == pytest.approx(plan.report.traffic, rel=0.1)


def test_the_python_gives_the_same_shardings():
    plan, names = planned(unrolled), {}
    exec(plan.to_python(), names)
    assert dict(names["mesh"].shape) == MESH
    assert len(names["SPECS"]) <= 3
    layers, x = unrolled()[1]
    for name, tree, wanted in [
        ("params", layers, plan.in_shardings[0]),
        ("batch", (x,), plan.in_shardings[1:]),
        ("result", layers, plan.out_shardings),
    ]:
        for spec, sharding in zip(*map(jax.tree.leaves, (names["specs"](name, tree), wanted))):
            assert sharding.is_equivalent_to(jax.NamedSharding(plan.mesh, spec), 2)


def test_keys_and_unused_arguments():
    @jax.jit
    def noisy(unused, key, x):
        key, own = jax.random.split(key)
        return {"key": key, "y": x @ x.T + jax.random.normal(own, (256, 256))}

    examples = normal(8), jax.random.key(1), normal(256, 64)
    found = jitted(meshir.shard(noisy, *examples, mesh=MESH, hardware=MACHINE))(*examples)
    assert found["key"] == noisy(*examples)["key"]
    np.testing.assert_allclose(found["y"], noisy(*examples)["y"], atol=1e-5)


def test_the_function_refuses_other_shapes():
    kernel, image = one_image()[1]
    with pytest.raises(meshir.Error, match=r"the plan is for an input float32\[1,256,256,3\]"):
        planned(one_image).function(kernel, image[:, :128])

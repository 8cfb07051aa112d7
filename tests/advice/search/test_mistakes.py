"""`check` on a JAX train step with planted mistakes: what it blames, and what `--fix` writes."""

import json
import linecache

import numpy as np
import pytest

import meshir
from meshir.advice.check.costs import ABOUT_COST
from meshir.runtime.xla import evaluate_with_xla
from support import command

jax = pytest.importorskip("jax")
jnp, P = jax.numpy, jax.sharding.PartitionSpec

WEIGHTS = {"up": P("data", "model"), "gate": P("data", "model"), "down": P("model", "data")}
HIDDEN = P("data", "model")
WHOLE = dict.fromkeys(WEIGHTS, P())


def mesh():
    return jax.sharding.Mesh(np.array(jax.devices()[:8]).reshape(4, 2), ("data", "model"))


def floats(*shape):
    return jax.ShapeDtypeStruct(shape, np.float32)


def constrain(x, spec):
    return jax.lax.with_sharding_constraint(x, spec)


def train_step(
    hidden=HIDDEN, weights=WEIGHTS, moments=None, donated="state", rows=16384, width=4096, layers=2
):  # fmt: skip
    """Gated layers with momentum, as text."""

    def layer(x, w):
        wide = constrain(jnp.tanh(x @ w["gate"]) * (x @ w["up"]), hidden)
        return constrain(x + wide @ w["down"], P("data"))

    def loss(params, x):
        for w in params:
            x = layer(x, w)
        return (x**2).mean()

    def step(state, x):
        grads = jax.grad(loss)(state["params"], x)
        moments = jax.tree.map(lambda m, g: 0.9 * m + g, state["moments"], grads)
        params = jax.tree.map(lambda p, m: p - 0.1 * m, state["params"], moments)
        return {"params": params, "moments": moments}

    up = floats(width, 4 * width)
    shapes = [{"up": up, "gate": up, "down": floats(4 * width, width)}] * layers
    specs = {"params": [weights] * layers, "moments": [moments or weights] * layers}
    with jax.set_mesh(mesh()):
        jitted = jax.jit(
            step, in_shardings=(specs, P("data")), out_shardings=specs, donate_argnames=donated
        )
        lowered = jitted.lower({"params": shapes, "moments": shapes}, floats(rows, width))
    return lowered.as_text(debug_info=True)


def findings(text, **options):
    return meshir.check(meshir.parse(text), **options)


def source(finding):
    position = finding.stack.position
    return linecache.getline(position.filename, position.line).strip()


def test_the_sound_step_has_no_findings():
    assert findings(train_step()) == []


@pytest.mark.parametrize(
    ("mistake", "said"),
    [
        ({"hidden": P(None, "model")}, 'this constraint leaves out "data" on dimension 0'),
        ({"hidden": P("data")}, 'this constraint leaves out "model" on dimension 1'),
        ({"hidden": P("model", "data")}, 'this constraint has "model" and "data" swapped'),
        ({"weights": {**WEIGHTS, "down": P()}}, "the spec of state['params'][0]['down'] (like"),
        ({"moments": WHOLE}, "the spec of state['moments'][0]"),
    ],
    ids=str,
)
def test_a_mistake_is_one_finding_whose_fix_undoes_it(mistake, said):
    found = findings(train_step(**mistake))
    (finding,) = found
    assert said in finding.message
    if "hidden" in mistake:
        assert source(finding).startswith("wide = constrain(")
        assert str(finding.fix).startswith('P("data", "model") in place of P(')
    sound = meshir.parse(train_step())
    assert str(found.fixed()) == str(sound)


def test_donation_is_written_as_jax_would():
    found = findings(train_step(donated=(), rows=1024), ignore=ABOUT_COST[:3])
    (finding,) = found
    assert str(finding.fix).startswith('name "state" in donate_argnames')
    assert str(found.fixed()) == str(meshir.parse(train_step(rows=1024)))


def test_later_findings_are_proved_with_the_earlier_fixes_made():
    first, second = findings(train_step(hidden=P(None, "model"), moments=WHOLE))
    assert second.saving.before == first.saving.after
    assert {step.target for f in (first, second) for step in f.fix.steps} == {"constraint", "signature"}  # fmt: skip


def checked(function, *examples, **shardings):
    with jax.set_mesh(mesh()):
        return meshir.check(jax.jit(function, **shardings).lower(*examples))


def test_an_axis_that_nothing_uses_goes_to_all_of_the_batch():
    def loss(w, images, targets):
        return ((jnp.tanh(images @ w) - targets) ** 2).sum()

    batch = floats(65536, 1024)
    found = checked(jax.grad(loss), floats(1024, 1024), batch, batch, in_shardings=(P(), P("model"), P("model")))  # fmt: skip
    assert [step.names for step in found[0].fix.steps] == [("images",), ("targets",)]
    assert str(found[0].fix).startswith('P(("model", "data"), None) in place of P("model", None)')


def test_a_replicated_result_goes_by_its_name():
    def forward(x, w):
        return {"logits": x @ w}

    specs = {"in_shardings": (P("data"), P(None, "model")), "out_shardings": P()}
    (finding,) = checked(forward, floats(8192, 512), floats(512, 8192), **specs)
    assert str(finding).startswith("warning: the spec of result['logits'] leaves out")


def test_a_missing_constraint_goes_where_the_axis_is_lost():
    def loss(table, w, tokens):
        x = table[tokens]
        return ((jnp.tanh(x @ w["up"]) @ w["down"]) ** 2).sum()

    w = {"up": floats(4096, 16384), "down": floats(16384, 4096)}
    specs = P("model", "data"), {name: WEIGHTS[name] for name in w}
    tokens = jax.ShapeDtypeStruct((16, 2048), np.int32)
    first, *_ = checked(jax.grad(loss, (0, 1)), floats(131074, 4096), w, tokens, in_shardings=(*specs, P("data")), out_shardings=specs)  # fmt: skip
    assert source(first) == "x = table[tokens]"
    assert str(first.fix).startswith('with_sharding_constraint(..., P("data", None, None))')


def test_without_locations_like_constraints_are_one_cause():
    def bare(**mistake):
        return str(meshir.parse(train_step(**mistake, layers=5)))

    found = findings(bare(hidden=P(None, "model")))
    assert (len(found), str(found.fixed())) == (1, bare())


def test_a_gradient_is_no_update_to_donate_to():
    def loss(w, x):
        return jnp.tanh(x @ w).sum()

    both = P(None, ("data", "model"))
    found = checked(jax.grad(loss), floats(8192, 8192), floats(8, 8192), in_shardings=(both, P()), out_shardings=both)  # fmt: skip
    assert found == []


def test_a_gather_that_no_annotation_mends_has_its_cost():
    def smooth(u):
        def advance(_, u):
            return jax.lax.dynamic_update_slice(u, (u[2:] + u[:-2]) / 2, (1,))

        return jax.lax.fori_loop(0, 100, advance, u)

    split = P(("data", "model"))
    (finding,) = checked(smooth, floats(1 << 24), in_shardings=split, out_shardings=split, donate_argnums=0)  # fmt: skip
    assert (finding.name, finding.fix) == ("large-gather", None)
    assert "dynamic_update_slice" in source(finding)
    assert finding.cost.startswith("costs ") and "00 gathers" in finding.cost


def test_the_hardware_decides_what_is_noticeable(tmp_path):
    text = train_step(hidden=P("model", "data"), width=1024)
    (path := tmp_path / "slow.toml").write_text(
        "flops = 1\nmemory_bandwidth = 1e12\nlaunch = 0\n[link]\nbandwidth = 1e12\nlatency = 0\n"
    )
    (usual, *_), (slow, *_) = findings(text), findings(text, hardware=str(path))
    assert slow.saving.share("seconds") == pytest.approx(slow.saving.share("flops"), abs=0.01)
    assert usual.saving.share("seconds") != pytest.approx(slow.saving.share("seconds"), abs=0.01)


@pytest.mark.parametrize("mistake", [{"hidden": P()}, {"moments": WHOLE}, {"donated": ()}], ids=str)
def test_the_fixed_program_computes_the_same_on_xla(tmp_path, mistake):
    (path := tmp_path / "step.mlir").write_text(train_step(**mistake, rows=32, width=16))
    flags = ("--large", "1", "--json", "--fix", out := tmp_path / "fixed.mlir")
    finding, *_ = json.loads(command("check", path, *flags).stdout)["findings"]
    assert finding["fix"]["steps"] and finding["saving"]["text"].startswith("saves ")
    assert "test_mistakes.py" in out.read_text()
    before, after = (meshir.parse(file.read_text()) for file in (path, out))
    rng = np.random.default_rng(0)
    shapes = [value.shape for value in before.body.block.last.arguments]
    inputs = [rng.normal(0, 0.1, shape).astype(np.float32) for shape in shapes]
    ours, theirs = meshir.evaluate(before, *inputs), evaluate_with_xla(after, *inputs)
    for old, new in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(old, new, atol=1e-5)


def test_a_whole_input_that_devices_only_slice_wastes_memory():
    def total(w, batches):
        def add(sum, x):
            return sum + constrain(jnp.tanh(x @ w), P(("data", "model"))).sum(), None

        return jax.lax.scan(add, 0.0, batches)[0]

    (finding,) = checked(total, floats(1024, 1024), floats(16, 8192, 1024), in_shardings=P())
    assert str(finding.fix) == 'P(None, ("data", "model"), None) in place of P() for batches'


def test_a_spec_in_a_helper_is_blamed_there():
    def pinned(x):
        return jax.lax.with_sharding_constraint(x, P(None, ("data", "model")))

    def forward(w, x):
        x = pinned(jnp.tanh(x @ w))
        x = pinned(jnp.tanh(x @ w))
        return pinned(jnp.tanh(x @ w))

    rows = P(("data", "model"))
    (finding,) = checked(forward, floats(1024, 1024), floats(65536, 1024), in_shardings=(P(), rows), out_shardings=rows)  # fmt: skip
    assert source(finding).startswith("return jax.lax.with_sharding_constraint(x, P(None, ")
    assert str(finding.fix).endswith('P(None, ("data", "model")), for all callers')


def test_state_that_is_returned_otherwise_than_it_came_is_blamed_alone():
    def step(w, moment, x):
        moment = 0.9 * moment + jax.grad(lambda w: jnp.tanh(x @ w).sum())(w)
        return {"w": w - moment, "moment": moment}

    rows, w = P(("data", "model")), floats(4096, 4096)
    found = checked(step, w, w, floats(32768, 4096), in_shardings=(P(), rows, rows), out_shardings=P())  # fmt: skip
    assert ("result['moment']",) in [step.names for f in found for step in f.fix.steps]


def test_a_fix_keeps_a_product_from_repeating_a_constraint_s_gather():
    """XLA aborts on that."""

    def forward(x, w):
        y = constrain(jnp.tanh(x @ w), P(None, "model"))
        return y, constrain(w, P(None, "model"))

    specs = {"in_shardings": (P("data"), P(None, ("model", "data"))), "out_shardings": (HIDDEN, P(None, "model"))}  # fmt: skip
    found = checked(forward, floats(1 << 22, 256), floats(256, 256), **specs)
    assert "on operand 1 of stablehlo.dot_general" in str(found[0].fix)
    [dot] = [op for op in found.fixed().walk() if op.name == "stablehlo.dot_general"]
    assert dot.operands[1].op.name == "sdy.sharding_constraint"


def test_a_missing_constraint_goes_ahead_of_the_loop_that_suffers():
    def loss(table, w, tokens):
        def layer(x, w):
            scaled = x / (x * x).sum(-1, keepdims=True)
            return x + jnp.tanh(scaled @ w["up"]) @ w["down"], None

        x = table[tokens]
        return (jax.lax.scan(jax.checkpoint(layer), x, w)[0] ** 2).sum()

    axes = ("data", "model")
    w = {"up": floats(8, 2048, 8192), "down": floats(8, 8192, 2048)}
    specs = P(None, axes), {"up": P(None, axes), "down": P(None, None, axes)}
    tokens = jax.ShapeDtypeStruct((32, 2048), np.int32)
    first, *_ = checked(jax.grad(loss, (0, 1)), floats(32768, 2048), w, tokens, in_shardings=(*specs, P(axes)), out_shardings=specs)  # fmt: skip
    assert source(first) == "x = table[tokens]"


def test_a_convolution_in_groups_gathers_its_batch_whatever_is_annotated():
    def grouped(x, kernel):
        numbers = ("NHWC", "HWIO", "NHWC")
        return jax.lax.conv_general_dilated(x, kernel, (1, 1), "SAME", None, None, numbers, 32)

    def loss(kernel, x):
        return (grouped(jnp.tanh(x), kernel) ** 2).mean()

    with jax.set_mesh(jax.sharding.Mesh(np.array(jax.devices()[:8]), ("data",))):
        step = jax.jit(jax.grad(loss), in_shardings=(P(), P("data")), out_shardings=P())
        lowered = step.lower(floats(3, 3, 4, 128), floats(256, 56, 56, 128))
    finding = findings(lowered.as_text(debug_info=True))[-1]
    assert "conv_general_dilated" in source(finding)
    assert "for stablehlo.convolution, which XLA cannot split" in finding.message

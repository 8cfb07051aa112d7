"""The predicted peak, beside that of XLA, and beside the quick figure for searches."""

from functools import cache

import numpy as np
import pytest
from random_programs import awkward_inputs, random_program

import meshir
from meshir.advice.predict.compiling import compiling
from meshir.advice.predict.lifetimes import Lifetimes
from meshir.advice.predict.memory import memory_once_compiled
from meshir.passes.manager import PassManager
from meshir.passes.planning.memory.profile import load_curve
from meshir.runtime.interpreter import find_entry
from support import transformed

jax = pytest.importorskip("jax")
jnp, P = jax.numpy, jax.sharding.PartitionSpec
MIB = 1 << 20
SQUARE = "tensor<512x512xf32>"  # 1 MiB


def sharded(*spec, kind=None):
    mesh = jax.sharding.Mesh(np.array(jax.devices()[:4]).reshape(2, 2), ("x", "y"))
    return jax.sharding.NamedSharding(mesh, P(*spec), memory_kind=kind)


def floats(shape, *spec):
    return jax.ShapeDtypeStruct(shape, jnp.float32, sharding=sharded(*spec))


def layer(x, w):
    return jnp.tanh(x @ w), None


def scanned(layer):
    return jax.grad(lambda w, x: (jax.lax.scan(layer, x, w)[0] ** 2).sum())


def sgd(weights, x):
    def loss(weights):
        y = x
        for w in weights:
            y = jax.nn.relu(y @ w)
        return (y**2).mean()

    return [w - 0.1 * g for w, g in zip(weights, jax.grad(loss)(weights))]


def decode(cache, w, x):
    def step(carry, position):
        cache, x = carry
        cache = jax.lax.dynamic_update_slice(cache, (x @ w)[None], (position, 0, 0))
        return (cache, jnp.tanh(cache[position // 2])), None

    return jax.lax.scan(step, (cache, x), jnp.arange(len(cache)))[0]


def masked(x):
    index = jnp.arange(len(x))
    return jnp.where(index[:, None] < index, jnp.exp(x) * 2 + 1, 0.0)


def gathered(x, w):
    return jax.lax.with_sharding_constraint(jnp.tanh(x), sharded()) @ w


def factored(x):
    return jax.lax.linalg.cholesky(x, symmetrize_input=False)[:, 0]


STACK, ROWS = (24, 256, 256), (4096, 256)
PROGRAMS = {
    "chain": (masked, (), lambda: [floats((1024, 1024), "x")]),
    "donated": (masked, 0, lambda: [floats((1024, 1024), "x")]),
    "gathered": (gathered, (), lambda: [floats(ROWS, ("x", "y")), floats((256, 16))]),
    "gathered for a library": (factored, (), lambda: [floats(STACK, None, ("x", "y"))]),
    "scan": (scanned(layer), (), lambda: [floats(STACK), floats(ROWS, ("x", "y"))]),
    "fsdp": (scanned(layer), (), lambda: [floats(STACK, None, "x"), floats(ROWS, "x")]),
    "tensor": (scanned(layer), (), lambda: [floats(STACK, None, None, "y"), floats(ROWS, "x")]),
    "remat": (scanned(jax.checkpoint(layer)), (), lambda: [floats(STACK), floats(ROWS, "x")]),
    "sgd": (sgd, 0, lambda: [[floats((256, 256))] * 8, floats(ROWS, "x")]),
    "decode": (
        decode,
        0,
        lambda: [floats((64, 64, 256), None, "x"), floats((256, 256)), floats((64, 256), "x")],
    ),
}


@cache
def lowered(name):
    function, donated, examples = PROGRAMS[name]
    return jax.jit(function, donate_argnums=donated).lower(*examples())


def memory(text, **options):
    return meshir.report(meshir.parse(text), **options).memory


def one_function(arguments, results, *lines):
    return "\n".join([f"func.func @main({arguments}) -> ({results}) {{", *lines, "}"])


@pytest.mark.parametrize("name", PROGRAMS)
def test_the_peak_is_near_that_of_xla(name):
    stats = lowered(name).compile().memory_analysis()
    given = stats.argument_size_in_bytes + stats.output_size_in_bytes - stats.alias_size_in_bytes
    wanted = given + stats.temp_size_in_bytes
    assert memory(lowered(name).as_text()).peak == pytest.approx(wanted, rel=0.15)


@pytest.mark.parametrize("name", ["chain", "donated", "scan", "remat", "sgd", "decode"])
def test_both_partitioners_need_the_same_where_they_split_alike(name):
    text = lowered(name).as_text()
    assert memory(text, partitioner="meshir").peak == pytest.approx(memory(text).peak, rel=0.05)


@pytest.mark.parametrize("seed", range(40))
def test_random_programs_keep_their_values_and_have_one_peak(seed):
    before, after = (transformed(random_program(seed), "inline,cse,dce") for _ in range(2))
    PassManager().run(after, compiling())
    inputs = awkward_inputs(before, seed)
    for got, wanted in zip(*(meshir.evaluate(m, *inputs) for m in (after, before)), strict=True):
        np.testing.assert_array_equal(got.astype(np.float64), wanted.astype(np.float64))
    text, stored = str(before), Lifetimes(find_entry(before))
    loads = [(start, end, value.type.byte_size) for value, start, end in stored.spans]
    peak = memory_once_compiled(find_entry(before)).peak
    assert 0.95 * peak <= max(load_curve(loads, stored.length)) <= 1.5 * peak
    assert str(before) == text


@pytest.mark.parametrize(
    ("donation", "result", "mib"),
    [
        ("", SQUARE, 3),
        ("{jax.buffer_donor = true}", SQUARE, 2),
        ("{tf.aliasing_output = 0 : i32}", SQUARE, 2),
        ("{jax.buffer_donor = true}", "tensor<512x512xi32>", 2),
        ("{jax.buffer_donor = true}", "tensor<512x512xbf16>", 2.5),
    ],
)
def test_a_donor_holds_only_a_result_of_its_size(donation, result, mib):
    text = one_function(
        f"%x: {SQUARE} {donation}, %y: {SQUARE}",
        result,
        f"%0 = stablehlo.add %x, %y : {SQUARE}",
        f"%1 = stablehlo.convert %0 : ({SQUARE}) -> {result}",
        f"return %1 : {result}",
    )
    assert memory(text).peak == mib * MIB


def test_a_one_hot_is_never_stored():
    def picked(x, w, labels):
        hot = jax.nn.one_hot(labels, w.shape[1])
        return (hot * (x @ w)).sum(1), hot.sum(0)

    labels = jax.ShapeDtypeStruct((512,), jnp.int32)
    text = jax.jit(picked).lower(floats((512, 4)), floats((4, 512)), labels).as_text()
    assert memory(text).peak == pytest.approx(MIB, rel=0.05)


def test_a_part_that_is_read_later_keeps_the_whole_alive():
    def centred(x, w):
        whole = jax.lax.with_sharding_constraint(x @ w, sharded())
        part = jax.lax.with_sharding_constraint(whole, sharded(("x", "y"))) - 1
        other = jax.lax.with_sharding_constraint(jnp.tanh(x + part.sum()) @ w, sharded())
        return (part * other).sum()

    text = jax.jit(centred).lower(floats((512, 4)), floats((4, 512))).as_text()
    assert memory(text).peak == pytest.approx(2 * MIB, rel=0.05)


def test_a_transposed_product_is_kept_in_one_form():
    def clipped(xs):
        gradients = [jnp.einsum("bsi,bsj->bij", x, x).transpose(0, 2, 1) for x in xs]
        scales = 1 / sum((gradient**2).sum((1, 2)) for gradient in gradients)
        return [jnp.tensordot(scales, gradient, 1) for gradient in gradients]

    text = jax.jit(clipped).lower([floats((64, 1, 64))] * 4).as_text()
    assert memory(text).peak // MIB == 4 + 1


def test_each_result_has_a_buffer_of_its_own():
    results = ", ".join([SQUARE] * 3)
    lines = (f"%0 = stablehlo.abs %x : {SQUARE}", f"return %x, %0, %0 : {results}")
    assert memory(one_function(f"%x: {SQUARE}", results, *lines)).peak == 4 * MIB


@pytest.mark.parametrize(("between", "mib"), [("", 1), ("stablehlo.optimization_barrier", 2)])
def test_what_passes_a_barrier_is_stored(between, mib):
    text = one_function(
        f"%x: {SQUARE}, %zero: tensor<f32>",
        "tensor<f32>",
        f"%0 = stablehlo.exponential %x : {SQUARE}",
        f"%1 = {between or 'stablehlo.negate'} %0 : {SQUARE}",
        "%2 = stablehlo.reduce(%1 init: %zero) applies stablehlo.add across dimensions = [0, 1]"
        f" : ({SQUARE}, tensor<f32>) -> tensor<f32>",
        "return %2 : tensor<f32>",
    )
    assert memory(text).peak == mib * MIB + 8


@pytest.mark.parametrize(("element", "bits"), [("i4", 4), ("ui2", 2), ("f4E2M1FN", 4), ("i1", 8)])
def test_narrow_types_are_packed(element, bits):
    type = f"tensor<1024x1024x{element}>"
    assert memory(one_function(f"%x: {type}", "", "return")).peak == MIB * bits // 8


@pytest.mark.parametrize("partitioner", ["xla", "meshir"])
def test_each_elided_constant_counts_once(partitioner):
    dot = f"({SQUARE}, {SQUARE}) -> {SQUARE}"
    text = one_function(
        "",
        SQUARE,
        f"%a = stablehlo.constant dense_resource<__elided__> : {SQUARE}",
        f"%b = stablehlo.constant dense_resource<__elided__> : {SQUARE}",
        f"%0 = stablehlo.dot %a, %b : {dot}",
        f"%1 = stablehlo.dot %0, %a : {dot}",
        f"return %1 : {SQUARE}",
    )
    assert memory(text, partitioner=partitioner).peak == 4 * MIB
    assert str(transformed(text, "cse")).count("__elided__") == 2


@pytest.mark.parametrize("partitioner", ["xla", "meshir"])
def test_weights_on_the_host_are_fetched_one_at_a_time(partitioner):
    def forward(weights, x):
        return jax.lax.scan(lambda x, w: layer(x, jax.device_put(w, sharded())), x, weights)[0]

    weights = jax.ShapeDtypeStruct(
        (16, 512, 512), jnp.float32, sharding=sharded(kind="pinned_host")
    )
    text = jax.jit(forward).trace(weights, floats((2, 512), "x")).lower(lowering_platforms=("tpu",))
    found = memory(text.as_text(), partitioner=partitioner)
    assert (found.peak // MIB, found.host // MIB) == (1, 16)


@pytest.mark.parametrize("partitioner", ["xla", "meshir"])
def test_offloaded_residuals_are_stacked_on_the_host(partitioner):
    from jax.ad_checkpoint import checkpoint_name

    policy = jax.checkpoint_policies.save_and_offload_only_these_names(
        names_which_can_be_saved=[],
        names_which_can_be_offloaded=["x"],
        offload_src="device",
        offload_dst="pinned_host",
    )
    named = jax.checkpoint(lambda x, w: layer(checkpoint_name(x, "x"), w), policy=policy)
    traced = jax.jit(scanned(named)).trace(floats((32, 64, 64)), floats((8192, 64), "x"))
    found = memory(traced.lower(lowering_platforms=("tpu",)).as_text(), partitioner=partitioner)
    assert 32 * MIB <= found.host <= 34 * MIB
    assert found.peak < 8 * MIB


def test_a_value_of_unknown_size_is_listed_with_its_op():
    type = "tensor<?xf32>"
    lines = (f"%0 = stablehlo.sine %x : {type}", f"%1 = stablehlo.abs %0 : {type}")
    module = meshir.parse(one_function(f"%x: {type}", type, *lines, f"return %1 : {type}"))
    unknown = memory_once_compiled(find_entry(module)).unknown
    assert [v.op and v.op.name for v in unknown] == [None, "stablehlo.sine", "stablehlo.abs"]

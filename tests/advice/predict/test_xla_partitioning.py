"""The predicted collectives, beside those that XLA compiles."""

import random

import numpy as np
import pytest

import meshir
from meshir.advice.predict.hoisting import HoistInvariants
from meshir.advice.predict.predictor import Predictor
from meshir.ir.verifier import verify
from meshir.passes.planning.hardware import DEFAULT_HARDWARE, load_hardware
from meshir.passes.planning.work import ring_share
from meshir.passes.sharding.preparation import PrepareAsXla
from meshir.runtime.xla import compile_with_xla

jax = pytest.importorskip("jax")
jnp, lax, P = jax.numpy, jax.lax, jax.sharding.PartitionSpec


def sharded(*spec):
    mesh = jax.sharding.Mesh(np.array(jax.devices()[:8]).reshape(2, 4), ("x", "y"))
    return jax.sharding.NamedSharding(mesh, P(*spec))


def floats(shape, *spec):
    return jax.ShapeDtypeStruct(shape, jnp.float32, sharding=sharded(*spec))


def indices(shape, *spec):
    return jax.ShapeDtypeStruct(shape, jnp.int32, sharding=sharded(*spec))


def pin(x, *spec):
    return lax.with_sharding_constraint(x, sharded(*spec))


def lowered(function, out, *examples):
    jitted = jax.jit(function, out_shardings=None if out is None else sharded(*out))
    return meshir.parse(jitted.lower(*examples).as_text())


def predicted(module):
    copy = module.clone()
    meshir.run_passes(copy, PrepareAsXla())
    prediction = Predictor(load_hardware(DEFAULT_HARDWARE)).predict(copy)
    verify(copy)
    return prediction


def three_heads(x, q, k, v):
    return jnp.sum(jnp.tanh(x @ q) * jnp.sin(x @ k) * jnp.cos(x @ v))


def layers(weights, x):
    def layer(x, pair):
        return x + pin(jnp.tanh(x @ pair[0]), "x", "y") @ pair[1], None

    return lax.scan(layer, x, weights)[0].sum()


def invariant_gather(x, w):
    return lax.fori_loop(0, 5, lambda _, x: pin(jnp.tanh(x @ w), "x"), x)


def convolve(x, kernel):
    numbers, groups = ("NWC", "WIO", "NWC"), x.shape[2] // kernel.shape[1]
    return lax.conv_general_dilated(x, kernel, (1,), "SAME", None, None, numbers, groups)


def pool(x):
    return lax.reduce_window(x, -jnp.inf, lax.max, (1, 2, 1), (1, 2, 1), "VALID")


def pinned(function, *spec):
    return lambda *arrays: pin(function(*arrays), *spec)


def half_manual(x):
    def body(block):
        return lax.psum(jnp.sum(block, axis=1), "x")

    mesh = sharded().mesh
    return jax.shard_map(body, mesh=mesh, in_specs=P("x"), out_specs=P(), axis_names={"x"})(x)


SQUARE, CUBE, BOTH = (64, 64), (16, 16, 16), ("x", "y")
ROWS, GRID = floats(SQUARE, "x"), floats(SQUARE, "x", "y")
CASES = {
    "all-to-all": (jnp.negative, (None, "y"), floats(SQUARE, "y")),
    "permute": (jnp.negative, (("y", "x"),), floats(SQUARE, BOTH)),
    "slice before gathering": (jnp.negative, (None, "y"), ROWS),
    "full rematerialization": (jnp.negative, (None, None, BOTH), floats(CUBE, "x", "y")),
    "one move for two operands": (jnp.multiply, (), GRID, GRID),
    "weights gathered": (jnp.matmul, ("x", "y"), ROWS, GRID),
    "partial sums": (jnp.matmul, ("x",), GRID, floats(SQUARE, "y")),
    "reduce-scatter": (jnp.matmul, ("x", "y"), GRID, floats(SQUARE, "y")),
    "scatter, then reduce": (jnp.matmul, ("y",), floats(SQUARE, None, BOTH), floats(SQUARE, BOTH)),
    "constrained dot": (lambda a, b: pin(a @ b, None, "y"), None, ROWS, GRID),
    "three all-reduces": (jax.grad(three_heads), ("x",), ROWS, *[floats(SQUARE, None, "y")] * 3),
    "scan": (
        jax.grad(layers),
        None,
        (floats((3, 16, 64), None, "x", "y"), floats((3, 64, 16), None, "y", "x")),
        floats((32, 16), "x"),
    ),
    "hoisted gather": (invariant_gather, None, ROWS, ROWS),
    "reduce": (lambda x: x.max(axis=(0, 1)), (), floats(CUBE, "x", "y")),
    "argmax": (lambda x: jnp.argmax(x, axis=1), ("x",), GRID),
    "large table": (lambda t, i: t[i], (BOTH,), floats((4096, 8), BOTH), indices((64,), BOTH)),
    "small table": (lambda t, i: t[i], (BOTH,), floats((16, 8), BOTH), indices((64,), BOTH)),
    "scatter": (
        lambda t, i, u: t.at[i].add(u),
        (),
        floats((16, 64)),
        indices((64,), "x"),
        ROWS,
    ),
    "halo": (convolve, ("x", "y"), floats((4, 64, 8), "x", "y"), floats((5, 8, 8))),
    "kernel gradient": (
        jax.grad(lambda kernel, x: jnp.sin(convolve(x, kernel)).sum()),
        (),
        floats((3, 8, 8)),
        floats((4, 64, 8), "x", "y"),
    ),
    "groups of several features": (convolve, (BOTH,), floats(CUBE, BOTH), floats((3, 4, 16))),
    "depthwise kernel leads": (
        convolve,
        (BOTH,),
        floats(CUBE, BOTH),
        floats((3, 1, 16), None, None, BOTH),
    ),
    "depthwise kernel on one axis": (
        pinned(convolve, BOTH),
        None,
        floats(CUBE, BOTH),
        floats((3, 1, 16), None, None, "x"),
    ),
    "convolution done whole": (
        pinned(convolve, "y"),
        None,
        floats(CUBE, BOTH),
        floats((3, 16, 16), None, "x"),
    ),
    "contracted in other blocks": (
        lambda a, b: jnp.einsum("bsd,bse->de", a, b),
        (),
        floats(CUBE, "y", "x"),
        floats((16, 16, 64), None, BOTH),
    ),
    "rows take all devices": (
        pinned(lambda a, b: jnp.einsum("bsd,bse->de", a, b), BOTH),
        None,
        floats(CUBE, BOTH),
        floats((16, 16, 64), None, BOTH),
    ),
    "pool gathers": (pinned(pool, None, None, "y"), None, floats(CUBE, "y")),
    "first half": (lambda x: x[:, :32], BOTH, GRID),
    "second half": (lambda x: x[:, 32:], BOTH, GRID),
    "middle": (lambda x: x[:, 24:40], BOTH, GRID),
    "long pad": (lambda x: jnp.pad(x, ((0, 0), (0, 64))), BOTH, GRID),
    "slice, then gather": (pinned(lambda x: x[:, ::2]), None, GRID),
    "real transform": (lambda x: jnp.fft.rfft(x).real, None, GRID),
    "zeros are not moved": (
        lambda i, u: jnp.zeros((16, 64)).at[i].add(u),
        (BOTH,),
        indices((256,), BOTH),
        floats((256, 64), BOTH),
    ),
    "batch split two ways": (
        pinned(jax.vmap(lambda t, i: t[i]), BOTH),
        None,
        floats((8, 64, 16), "x", "y"),
        indices((8, 16), BOTH),
    ),
    "roll": (lambda x: jnp.roll(x, 3, axis=1), BOTH, GRID),
    "shift": (lambda x: jnp.pad(x, ((0, 0), (1, 0)))[:, :-1], BOTH, GRID),
    "reverse": (lambda x: x[:, ::-1], BOTH, GRID),
    "concatenate": (lambda a, b: jnp.concatenate([a, b], axis=1), BOTH, GRID, GRID),
    "a move is not undone": (
        lambda a, b: jnp.sort(jnp.concatenate([a, b], axis=1)),
        BOTH,
        GRID,
        GRID,
    ),
    "sort": (jnp.sort, BOTH, GRID),
    "top-k": (lambda x: lax.top_k(x, 2)[0], ("x",), ROWS),
    "interior update": (
        lambda x, u: lax.dynamic_update_slice(x, u, (4, 4)),
        BOTH,
        GRID,
        floats((56, 56), "x", "y"),
    ),
    "one row": (lambda x, i: x[i], ("y",), GRID, indices(())),
    "reshape": (lambda x: x.reshape(256, 16), (BOTH,), floats(CUBE, None, BOTH)),
    "manual": (half_manual, (), GRID),
}


@pytest.mark.parametrize("name", CASES)
def test_traffic_is_that_of_xla(name):
    if name in ("pool gathers", "real transform") and jax.__version_info__ < (0, 12):
        pytest.skip("older versions of XLA split this another way")
    module = lowered(*CASES[name])
    collectives = compile_with_xla(module).collectives.items()
    sent = sum(n * c.payload * ring_share(c.kind, c.group_size) for c, n in collectives)
    assert sent > 0
    assert predicted(module).cost.bytes_sent == pytest.approx(sent, rel=0.01)


@pytest.mark.parametrize("name", ["weights gathered", "partial sums", "constrained dot"])
def test_a_device_multiplies_as_much_as_on_xla(name):
    function, out, *examples = CASES[name]
    jitted = jax.jit(function, out_shardings=None if out is None else sharded(*out))
    flops = jitted.lower(*examples).compile().cost_analysis()["flops"]
    assert predicted(lowered(*CASES[name])).cost.flops == pytest.approx(flops, rel=0.05)


@pytest.mark.parametrize("name", CASES)
def test_the_predicted_program_computes_the_same(name):
    module, rng = lowered(*CASES[name]), np.random.default_rng(0)
    leaves = jax.tree.leaves(CASES[name][2:])
    arrays = [rng.integers(0, 4, leaf.shape).astype(leaf.dtype) for leaf in leaves]
    reread = meshir.parse(str(predicted(module).module))
    results = zip(meshir.evaluate(reread, *arrays), meshir.evaluate(module, *arrays), strict=True)
    for result, expected in results:
        np.testing.assert_allclose(result, expected, rtol=1e-4, atol=1e-4)


def test_any_layouts_of_a_dot_give_a_valid_program():
    rng = random.Random(0)

    def layout():
        dims = [[], [], []]
        for axis in rng.sample(['"a"', '"b":(1)2', '"c"'], rng.randint(0, 3)):
            rng.choice(dims).append(axis)
        return f"<@mesh, [{', '.join('{' + ', '.join(axes) + '}' for axes in dims)}]>"

    for _ in range(150):
        cube = "tensor<24x24x24xf32>"
        module = meshir.parse(f"""
            sdy.mesh @mesh = <["a"=6, "b"=4, "c"=2]>
            func.func @main(%l: {cube} {{sdy.sharding = #sdy.sharding{layout()}}},
                            %r: {cube} {{sdy.sharding = #sdy.sharding{layout()}}}) -> {cube} {{
              %0 = stablehlo.dot_general %l, %r, batching_dims = [0] x [0],
                  contracting_dims = [2] x [1]
                  {{sdy.sharding = #sdy.sharding_per_value<[{layout()}]>}}
                  : ({cube}, {cube}) -> {cube}
              return %0 : {cube}
            }}""")
        assert 2 * 24**4 // 48 <= predicted(module).cost.flops <= 2 * 24**4


def test_a_change_of_device_order_sends_the_shard():
    module = meshir.parse("""
        sdy.mesh @up = <["x"=4]>
        sdy.mesh @down = <["x"=4], device_ids=[3, 2, 1, 0]>
        func.func @main(%v: tensor<64xf32> {sdy.sharding = #sdy.sharding<@up, [{"x"}]>})
            -> (tensor<64xf32> {sdy.sharding = #sdy.sharding<@down, [{"x"}]>}) {
          %0 = stablehlo.abs %v : tensor<64xf32>
          return %0 : tensor<64xf32>
        }""")
    assert predicted(module).cost.bytes_sent == 16 * 4


def test_a_call_without_a_rule_runs_whole():
    module = meshir.parse("""
        sdy.mesh @mesh = <["x"=4]>
        func.func @main(%v: tensor<64xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}]>})
            -> tensor<64xf32> {
          %0 = stablehlo.custom_call @mine(%v) : (tensor<64xf32>) -> tensor<64xf32>
          return %0 : tensor<64xf32>
        }""")
    assert [(t.kind, t.bytes_sent) for t in predicted(module).cost.transfers] == [
        ("all_gather", 48 * 4)
    ]


def test_linear_algebra_splits_the_batch_only_as_its_operand_does():
    def factor(x):
        return pin(lax.linalg.cholesky(x, symmetrize_input=False), "y")

    transfers = predicted(lowered(factor, None, floats(CUBE, None, "y"))).cost.transfers
    assert [(t.kind, t.bytes_sent) for t in transfers] == [("all_gather", 16**3 * 3)]


def test_nothing_is_moved_to_join_an_array_with_empty_ones():
    module = lowered(lambda x: jnp.pad(x, ((0, 0), (4, 4)), "edge"), None, ROWS)
    assert predicted(module).cost.bytes_sent == 0


def test_an_empty_slice_needs_no_halo():
    module = meshir.parse("""
        sdy.mesh @mesh = <["x"=4]>
        func.func @main(%v: tensor<64xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}]>})
            -> tensor<0xf32> {
          %0 = stablehlo.slice %v [40:40] : (tensor<64xf32>) -> tensor<0xf32>
          return %0 : tensor<0xf32>
        }""")
    assert predicted(module).cost.bytes_sent == 0


def test_shardings_cross_chlo_as_they_cross_its_expansion():
    cost = predicted(lowered(lambda x: jax.scipy.special.erf(jnp.sinh(x)), None, GRID)).cost
    assert not cost.transfers
    assert {kernel.bytes_written for kernel in cost.kernels} == {64 * 64 * 4 // 8}


def test_an_op_whose_combiner_reads_the_carry_stays_in_its_loop():
    module = meshir.parse("""
    func.func @main(%x: tensor<4xf32>, %start: tensor<f32>) -> tensor<f32> {
      %out = stablehlo.while(%carry = %start) : tensor<f32>
      cond {
        %more = stablehlo.compare LT, %carry, %start : (tensor<f32>, tensor<f32>) -> tensor<i1>
        stablehlo.return %more : tensor<i1>
      } do {
        %sum = "stablehlo.reduce"(%x, %start) ({
        ^bb0(%a: tensor<f32>, %b: tensor<f32>):
          %c = stablehlo.add %a, %carry : tensor<f32>
          stablehlo.return %c : tensor<f32>
        }) {dimensions = array<i64: 0>} : (tensor<4xf32>, tensor<f32>) -> tensor<f32>
        stablehlo.return %sum : tensor<f32>
      }
      return %out : tensor<f32>
    }""")
    text = str(module)
    meshir.run_passes(module, HoistInvariants())
    assert str(module) == text

"""Shardings, manual computations and collectives, on the simulated mesh and on XLA."""

import runpy

import numpy as np
import pytest
from traced import assert_alike, assert_standard, normal, refusal

import meshir
from meshir import Mesh, Spec, manual
from meshir.dialects.func import entry_function
from meshir.frontend.trees import leaves_of
from meshir.runtime.xla import device_count, evaluate_with_xla
from support import ROOT

mesh = Mesh(x=2, y=4)
on = mesh.sharding
A = normal(8, 16)
BLOCKS = A.reshape(8, 4, 4)  # along "y", device `i` has BLOCKS[:, i]


def test_annotations_reach_propagation():
    def function(a, b):
        zeros, _ = meshir.shard_alike(np.zeros((8, 16), "f"), a)
        return zeros, meshir.constrain(b, on(("y", ...), ...)) * 2

    module = meshir.trace(
        function,
        Spec(A.shape, sharding=on(None, ("y", "x"))),
        A,
        out_shardings=(None, on(..., "x")),
    )
    assert_standard(module)
    meshir.run_passes(module, "sdy-propagation-pipeline")
    main = entry_function(module)
    found = [s.spell_body() for s in (main.input_shardings()[1], *main.output_shardings())]
    assert found == [
        '<@mesh, [{"y"}, {"x"}]>',
        '<@mesh, [{}, {"y", "x"}]>',
        '<@mesh, [{"y"}, {"x"}]>',
    ]
    assert_alike(function(A, A), (0 * A, 2 * A))


def test_a_gradient_takes_the_sharding_of_its_argument():
    gradient = meshir.grad(lambda w, a: (a @ w.T).sum())
    module = meshir.trace(gradient, A, A, in_shardings=(on("x"), on("x", "y")))
    meshir.run_passes(module, "sdy-propagation-pipeline")
    assert entry_function(module).output_shardings()[0].spell_body() == '<@mesh, [{"x"}, {}]>'

    def within(w, a):
        return manual(on("x"), on())(lambda a: meshir.psum(gradient(w, a), "x"))(a)

    assert_alike(meshir.trace(within, A, A, in_shardings=on("x"))(A, A), module(A, A))


def test_groups_stay_apart_under_vmap():
    def function(a):
        rows = meshir.vmap(lambda row: meshir.shard_alike(row, -row))(a)
        return rows, meshir.shard_alike(a[0], a[1])

    ops = meshir.trace(function, A).walk()
    groups = {(op.group_id, op.input.rank) for op in ops if op.name == "sdy.sharding_group"}
    assert len(groups) == len(dict(groups)) == 2


@meshir.custom_vjp
def own_column(a):
    return a * meshir.axis_index("y").astype("f")


own_column.defvjp(lambda a: (own_column(a), None), lambda _, cotangent: (own_column(cotangent),))
RING = [(0, 1), (1, 2), (2, 3), (3, 0)]
COLLECTIVES = [
    (lambda a: meshir.psum(a, "y"), on("x"), BLOCKS.sum(1)),
    (lambda a: meshir.psum(a.sum(), ("x", "y")) / meshir.psum(1, "y"), on(), A.sum() / 4),
    (lambda a: meshir.all_gather(a, "y", axis=1, tiled=True), on("x"), A),
    (lambda a: meshir.all_gather(a, "y", axis=1), on("x"), BLOCKS),
    (
        lambda a: meshir.psum_scatter(a, "y", scatter_dimension=1, tiled=True),
        on("x", "y"),
        BLOCKS.sum(1),
    ),
    (lambda a: meshir.psum_scatter(a, "y"), on(("x", "y")), BLOCKS.sum(1).ravel()),
    (lambda a: meshir.all_to_all(a, "y", 0, 1, tiled=True), on(("x", "y")), A),
    (lambda a: meshir.all_to_all(a, "y", 0, 1)[None], on(("x", "y")), BLOCKS.swapaxes(1, 2)),
    (lambda a: meshir.ppermute(a, "y", RING), on("x", "y"), np.roll(A, 4, 1)),
    (
        lambda a: meshir.ppermute(a, "y", [(1, 0)]),
        on("x", "y"),
        np.pad(A[:, 4:8], ((0, 0), (0, 12))),
    ),
    (own_column, on("x", "y"), A * np.arange(4, dtype="f").repeat(4)),
    (
        lambda a: meshir.scan(
            lambda c, _: (meshir.psum(a + c, "y"), None), 0 * A[:4, :4], length=2
        )[0],
        on("x"),
        5 * BLOCKS.sum(1),
    ),
    (lambda a: meshir.pmax(a, "y"), on("x"), BLOCKS.max(1)),
    (
        lambda a: meshir.axis_index(("y", "x"))[None, None],
        on("x", "y"),
        np.arange(8, dtype="i").reshape(4, 2).T,
    ),
]


@pytest.mark.parametrize("device_ids", [(), (3, 1, 4, 0, 5, 2, 7, 6)])
def test_collectives_on_both_back_ends(device_ids):
    other = Mesh(x=2, y=4, device_ids=device_ids)
    bodies, outs, expected = zip(*COLLECTIVES)
    outs = [other.sharding(*([axis.name for axis in dim.axes] for dim in s.dims)) for s in outs]
    function = manual(other.sharding("x", "y"), outs)(lambda a: [body(a) for body in bodies])
    assert_alike(function(A), expected)
    assert_alike(evaluate_with_xla(meshir.trace(function, A), A), expected)


@pytest.mark.parametrize(("body", "out"), [case[:2] for case in COLLECTIVES[:-2]])
def test_the_gradient_of_a_linear_collective_is_its_transpose(body, out):
    function = manual(on("x", "y"), out)(body)
    gradient = meshir.grad(lambda a: (function(a) ** 2).sum() / 2)(A)
    np.testing.assert_allclose(np.vdot(gradient, A), (function(A) ** 2).sum(), rtol=1e-4)


def test_nested_and_partly_manual_with_captures():
    def function(a, scale):
        @manual(on("x"), on("x"), axes="x")
        def rows(a):
            @manual(on(None, "y"), on())
            def columns(a):
                return meshir.psum(a * scale + meshir.axis_index("x").astype("f"), "y")

            assert a.shape == (4, 16)
            return columns(a) + meshir.psum(a, "x")[:, :4]

        return rows(a)

    expected = (
        3 * BLOCKS.sum(1)
        + np.float32([0, 4]).repeat(4)[:, None]
        + np.tile((A[:4] + A[4:])[:, :4], (2, 1))
    )
    module, three = meshir.trace(function, A, np.float32(3)), np.float32(3)
    assert_alike(module(A, three), expected)
    assert_alike(evaluate_with_xla(module, A, three), expected)
    meshir.run_passes(module, "partition")
    assert_alike(module(A, three), expected)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda a: Mesh(x=0), "a size of at least 1, not 'x'=0"),
        (lambda a: Mesh(x=2, device_ids=[1, 1]), "each of 0 to 1 once"),
        (lambda a: Mesh(data=2).sharding("dta"), "did you mean 'data'?"),
        (lambda a: on("x", "x"), "an axis can split only one dimension"),
        (lambda a: meshir.constrain(a, on(None, None, "x")), "too few dimensions"),
        (lambda a: meshir.constrain(a, "x"), "must be made with mesh.sharding(...)"),
        (lambda a: meshir.shard_alike(a, a.T), "need one shape"),
        (lambda a: manual(None, None), "must name one mesh"),
        (lambda a: meshir.psum(a, "x"), "the axis 'x' is not manual here"),
        (
            manual(on("x"), on("x"), axes="x")(lambda a: meshir.psum(a, "y")),
            "'y' is not manual here",
        ),
        (
            lambda a: manual(on("y"), on())(np.sin)(a[:6]),
            "the size 6 of a float32[6, 16] cannot be split evenly 4 ways",
        ),
        (manual(on("x", "y"), on())(lambda a: meshir.psum(a, "y")), "may differ along 'x'"),
        (
            manual(on(), on())(lambda a: meshir.cond(meshir.axis_index("y"), np.sin, np.cos, a)),
            "may differ along 'y'",
        ),
        (manual(on(), on())(manual(on(), on(), axes="x")(np.sin)), "'x' is already manual here"),
        (
            manual(on(), on())(lambda a: meshir.ppermute(a, "x", [(0, 2)])),
            "pair positions from 0 to 1",
        ),
        (manual(on(), on())(lambda a: meshir.psum_scatter(a, "x")), "pass tiled=True"),
    ],
)
def test_mistakes_are_explained(function, message):
    assert message in refusal(function, A)


def test_the_transformer_sample_matches_jax_on_eight_devices():
    jax = pytest.importorskip("jax")
    jnp, path = jax.numpy, ROOT / "samples/transformer_block.py"
    sample = runpy.run_path(str(path))

    def reference(w, x, target):
        h = jax.nn.standardize(x) * w["scales"][0]
        heads = jax.nn.dot_product_attention(
            *jnp.einsum("bsd,ndhe->nbshe", h, w["qkv"]), is_causal=True
        )
        x = x + jnp.tensordot(heads, w["out"])
        x = x + jax.nn.gelu((jax.nn.standardize(x) * w["scales"][1]) @ w["up"]) @ w["down"]
        return jnp.mean((x - target) ** 2)

    weights = {name: normal(*spec.shape) / 4 for name, spec in sample["WEIGHTS"].items()}
    inputs = weights, normal(*sample["TOKENS"].shape), np.cos(normal(*sample["TOKENS"].shape))
    module, expected = sample["partitioned_gradient"](), jax.jit(jax.grad(reference))(*inputs)
    assert len(path.read_text().splitlines()) < 80
    assert device_count(module) == 8
    assert [op.name for op in entry_function(module).body.block] == [
        "sdy.manual_computation",
        "func.return",
    ]
    shards = [argument.shape for argument in entry_function(module).body.block.first.body.arguments]
    assert {(32, 32), (1, 8, 32), (3, 32, 1, 8), (2, 16, 32)} <= set(shards)
    assert_alike(evaluate_with_xla(module, *leaves_of(inputs)), expected)
    assert_alike(module(*inputs), expected)

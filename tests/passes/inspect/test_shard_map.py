"""`check` on what JAX emits: silent where JAX's own checker is, and not where it was turned off."""

import numpy as np
import pytest

import meshir

jax = pytest.importorskip("jax")
jnp, lax, P = jax.numpy, jax.lax, jax.sharding.PartitionSpec

XY, X, Y, WHOLE = P("x", "y"), P("x"), P(None, "y"), P()
RING = [(i, (i + 1) % 4) for i in range(4)]


def errors(body, ins, outs, check_vma=True, **options):
    mesh = jax.sharding.Mesh(np.array(jax.devices()[:16]).reshape(2, 4, 2), ("x", "y", "z"))
    with jax.set_mesh(mesh):
        mapped = jax.shard_map(body, in_specs=ins, out_specs=outs, check_vma=check_vma, **options)
        text = jax.jit(mapped).lower(jax.ShapeDtypeStruct((8, 16), np.float32)).as_text()
    return [found for found in meshir.check(meshir.parse(text)) if found.severity == "error"]


def varying(value, axes):
    return lax.pcast(value, axes, to="varying")


def inner(body, ins, outs, axes="y", **options):
    return jax.shard_map(body, in_specs=ins, out_specs=outs, axis_names=set(axes), **options)


def ring_sum(a):
    def step(_, carry):
        moved = lax.ppermute(carry[1], "y", RING)
        return carry[0] + moved, moved

    return lax.fori_loop(0, 3, step, (a, a))[0]


def uneven_loop(a):
    return lax.while_loop(lambda c: c[0] < lax.axis_index("y"), lambda c: (c[0] + 1, c[1] * 2), (varying(0, "y"), varying(a, "y")))[1]  # fmt: skip


@jax.jit
def shifted(a, index):
    return a + index % 3


# fmt: off
RIGHT = {
    "psum": (lambda a: lax.psum(a, "y"), XY, X),
    "psum_of_two_axes": (lambda a: lax.psum(a, ("y", "x")), XY, WHOLE),
    "psum_twice": (lambda a: lax.psum(jnp.sin(lax.psum(a, "x")), "y"), XY, WHOLE),
    "pmax_pmin_pmean": (lambda a: lax.pmax(a, "y") - lax.pmin(a, "y") * lax.pmean(a, "y"), XY, X),
    "several_results": (lambda a: (lax.psum((a, -a), "x"), a), XY, ((Y, Y), XY)),
    "invariant_gather": (lambda a: lax.all_gather(a, "y", axis=1, tiled=True, to="invarying"), XY, X),
    "psum_scatter": (lambda a: lax.psum_scatter(a, "y", scatter_dimension=1, tiled=True), XY, XY),
    "all_to_all": (lambda a: lax.all_to_all(a, "y", 0, 1, tiled=True), Y, P("y")),
    "ring": (ring_sum, Y, Y),
    "index_of_first": (lambda a: a + lax.axis_index("x"), WHOLE, X),
    "index_of_middle": (lambda a: a + lax.axis_index("y"), WHOLE, Y),
    "index_of_two": (lambda a: a + lax.axis_index(("z", "x")), WHOLE, P("x", "z")),
    "index_in_call": (lambda a: (shifted(a, lax.axis_index("x")), shifted(a, 2)), WHOLE, (X, WHOLE)),
    "index_slices": (lambda a: lax.psum(lax.dynamic_slice_in_dim(a, lax.axis_index("y"), 2), "y"), WHOLE, WHOLE),
    "index_in_loop": (lambda a: lax.fori_loop(0, 3, lambda i, c: c + i * lax.axis_index("x"), a), X, X),
    "random_per_shard": (lambda a: jax.random.normal(jax.random.fold_in(jax.random.key(0), lax.axis_index("x")), a.shape), X, X),
    "scan_of_two_carries": (lambda a: lax.scan(lambda c, r: ((c[0] + r, c[1] + lax.psum(r, "y")), None), (a[0], jnp.zeros(4)), a)[0], Y, (P("y"), WHOLE)),
    "scan_outputs": (lambda a: lax.scan(lambda c, r: (c, lax.psum(r, "y")), 0.0, a)[1], Y, WHOLE),
    "uneven_loop": (uneven_loop, X, XY),
    "loop_until_converged": (lambda a: lax.while_loop(lambda c: lax.psum(c[1].sum(), "y") > 1, lambda c: (c[0] + 1, c[1] / 2), (0, a))[0], Y, WHOLE),
    "cond": (lambda a: lax.cond(lax.psum(a.sum(), "y") > 0, lambda: lax.psum(a, "y"), lambda: lax.pmax(a, "y")), Y, WHOLE),
    "switch_by_index": (lambda a: lax.switch(lax.axis_index("x"), [jnp.sin, jnp.cos], a), X, X),
    "sort_and_cumsum": (lambda a: jnp.cumsum(jnp.sort(lax.psum(a, "y")), 0), XY, X),
    "gradient": (jax.grad(lambda w: lax.psum(jnp.sum(jnp.tanh(w * lax.axis_index("y"))), "y")), WHOLE, WHOLE),
    "remat": (jax.grad(jax.checkpoint(lambda a: lax.pmean(jnp.sin(a).sum(), "x"))), X, X),
    "vmap": (jax.vmap(lambda row: lax.psum(row, "y")), XY, X),
    "linear_algebra": (lambda a: jnp.linalg.cholesky(lax.psum(a @ a.T, "y")), Y, WHOLE),
    "debug_print": (lambda a: (jax.debug.print("{}", a), lax.psum(a, "y"))[1], Y, WHOLE),
}
RIGHT_ON_X = {
    "psum": (lambda a: lax.psum(a, "x"), X, WHOLE),
    "index": (lambda a: lax.psum(a * lax.axis_index("x"), "x"), X, WHOLE),
    "nested": (inner(lambda b: lax.psum(b, "y"), Y, WHOLE), X, X),
    "nested_sums_outer_axis": (inner(lambda b: lax.psum(b, "x"), Y, Y), X, WHOLE),
    "nested_index": (inner(lambda b: b + lax.axis_index("y"), Y, Y), WHOLE, WHOLE),
    "nested_in_call": (jax.jit(inner(lambda b: lax.psum(b, ("y", "z")), P("z", "y"), WHOLE, "yz")), X, X),
}
# With the axes that the result varies along, and a word from the finding.
WRONG = {
    "no_psum": (lambda a: a.sum(1), Y, WHOLE, '"y"', "stablehlo.reduce reduces over"),
    "psum_on_other_axis": (lambda a: lax.psum(a, "x"), XY, WHOLE, '"y"', 'run along "x"'),
    "no_gather": (lambda a: jnp.sin(a).T, Y, WHOLE, '"y"', "all_gather of dimension 0"),
    "two_axes": (lambda a: a, XY, WHOLE, '{"x", "y"}', "all_gather"),
    "half_groups": (lambda a: lax.psum(a, "y", axis_index_groups=[[0, 1], [2, 3]]), Y, WHOLE, '"y"', "do not hold all"),
    "index": (lambda a: a + lax.axis_index("z"), WHOLE, WHOLE, '"z"', "stablehlo.partition_id makes"),
    "after_psum": (lambda a: lax.psum(a, "y") + a, Y, WHOLE, '"y"', "splits its dimension 1"),
    "scatter": (lambda a: lax.psum_scatter(a, "y", tiled=True), WHOLE, WHOLE, '"y"', "stablehlo.reduce_scatter makes"),
    "permute": (lambda a: lax.ppermute(a, "y", RING), Y, WHOLE, '"y"', "only moves"),
    "partial_permute": (lambda a: lax.ppermute(a, "y", RING[:2]), WHOLE, WHOLE, '"y"', "stablehlo.collective_permute makes"),
    "late_in_loop": (lambda a: lax.fori_loop(0, 5, lambda i, c: (c[1], c[2], a), (jnp.zeros((8, 4)),) * 3)[0], Y, WHOLE, '"y"', "splits its dimension 1"),
    "uneven_loop": (uneven_loop, WHOLE, WHOLE, '"y"', "loop unequally often"),
    "branch": (lambda a: lax.cond(lax.axis_index("x") > 0, jnp.sin, jnp.cos, a), WHOLE, WHOLE, '"x"', "different branches"),
}
# fmt: on


@pytest.mark.parametrize("name", RIGHT)
def test_what_jax_proves_replicated_is_accepted(name):
    assert errors(*RIGHT[name]) == []


@pytest.mark.parametrize("name", RIGHT_ON_X)
def test_partly_manual_and_nested_maps_are_accepted(name):
    assert errors(*RIGHT_ON_X[name], axis_names={"x"}) == []


@pytest.mark.parametrize("name", WRONG)
def test_mistakes_are_found(name):
    *program, axes, word = WRONG[name]
    (finding,) = errors(*program, check_vma=False)
    assert f"varies along {axes}, but" in finding.message
    assert word in str(finding)


def test_what_jax_types_as_varying_can_still_be_replicated():
    barrier = lambda a: lax.optimization_barrier((a, lax.psum(a, "y")))  # noqa: E731
    assert errors(barrier, Y, (Y, WHOLE), check_vma=False) == []
    assert errors(lambda a: lax.all_gather(a, "y"), Y, WHOLE, check_vma=False) == []


def test_a_mistake_in_a_nested_map_is_reported_there_alone():
    body = inner(lambda b: b, Y, WHOLE, check_vma=False)
    (finding,) = errors(body, WHOLE, WHOLE, check_vma=False, axis_names={"x"})
    assert finding.op.parent.manual_axes == ("y",)


def test_what_varies_outside_a_nested_map_still_varies_after_it():
    body = inner(lambda b: lax.psum(b, "y"), Y, WHOLE, check_vma=False)
    (finding,) = errors(body, X, WHOLE, check_vma=False, axis_names={"x"})
    assert 'varies along "x"' in finding.message

"""Ops that once moved whole tensors move little, and memory is counted where values stay long."""

import numpy as np
import pytest
from partitioning import collectives, kinds, partitioned, tensor

import meshir

MESH = 'sdy.mesh @m = <["x"=4]>\n'
ROWS = '{sdy.sharding = #sdy.sharding<@m, [{"x"}, {}]>}'


def sent(module):
    return [op.operands[0].shape for op in collectives(module)]


def test_a_batch_norm_reduces_only_its_sums():
    x, vector = tensor((8, 3)), tensor((3,))
    module = partitioned(f"""{MESH}
    func.func @main(%x: {x} {ROWS}, %scale: {vector}) -> ({x} {ROWS}) {{
      %y:3 = "stablehlo.batch_norm_training"(%x, %scale, %scale) <{{epsilon = 1.0e-3 : f32,
        feature_index = 1 : i64}}> : ({x}, {vector}, {vector}) -> ({x}, {vector}, {vector})
      return %y#0 : {x}
    }}""")
    assert sent(module) == [(3,), (3,)]


@pytest.mark.parametrize("start", [-3, 0, 2, 4, 9])
def test_an_update_at_a_fixed_place_moves_only_borders(start):
    grid, inner = tensor((32, 5)), tensor((28, 4))
    module = partitioned(f"""{MESH}
    func.func @main(%grid: {grid} {ROWS}, %inner: {inner} {ROWS}) -> {grid} {{
      %at = stablehlo.constant dense<{start}> : tensor<i32>
      %new = stablehlo.dynamic_update_slice %grid, %inner, %at, %at : ({grid}, {inner}, tensor<i32>, tensor<i32>) -> {grid}
      return %new : {grid}
    }}""")
    assert set(kinds(module)) == {"collective_permute"}
    assert sum(rows for rows, _ in sent(module)) <= 3


def from_jax(function, *arrays, spec):
    jax = pytest.importorskip("jax")
    mesh = jax.make_mesh((4,), ("x",), axis_types=(jax.sharding.AxisType.Auto,))
    split = jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec(*spec))
    module = meshir.from_jax(jax.jit(function, in_shardings=split).lower(*arrays))
    meshir.run_passes(module, "partition")
    expected = jax.tree.leaves(jax.jit(function)(*arrays))
    for got, want in zip(meshir.evaluate(module, *arrays), expected, strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-6)
    return module


GRID = np.random.default_rng(0).integers(0, 9, (16, 32)).astype(np.float32)  # it has ties


@pytest.mark.parametrize("how", ["set", "add"])
def test_so_does_the_scatter_that_jax_makes_of_it(how):
    module = from_jax(lambda x: getattr(x.at[1:-1, 1:-1], how)(x[2:, 2:]), GRID, spec=["x"])
    assert set(kinds(module)) == {"collective_permute"}


def test_rows_that_are_indexed_by_their_number_stay_where_they_are():
    def pick(x, columns):
        import jax.numpy as jnp

        return x[jnp.arange(16)[:, None], columns]

    assert not collectives(from_jax(pick, GRID, GRID.astype(np.int32), spec=["x"]))


def test_top_k_of_a_split_row_gathers_only_candidates():
    lax = pytest.importorskip("jax.lax")
    module = from_jax(lambda x: lax.top_k(x, 2), GRID[:1], spec=[None, "x"])
    assert sent(module) == [(1, 2), (1, 2)]


def test_a_barrier_carries_the_shard_of_a_weight_that_was_gathered_before_it():
    x, w = tensor((256, 8)), tensor((8, 8))
    module = partitioned(f"""{MESH}
    func.func @main(%x: {x} {ROWS}, %w: {w} {ROWS}) -> {x} {{
      %forward = stablehlo.dot %x, %w : ({x}, {w}) -> {x}
      %later:2 = stablehlo.optimization_barrier %forward, %w : {x}, {w}
      %again = stablehlo.dot %later#0, %later#1 : ({x}, {w}) -> {x}
      return %again : {x}
    }}""")
    (barrier,) = (op for op in module.walk() if op.name.endswith("barrier"))
    assert [value.shape for value in barrier.operands] == [(64, 8), (2, 8)]


@pytest.mark.parametrize(("size", "rows_carried"), [(64, 64), (8192, 2048)])
def test_a_loop_carries_a_gathered_copy_only_if_it_is_small(size, rows_carried):
    x, w = tensor((4 * size, size)), tensor((size, size))
    module = meshir.parse(f"""{MESH}
    func.func @main(%x: {x} {ROWS}, %w: {w} {ROWS}) -> {x} {{
      %zero = stablehlo.constant dense<0> : tensor<i32>
      %r:3 = stablehlo.while(%i = %zero, %h = %x, %kept = %w) : tensor<i32>, {x}, {w}
      cond {{
        %n = stablehlo.constant dense<10> : tensor<i32>
        %more = stablehlo.compare LT, %i, %n : (tensor<i32>, tensor<i32>) -> tensor<i1>
        stablehlo.return %more : tensor<i1>
      }} do {{
        %one = stablehlo.constant dense<1> : tensor<i32>
        %next = stablehlo.add %i, %one : tensor<i32>
        %y = stablehlo.dot %h, %kept : ({x}, {w}) -> {x}
        stablehlo.return %next, %y, %kept : tensor<i32>, {x}, {w}
      }}
      return %r#1 : {x}
    }}""")
    meshir.run_passes(module, "partition")
    (loop,) = (op for op in module.walk() if op.name == "stablehlo.while")
    assert loop.operands[2].shape[0] == rows_carried


def counting(name, carried, types, body, given):
    """A loop of three turns, in which `%i` counts."""
    return f"""%{name}:3 = stablehlo.while(%i = %zero, {carried}) : tensor<i32>, {types}
      cond {{
        %n = stablehlo.constant dense<3> : tensor<i32>
        %more = stablehlo.compare LT, %i, %n : (tensor<i32>, tensor<i32>) -> tensor<i1>
        stablehlo.return %more : tensor<i1>
      }} do {{
        %one = stablehlo.constant dense<1> : tensor<i32>
        %next = stablehlo.add %i, %one : tensor<i32>
        {body}
        stablehlo.return %next, {given} : tensor<i32>, {types}
      }}"""


def stacking(rows):
    """The second loop would like the columns of each item split."""
    x, item, stack, w = map(tensor, ((rows, 8), (1, rows, 8), (3, rows, 8), (8, 8)))
    starts = "tensor<i32>, tensor<i32>, tensor<i32>"
    forward = f"""%item = stablehlo.broadcast_in_dim %h, dims = [1, 2] : ({x}) -> {item}
      %more = stablehlo.dynamic_update_slice %s, %item, %i, %zero, %zero
        : ({stack}, {item}, {starts}) -> {stack}
      %y = stablehlo.tanh %h : {x}"""
    backward = f"""%item = stablehlo.dynamic_slice %s, %i, %zero, %zero, sizes = [1, {rows}, 8]
        : ({stack}, {starts}) -> {item}
      %row = stablehlo.reshape %item : ({item}) -> {x}
      %h = sdy.sharding_constraint %row <@m, [{{}}, {{"x"}}]> : {x}
      %d = stablehlo.dot_general %h, %x, contracting_dims = [0] x [0] : ({x}, {x}) -> {w}
      %y = stablehlo.add %g, %d : {w}"""
    return f"""{MESH}
    func.func @main(%x: {x} {ROWS}, %w: {w} {ROWS}) -> {w} {{
      %zero = stablehlo.constant dense<0> : tensor<i32>
      %empty = stablehlo.constant dense<0.0> : {stack}
      {counting("a", "%h = %x, %s = %empty", f"{x}, {stack}", forward, "%y, %more")}
      {counting("b", "%g = %w, %s = %a#2", f"{w}, {stack}", backward, "%y, %s")}
      return %b#1 : {w}
    }}"""


def test_what_a_loop_stacks_for_a_later_one_is_sharded_as_it_was_made():
    partitioned(stacking(64))
    module = meshir.parse(stacking(1 << 22))
    meshir.run_passes(module, "partition")
    loops = [op for op in module.walk() if op.name == "stablehlo.while"]
    assert [loop.results[2].shape for loop in loops] == [(3, 1 << 20, 8)] * 2


@pytest.mark.parametrize("size", [5, 9, 15])
def test_the_padding_of_an_uneven_sum_is_masked_in_place(size):
    x, w = tensor((size, 32)), tensor((32, 32))
    module = partitioned(f"""{MESH}
    func.func @main(%x: {x}, %w: {w}) -> {tensor((32,))} {{
      %product = stablehlo.dot %x, %w
      %split = sdy.sharding_constraint %product <@m, [{{"x"}}, {{}}]>
      %e = stablehlo.cosine %split
      %zero = stablehlo.constant dense<0.0> : tensor<f32>
      %sum = stablehlo.reduce(%e init: %zero) applies stablehlo.add across dimensions = [0]
      return %sum
    }}""")
    names = [op.name for op in module.walk()]
    assert "stablehlo.select" in names and "stablehlo.dynamic_update_slice" not in names


@pytest.mark.parametrize("rows", [5, 9])
def test_uneven_rows_are_no_reason_to_share_the_work_out_otherwise(rows):
    x, w = tensor((rows, 256, 64)), tensor((64, 64))
    whole = "{sdy.sharding = #sdy.sharding<@m, [{}, {}, {}]>}"
    module = partitioned(f"""{MESH}
    func.func @main(%x: {x} {whole}, %v: {w}, %w: {w} {ROWS}) -> tensor<f32> {{
      %a = stablehlo.dot_general %x, %v, contracting_dims = [2] x [0]
      %split = sdy.sharding_constraint %a <@m, [{{"x"}}, {{}}, {{}}]>
      %b = stablehlo.dot_general %split, %w, contracting_dims = [2] x [1]
      %c = sdy.sharding_constraint %b <@m, [{{"x"}}, {{}}, {{}}]>
      %zero = stablehlo.constant dense<0.0> : tensor<f32>
      %most = stablehlo.reduce(%c init: %zero) applies stablehlo.maximum across dimensions = [0, 1, 2]
      return %most
    }}""")
    assert [shape for shape in sent(module) if len(shape) == 3] == []


def test_fewer_rows_than_devices_stay_where_they_arrive():
    x, w = tensor((2, 64, 64)), tensor((64, 64))
    module = partitioned(f"""{MESH}
    func.func @main(%x: {x}, %w: {w}) -> tensor<f32> {{
      %split = sdy.sharding_constraint %x <@m, [{{"x"}}, {{}}, {{}}]>
      %a = stablehlo.dot_general %split, %w, contracting_dims = [2] x [0]
      %b = stablehlo.dot_general %a, %a, batching_dims = [0] x [0], contracting_dims = [2] x [2]
      %zero = stablehlo.constant dense<0.0> : tensor<f32>
      %most = stablehlo.reduce(%b init: %zero) applies stablehlo.maximum across dimensions = [0, 1, 2]
      return %most
    }}""")
    assert sent(module) == [()]

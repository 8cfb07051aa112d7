"""Every kind of op, on odd shapes and meshes, computes the same on shards as on whole tensors."""

import math
import random

import numpy as np
import pytest
from partitioning import LOWERING, MESHES, assert_per_device, assert_same_results, tensor

import meshir
from meshir.dialects.sdy import Reshard
from meshir.ir.builder import Builder
from meshir.ir.sharding import AxisRef
from meshir.ir.symbols import SymbolTable
from meshir.passes.partition.program import MeshedModule
from meshir.passes.partition.strategies import Catalog
from meshir.runtime.interpreter import find_entry

SEEDS = range(12)
SIZES = [1, 2, 3, 4, 5, 6, 7, 8, 8, 9, 12, 12]
CASES = []


def case(make):
    """`make(rng)` gives operand and result types, and an op on %a, %b, ... after any others and `;`."""
    CASES.append(make)
    return make


def shape(rng, low=1, high=3):
    return [rng.choice(SIZES) for _ in range(rng.randint(low, high))]


def body(op, element="f32", names="pq"):
    scalar, (p, q) = f"tensor<{element}>", names
    return (
        f"{{ ^bb0(%{p}: {scalar}, %{q}: {scalar}): %r = stablehlo.{op} %{p}, %{q} : {scalar} "
        f"stablehlo.return %r : {scalar} }}"
    )


COMPARATOR = """{ ^bb0(%p: tensor<f32>, %q: tensor<f32>):
  %r = stablehlo.compare GE, %p, %q : (tensor<f32>, tensor<f32>) -> tensor<i1>
  stablehlo.return %r : tensor<i1> }"""


def array(items):
    return f"array<i64: {', '.join(map(str, items))}>" if items else "array<i64>"


@case
def elementwise(rng):
    x = tensor(shape(rng), "i32")
    return [x, x], [x], f"stablehlo.{rng.choice(['add', 'subtract', 'divide'])} %a, %b"


@case
def chlo_and_scalars(rng):
    x = tensor(shape(rng))
    if rng.random() < 0.5:
        return [x], [x], '"chlo.erf"(%a)'
    return ["tensor<f32>", x, "tensor<f32>"], [x], "stablehlo.clamp %a, %b, %c"


@case
def iota(rng):
    dims = shape(rng)
    result = tensor(dims, rng.choice(["f32", "i32", "ui8", "complex<f32>"]))
    return [], [result], f'"stablehlo.iota"() {{iota_dimension = {rng.randrange(len(dims))}}}'


@case
def constant(rng):
    size = rng.choice(SIZES)
    value = rng.choice([7, [list(range(size))]])
    return (
        [],
        [x := tensor([1, size], "i32")],
        f'"stablehlo.constant"() {{value = dense<{value}> : {x}}}',
    )


@case
def broadcast(rng):
    dims = shape(rng, 2)
    if rng.random() < 0.3:
        return [tensor(dims[1:])], [tensor(dims)], f"stablehlo.broadcast %a, sizes = {dims[:1]}"
    kept = rng.sample(range(len(dims)), rng.randrange(len(dims) + 1))
    source = [rng.choice([dims[dim], dims[dim], 1]) for dim in kept]
    return [tensor(source)], [tensor(dims)], f"stablehlo.broadcast_in_dim %a, dims = {kept}"


@case
def reshape(rng):
    dims = shape(rng)
    left, result = math.prod(dims), []
    for _ in range(rng.randrange(3)):
        result.append(rng.choice([size for size in SIZES if left % size == 0]))
        left //= result[-1]
    return [tensor(dims)], [tensor([*result, left])], "stablehlo.reshape %a"


@case
def bitcast(rng):
    dims = shape(rng, 1, 2)
    return [tensor(dims, "i32")], [tensor([*dims, 4], "i8")], "stablehlo.bitcast_convert %a"


@case
def dot(rng):
    b, m, k, n = shape(rng, 4, 4)
    op = "stablehlo.dot_general %a, %b, batching_dims = [0] x [1], contracting_dims = [2] x [0]"
    return [tensor([b, m, k]), tensor([k, b, n])], [tensor([b, m, n])], op


@case
def reduce(rng):
    dims = shape(rng)
    gone = rng.sample(range(len(dims)), rng.randint(1, len(dims)))
    op, element = rng.choice(
        [
            ("add", "f32"),
            ("add", "i1"),
            ("multiply", "i32"),
            ("maximum", "f32"),
            ("xor", "i32"),
            ("and", "i1"),
        ]
    )
    kept = [size for dim, size in enumerate(dims) if dim not in gone]
    text = f'"stablehlo.reduce"(%a, %b) ({body(op, element)}) {{dimensions = {array(gone)}}}'
    return [tensor(dims, element), tensor([], element)], [tensor(kept, element)], text


@case
def reduce_two(rng):
    """Either an argmax, or a sum beside a maximum."""
    dims = shape(rng, 2, 2)
    picks = """%more = stablehlo.compare GE, %p, %r : (tensor<f32>, tensor<f32>) -> tensor<i1>
      %u = stablehlo.select %more, %p, %r : tensor<i1>, tensor<f32>
      %v = stablehlo.select %more, %q, %s : tensor<i1>, tensor<i32>"""
    monoids = "%u = stablehlo.add %p, %r : tensor<f32> %v = stablehlo.maximum %q, %s : tensor<i32>"
    text = f"""\"stablehlo.reduce\"(%a, %b, %c, %d) ({{
      ^bb0(%p: tensor<f32>, %q: tensor<i32>, %r: tensor<f32>, %s: tensor<i32>):
      {rng.choice([picks, monoids])}
      stablehlo.return %u, %v : tensor<f32>, tensor<i32> }}) {{dimensions = array<i64: 1>}}"""
    pair = [[tensor(found), tensor(found, "i32")] for found in (dims, [], dims[:1])]
    return pair[0] + pair[1], pair[2], text


@case
def strided_slice(rng):
    dims = shape(rng)
    starts = [rng.choice([0, rng.randrange(size)]) for size in dims]
    limits = [rng.choice([size, rng.randint(start, size)]) for start, size in zip(starts, dims)]
    ranges = [range(*ends, rng.choice([1, 1, 2, 3])) for ends in zip(starts, limits)]
    text = ", ".join(f"{r.start}:{r.stop}:{r.step}" for r in ranges)
    return [tensor(dims)], [tensor(map(len, ranges))], f"stablehlo.slice %a [{text}]"


@case
def pad(rng):
    dims = shape(rng)
    low, high = ([rng.choice([0, 0, 1, 3, 7, -(size // 3)]) for size in dims] for _ in "lh")
    gaps = [rng.choice([0, 0, 1, 2]) for _ in dims]
    result = [a + b + size + (size - 1) * gap for a, b, size, gap in zip(low, high, dims, gaps)]
    op = f"stablehlo.pad %a, %b, low = {low}, high = {high}, interior = {gaps}"
    return [tensor(dims), "tensor<f32>"], [tensor(result)], op


@case
def reverse(rng):
    dims = shape(rng)
    flipped = rng.sample(range(len(dims)), rng.randint(1, len(dims)))
    return [tensor(dims)], [tensor(dims)], f"stablehlo.reverse %a, dims = {flipped}"


@case
def concatenate(rng):
    other, sizes = rng.choice(SIZES), shape(rng, 3, 3)
    operands = [tensor([size, other]) for size in sizes]
    return operands, [tensor([sum(sizes), other])], "stablehlo.concatenate %a, %b, %c, dim = 0"


@case
def dynamic_slices(rng):
    dims, index = shape(rng, 2, 2), tensor([], rng.choice(["i32", "i64", "ui8"]))
    sizes = [rng.choice([size, 1, rng.randint(1, size)]) for size in dims]
    if rng.random() < 0.5:
        op = f"stablehlo.dynamic_slice %a, %b, %c, sizes = {sizes}"
        return [tensor(dims), index, index], [tensor(sizes)], op
    op = "stablehlo.dynamic_update_slice %a, %b, %c, %d"
    return [tensor(dims), tensor(sizes), index, index], [tensor(dims)], op


def indexing(rng):
    """A batched lookup into two dimensions, of which the second keeps a window."""
    batch, count, rows, columns = shape(rng, 4, 4)
    width = rng.choice([1, columns, rng.randint(1, columns)])
    indexed = rng.choice([[1], [1, 2], [2, 1]])
    indices = [batch, count] + [len(indexed)] * (len(indexed) > 1 or rng.random() < 0.5)
    types = tensor([batch, rows, columns]), tensor(indices, rng.choice(["i32", "i64", "ui8"]))
    return *types, tensor([batch, count, width]), width, indexed


@case
def gather(rng):
    x, indices, slices, width, indexed = indexing(rng)
    text = f"""\"stablehlo.gather\"(%a, %b) {{slice_sizes = {array([1, 1, width])},
      dimension_numbers = #stablehlo.gather<offset_dims = [2], collapsed_slice_dims = [1],
        operand_batching_dims = [0], start_indices_batching_dims = [0],
        start_index_map = {indexed}, index_vector_dim = 2>}}"""
    return [x, indices], [slices], text


@case
def scatter(rng):
    x, indices, slices, _, indexed = indexing(rng)
    combiner = body(rng.choice(["add", "add", "multiply", "minimum", "subtract"]))
    text = f"""\"stablehlo.scatter\"(%a, %b, %c) ({combiner}) {{
      scatter_dimension_numbers = #stablehlo.scatter<update_window_dims = [2],
        inserted_window_dims = [1], input_batching_dims = [0], scatter_indices_batching_dims = [0],
        scatter_dims_to_operand_dims = {indexed}, index_vector_dim = 2>}}"""
    return [x, indices, slices], [x], text


def window(rng, size, width):
    """Stride, padding, both dilations, and the number of windows."""
    stride, gap, dilation = (rng.choice([1, 1, 2]) for _ in range(3))
    padding = [rng.choice([0, 1, 2, -1]) for _ in range(2)]
    room = (size - 1) * gap + sum(padding) - (width - 1) * dilation
    return (stride, padding, gap, dilation, room // stride + 1) if room >= 0 else None


def windows(rng, widths):
    while True:
        sizes = [rng.choice([6, 7, 8, 12, 16]) for _ in widths]
        if all(found := [window(rng, *pair) for pair in zip(sizes, widths)]):
            return sizes, *map(list, zip(*found))


@case
def convolution(rng):
    widths = [rng.choice([1, 2, 3, 6, 8]) for _ in range(2)]
    sizes, strides, padding, gaps, dilations, counts = windows(rng, widths)
    features, batches = rng.choice([(1, 1), (1, 1), (2, 1), (3, 1), (1, 2)])
    batch, inputs, outputs = (rng.choice([1, 2, 3]) for _ in range(3))
    outputs *= features * batches
    op = f"""stablehlo.convolution(%a, %b) dim_numbers = [b, 0, 1, f]x[0, 1, i, o]->[b, f, 0, 1],
      window = {{stride = {strides}, pad = {padding}, lhs_dilate = {gaps}, rhs_dilate = {dilations},
        reverse = [{rng.choice(["false", "false", "true"])}, false]}}
      {{feature_group_count = {features} : i64, batch_group_count = {batches} : i64}}"""
    image = tensor([batch * batches, *sizes, inputs * features])
    return [image, tensor([*widths, inputs, outputs])], [tensor([batch, outputs, *counts])], op


@case
def reduce_window(rng):
    widths = [rng.choice([1, 2, 3, 7]) for _ in range(2)]
    sizes, strides, padding, gaps, dilations, counts = windows(rng, widths)
    text = f"""\"stablehlo.reduce_window\"(%a, %b) ({body(rng.choice(["add", "maximum"]))}) {{
      window_dimensions = {array(widths)}, window_strides = {array(strides)},
      base_dilations = {array(gaps)}, window_dilations = {array(dilations)},
      padding = dense<{padding}> : tensor<2x2xi64>}}"""
    return [tensor(sizes), "tensor<f32>"], [tensor(counts)], text


@case
def running_total(rng):
    sizes, dim = [rng.choice([6, 8, 12, 24]) for _ in "xy"], rng.randrange(2)
    op, start = rng.choice([("add", "0.0"), ("multiply", "1.0"), ("maximum", "0xFF800000")])
    widths, padding = [1, 1], [[0, 0], [0, 0]]
    widths[dim], padding[dim][rng.randrange(2)] = sizes[dim], sizes[dim] - 1
    text = f"""%start = stablehlo.constant dense<{start}> : tensor<f32>;
      \"stablehlo.reduce_window\"(%a, %start) ({body(op)}) {{
      window_dimensions = {array(widths)}, padding = dense<{padding}> : tensor<2x2xi64>}}"""
    return [tensor(sizes), "tensor<f32>"], [tensor(sizes)], text


@case
def select_and_scatter(rng):
    sizes, widths, strides = (
        [rng.choice(among) for _ in "xy"] for among in ([7, 8, 12, 24], [1, 2, 3], [1, 2, 3])
    )
    counts = [(size - width) // stride + 1 for size, width, stride in zip(sizes, widths, strides)]
    text = f"""\"stablehlo.select_and_scatter\"(%a, %b, %c) ({COMPARATOR}, {body("add")}) {{
      window_dimensions = {array(widths)}, window_strides = {array(strides)}}}"""
    return [tensor(sizes), tensor(counts), "tensor<f32>"], [tensor(sizes)], text


@case
def along_last_dimension(rng):
    *batch, size = shape(rng, 2)
    x = tensor([*batch, size])
    top = [tensor([*batch, 1]), tensor([*batch, 1], "i32")]
    return rng.choice(
        [
            ([x], [x], f'"stablehlo.sort"(%a) ({COMPARATOR}) {{dimension = -1}}'),
            ([x], top, '"chlo.top_k"(%a) {k = 1}'),
            (
                [x],
                [tensor([*batch, size // 2 + 1], "complex<f32>")],
                f"stablehlo.fft %a, type = RFFT, length = [{size}]",
            ),
        ]
    )


@case
def batch_norm(rng):
    dims = shape(rng, 2)
    x, vector = tensor(dims), tensor(dims[1:2])
    op = '"stablehlo.batch_norm_training"(%a, %b, %c) {epsilon = 0.1 : f32, feature_index = 1}'
    return [x, vector, vector], [x, vector, vector], op


def module_for(make, rng):
    operands, results, text = make(rng)
    before, _, op = text.rpartition(";")
    arguments = ", ".join(f"%{name}: {type}" for name, type in zip("abcd", operands))
    returned = ", ".join(f"%out#{index}" for index in range(len(results)))
    inputs, outputs = ", ".join(operands), ", ".join(results)
    return meshir.parse(f"""sdy.mesh @mesh = {rng.choice(MESHES)}
      func.func @main({arguments}) -> ({outputs}) {{
        {before}
        %out:{len(results)} = {op} : ({inputs}) -> ({outputs})
        return {returned} : {outputs}
      }}""")


def random_layout(rng, scope, rank):
    dims = [[] for _ in range(rank)]
    for axis in rng.sample(scope.free_axes, len(scope.free_axes)):
        if rank and rng.random() < 0.8:
            is_cut = axis.size_in(scope.mesh) == 4 and rng.random() < 0.2
            rng.choice(dims).append(AxisRef(axis.name, (rng.choice([1, 2]), 2)) if is_cut else axis)
    return scope.layout(dims)


def shard(module, rng, choose):
    """Put reshards around the op, into the layouts that `choose(op, scope)` gives."""
    scope = MeshedModule(module, SymbolTable(module)).scope
    *_, op, end = find_entry(module).body.block
    taken, given = choose(op, scope)
    op.set_result_shardings([layout.sharding for layout in given])
    for index, layout in enumerate(taken):
        op.set_operand(index, Builder.before(op)(Reshard(op.operands[index], layout.sharding)))
    for index, value in enumerate(op.results):
        layout = random_layout(rng, scope, value.rank)
        end.set_operand(index, Builder.before(end)(Reshard(value, layout.sharding)))


@pytest.mark.parametrize("make", CASES, ids=lambda make: make.__name__)
def test_any_strategy_keeps_the_values(make):
    """The search would avoid most of these, so it is left out."""
    split = 0
    for seed in SEEDS:
        rng = random.Random(seed)

        def any_strategy(op, scope, rng=rng):
            nonlocal split
            strategies, values = Catalog().of(op, scope), [*op.operands, *op.results]
            layouts = [random_layout(rng, scope, value.rank) for value in values]
            strategy = rng.choice(strategies.suiting(layouts)[1:] or [strategies.replicated])
            split += any(strategy.factors)
            return strategy.operands, strategy.results

        module = module_for(make, rng)
        reference = module.clone()
        shard(module, rng, any_strategy)
        meshir.run_passes(module, LOWERING)
        assert_per_device(module)
        assert_same_results(module, reference, np.random.default_rng(seed))
    assert split


@pytest.mark.parametrize("make", CASES, ids=lambda make: make.__name__)
def test_any_shardings_keep_the_values(make):
    for seed in SEEDS[::3]:
        rng = random.Random(-seed)

        def any_layouts(op, scope, rng=rng):
            sides = op.operands, op.results
            return [[random_layout(rng, scope, value.rank) for value in side] for side in sides]

        module = module_for(make, rng)
        reference = module.clone()
        shard(module, rng, any_layouts)
        meshir.run_passes(module, "partition")
        assert_per_device(module)
        assert_same_results(module, reference, np.random.default_rng(seed))

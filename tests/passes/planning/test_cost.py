"""The cost model, against figures worked out by hand."""

from itertools import permutations

import pytest

import meshir
from meshir.dialects.stablehlo.process_groups import groups_along
from meshir.ir import AxisRef, Mesh
from meshir.passes.analysis import Analyses
from meshir.passes.planning.cost import CostModel
from meshir.passes.planning.groups import axes_of_groups
from meshir.passes.planning.work import Cost
from meshir.runtime.interpreter import find_entry
from support import ROOT, transformed

T = "tensor<8x16xf32>"  # 512 bytes
MESH = 'sdy.mesh @mesh = <["x"=2, "y"=4]>'


def cost_of(text, passes=""):
    module = transformed(text, passes)
    costs, main = Analyses(module).get(CostModel), find_entry(module, "main")
    total = Cost.total(run.cost * run.times for run in costs.runs(main))
    assert (total.counts, total.unknown) == (costs.of(main).counts, costs.of(main).unknown)
    return total


def figures(cost):
    return cost.flops, cost.bytes_read, cost.bytes_written, cost.bytes_sent


def transfers(cost):
    return [(t.kind, *(axis.name for axis in t.axes), t.bytes_sent) for t in cost.transfers]


def sharded(dims):
    return f"{{sdy.sharding = #sdy.sharding<@mesh, {dims}>}}"


def product(lhs="[{}, {}]", rhs="[{}, {}]"):
    return f"""{MESH}
    func.func @main(%a: {T} {sharded(lhs)}, %b: tensor<16x4xf32> {sharded(rhs)}) -> tensor<8x4xf32> {{
      %0 = stablehlo.dot %a, %b : ({T}, tensor<16x4xf32>) -> tensor<8x4xf32>
      return %0 : tensor<8x4xf32>
    }}"""


def test_a_product():
    assert figures(cost_of(product())) == (2 * 8 * 16 * 4, 512 + 256, 128, 0)


def test_a_sharded_product_is_counted_per_device_with_its_all_reduce():
    cost = cost_of(product('[{"x"}, {"y"}]', '[{"y"}, {}]'), "sdy-propagation-pipeline")
    assert figures(cost) == (2 * 4 * 4 * 4, 64 + 64, 64, 2 * 64 * 3 // 4)
    assert transfers(cost) == [("all_reduce", "y", 96)]


@pytest.mark.parametrize("passes", ["sdy-insert-explicit-reshards", "partition"])
def test_an_explicit_all_reduce_is_counted_once(passes):
    text = product('[{"x"}, {"y"}]', '[{"y"}, {}]')
    cost = cost_of(text, f"sdy-propagation-pipeline,{passes}")
    assert (cost.flops, transfers(cost)) == (128, [("all_reduce", "y", 96)])


@pytest.mark.parametrize(
    ("source", "target", "expected"),
    [
        ("[{}, {}]", '[{"x"}, {"y"}]', []),
        ('[{"y"}, {}]', "[{}, {}]", [("all_gather", "y", 384)]),
        ('[{"y"}, {}]', '[{}, {"y"}]', [("all_to_all", "y", 96)]),
        ('[{"x", "y"}, {}]', '[{"y", "x"}, {}]', [("collective_permute", "x", "y", 64)]),
        ('[{}, {}], unreduced={"y"}', '[{"y"}, {}]', [("reduce_scatter", "y", 384)]),
    ],
)
def test_a_reshard(source, target, expected):
    text = f"""{MESH}
    func.func @main(%a: {T} {sharded(source)}) -> {T} {{
      %0 = sdy.reshard %a <@mesh, {target}> : {T}
      return %0 : {T}
    }}"""
    assert transfers(cost_of(text)) == expected


def test_collectives_of_a_manual_computation():
    cost = cost_of((ROOT / "samples/collective_matmul.mlir").read_text())
    assert cost.is_known
    assert {(t.kind, len(t.axes)) for t in cost.transfers} == {("collective_permute", 1)}


@pytest.mark.parametrize("device_ids", [(), tuple(n * 7 % 48 for n in range(48))])
def test_axes_are_recovered_from_groups(device_ids):
    mesh = Mesh((("a", 2), ("b", 8), ("c", 3)), device_ids)
    pieces = [AxisRef("a"), AxisRef("b", (1, 2)), AxisRef("b", (4, 2)), AxisRef("c")]
    for count in (1, 2, 3):
        for axes in permutations(pieces, count):
            assert axes_of_groups(groups_along(mesh, axes), mesh) == axes


def test_groups_that_follow_no_axis():
    assert axes_of_groups(((0, 3), (1, 2)), Mesh((("a", 2), ("b", 2)))) is None


def loop(limit):
    return f"""
    func.func @main(%x: {T}, %n: tensor<i32>) -> {T} {{
      %zero = stablehlo.constant dense<0> : tensor<i32>
      %one = stablehlo.constant dense<1> : tensor<i32>
      %five = stablehlo.constant dense<5> : tensor<i32>
      %r:2 = stablehlo.while(%i = %zero, %v = %x) : tensor<i32>, {T}
      cond {{
        %go = stablehlo.compare LT, %i, {limit} : (tensor<i32>, tensor<i32>) -> tensor<i1>
        stablehlo.return %go : tensor<i1>
      }} do {{
        %next = stablehlo.add %i, %one : tensor<i32>
        %w = func.call @step(%v) : ({T}) -> {T}
        stablehlo.return %next, %w : tensor<i32>, {T}
      }}
      return %r#1 : {T}
    }}
    func.func private @step(%x: {T}) -> {T} {{
      %0 = stablehlo.sine %x : {T}
      %1 = stablehlo.abs %0 : {T}
      return %1 : {T}
    }}"""


def test_a_loop_counts_by_its_trips_and_a_kernel_by_its_boundary():
    plain, fused = cost_of(loop("%five")), cost_of(loop("%five"), "fuse")
    assert plain.is_known and fused.is_known
    assert plain.flops == fused.flops == 6 + 5 * (1 + 2 * 128)
    assert plain.bytes_read - fused.bytes_read == 5 * 512
    assert plain.bytes_written - fused.bytes_written == 5 * 512


def test_a_loop_of_unknown_length_counts_once_and_says_so():
    cost = cost_of(loop("%n"))
    assert cost.flops == 1 + 1 + 2 * 128
    assert cost.unknown == {"the trip count of stablehlo.while at <input>:6:14"}


@pytest.mark.parametrize(
    ("type", "statement", "reason"),
    [
        ("tensor<?xf32>", "stablehlo.abs %x : {0}", "the size of tensor<?xf32>"),
        (
            T,
            "stablehlo.custom_call @f(%x) : ({0}) -> {0}",
            "the flops of stablehlo.custom_call @f at <input>:3:12",
        ),
        (T, "func.call @main(%x) : ({0}) -> {0}", "the recursion of @main"),
        (T, "func.call @extern(%x) : ({0}) -> {0}", "the body of @extern"),
    ],
)
def test_what_is_unknown_is_marked(type, statement, reason):
    text = f"""func.func private @extern({T}) -> {T}
    func.func @main(%x: {type}) -> {type} {{
      %0 = {statement.format(type)}
      return %0 : {type}
    }}"""
    assert reason in cost_of(text).unknown


@pytest.mark.parametrize("passes", ["", "fuse"])
def test_a_slice_reads_only_its_part(passes):
    text = f"""func.func @main(%x: {T}) -> tensor<16xf32> {{
      %0 = stablehlo.slice %x [2:3, 0:16] : ({T}) -> tensor<1x16xf32>
      %1 = stablehlo.reshape %0 : (tensor<1x16xf32>) -> tensor<16xf32>
      return %1 : tensor<16xf32>
    }}"""
    assert figures(cost_of(text, passes)) == (0, 64, 64, 0)


def test_a_long_chain_of_calls():
    def function(name, callee):
        step = f"func.call @{callee}(%x) : ({T}) ->" if callee else "stablehlo.abs %x :"
        return f"func.func @{name}(%x: {T}) -> {T} {{\n%0 = {step} {T}\nreturn %0 : {T}\n}}"

    names = ["main", *(f"f{index}" for index in range(2500))]
    module = meshir.parse("\n".join(map(function, names, [*names[1:], None])))
    assert Analyses(module).get(CostModel).of(find_entry(module, "main")).flops == 128

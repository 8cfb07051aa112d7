"""Whole programs: control flow, calls, manual computations, meshes, fallbacks and errors."""

import numpy as np
import pytest
from partitioning import assert_same_results, collectives, kinds, partitioned, tensor

import meshir
from meshir.ir.diagnostics import collect_diagnostics
from meshir.passes.partition.pipeline import stages
from meshir.runtime.comparison import compare_results
from meshir.runtime.inputs import random_inputs
from meshir.runtime.interpreter import find_entry
from support import ROOT, transformed

MESH = 'sdy.mesh @m = <["x"=4, "y"=2]>\n'
T = "tensor<8x8xf32>"


def on(dims, mesh="m"):
    return f"{{sdy.sharding = #sdy.sharding<@{mesh}, {dims}>}}"


ROWS, COLUMNS, WHOLE = on('[{"x"}, {}]'), on('[{}, {"x"}]'), on("[{}, {}]")
SUM = """({ ^bb0(%p: tensor<f32>, %q: tensor<f32>):
  %r = stablehlo.add %p, %q : tensor<f32>
  stablehlo.return %r : tensor<f32> })"""


def all_reduce(value, type, groups):
    return f""""stablehlo.all_reduce"({value}) {SUM} {{use_global_device_ids,
      replica_groups = dense<{groups}> : tensor<{len(groups)}x{len(groups[0])}xi64>,
      channel_handle = #stablehlo.channel_handle<handle = 1, type = 1>}} : ({type}) -> {type}"""


def loop(type, carried, body):
    return f"""%zero = stablehlo.constant dense<0> : tensor<i32>
      %loop:2 = stablehlo.while(%i = %zero, %acc = {carried}) : tensor<i32>, {type}
      cond {{
        %three = stablehlo.constant dense<3> : tensor<i32>
        %more = stablehlo.compare LT, %i, %three : (tensor<i32>, tensor<i32>) -> tensor<i1>
        stablehlo.return %more : tensor<i1>
      }} do {{
        %one = stablehlo.constant dense<1> : tensor<i32>
        %j = stablehlo.add %i, %one : tensor<i32>
        {body}
        stablehlo.return %j, %next : tensor<i32>, {type}
      }}"""


PROGRAMS = {
    "uneven loop": f"""{
        MESH
    }func.func @main(%a: tensor<7x5xf32>, %w: tensor<5x5xf32>) -> tensor<7x5xf32> {{
      %0 = sdy.sharding_constraint %a <@m, [{{"x"}}, {{"y"}}]> : tensor<7x5xf32>
      {
        loop(
            "tensor<7x5xf32>",
            "%0",
            '''%d = stablehlo.dot %acc, %w : (tensor<7x5xf32>, tensor<5x5xf32>) -> tensor<7x5xf32>
        %next = stablehlo.cosine %d : tensor<7x5xf32>''',
        )
    }
      return %loop#1 : tensor<7x5xf32> }}""",
    "uneven branches": f"""{MESH}func.func @main(%p: tensor<i1>, %a: tensor<7xf32>) -> tensor<7xf32> {{
      %0 = sdy.sharding_constraint %a <@m, [{{"x"}}]> : tensor<7xf32>
      %1 = "stablehlo.if"(%p) ({{
        %2 = stablehlo.reverse %0, dims = [0] : tensor<7xf32>
        stablehlo.return %2 : tensor<7xf32>
      }}, {{ stablehlo.return %0 : tensor<7xf32> }}) : (tensor<i1>) -> tensor<7xf32>
      %3 = stablehlo.optimization_barrier %1 : tensor<7xf32>
      %4 = sdy.sharding_constraint %3 <@m, [{{"y", "x"}}]> : tensor<7xf32>
      %5 = stablehlo.exponential %4 : tensor<7xf32>
      return %5 : tensor<7xf32> }}""",
    "call that stays": f"""{MESH}func.func @main(%a: {T} {ROWS}) -> ({T} {COLUMNS}) {{
      %0 = call @f(%a) : ({T}) -> {T}
      return %0 : {T} }}
      func.func private @f(%a: {T}) -> {T} attributes {{no_inline}} {{
      %0 = stablehlo.reverse %a, dims = [0] : {T}
      return %0 : {T} }}""",
    "composite": f"""{MESH}func.func @main(%a: {T} {ROWS}, %b: {T}) -> ({T}, {T}) {{
      %0 = stablehlo.composite "my.sine" %a {{decomposition = @f}} : ({T}) -> {T}
      %1 = stablehlo.composite "my.sine" %b {{decomposition = @f}} : ({T}) -> {T}
      return %0, %1 : {T}, {T} }}
      func.func private @f(%a: {T}) -> {T} {{
      %0 = stablehlo.sine %a : {T}
      return %0 : {T} }}""",
    "named computation": f"""{MESH}func.func @main(%a: {T} {ROWS}) -> ({T} {COLUMNS}) {{
      %0 = sdy.named_computation<"f">(%a) (%b: {T}) {{
        %1 = stablehlo.dot %b, %b : ({T}, {T}) -> {T}
        sdy.return %1 : {T}
      }} : ({T}) -> {T}
      return %0 : {T} }}""",
    "partly manual": f"""{MESH}func.func @main(%a: {T} {ROWS}) -> ({T} {COLUMNS}) {{
      %0 = sdy.manual_computation(%a) in_shardings=[<@m, [{{"y"}}, {{?}}]>]
          out_shardings=[<@m, [{{?}}, {{?}}]>] manual_axes={{"y"}} (%b: tensor<4x8xf32>) {{
        %1 = stablehlo.slice %b [0:3, 1:8] : (tensor<4x8xf32>) -> tensor<3x7xf32>
        %2 = sdy.sharding_constraint %1 <@m, [{{"x"}}, {{}}]> : tensor<3x7xf32>
        %3 = {all_reduce("%2", "tensor<3x7xf32>", [[0, 1], [2, 3], [4, 5], [6, 7]])}
        %z = stablehlo.constant dense<1.0> : tensor<f32>
        %4 = stablehlo.pad %3, %z, low = [2, 0], high = [3, 1], interior = [0, 0] : (tensor<3x7xf32>, tensor<f32>) -> {T}
        sdy.return %4 : {T}
      }} : ({T}) -> {T}
      return %0 : {T} }}""",
    "unreduced signature": f"""{MESH}func.func @main(%a: {T} {COLUMNS}, %b: {T} {on('[{}, {}], unreduced={"y"}')})
        -> ({T} {on('[{}, {}], unreduced={"x"}')}, {T}) {{
      %0 = stablehlo.dot %a, %b : ({T}, {T}) -> {T}
      %1 = stablehlo.tanh %b : {T}
      return %0, %1 : {T}, {T} }}""",
    "captured by a combiner": f"""{MESH}func.func @main(%a: {T} {ROWS}) -> {T} {{
      %z = stablehlo.constant dense<0.0> : tensor<f32>
      %s = stablehlo.reduce(%a init: %z) applies stablehlo.add across dimensions = [0, 1] : ({T}, tensor<f32>) -> tensor<f32>
      %0 = "stablehlo.map"(%a) ({{ ^bb0(%p: tensor<f32>):
        %r = stablehlo.multiply %p, %s : tensor<f32>
        %c = sdy.sharding_constraint %r <@m, []> : tensor<f32>
        stablehlo.return %c : tensor<f32> }}) {{dimensions = array<i64: 0, 1>}} : ({T}) -> {T}
      return %0 : {T} }}""",
    "empty tensors": f"""{MESH}func.func @main(%a: {T} {ROWS}, %e: tensor<0x8xf32> {COLUMNS}) -> ({T}, tensor<0x8xf32> {WHOLE}) {{
      %0 = stablehlo.concatenate %a, %e, dim = 0 : ({T}, tensor<0x8xf32>) -> {T}
      %1 = stablehlo.optimization_barrier %0 : {T}
      return %1, %e : {T}, tensor<0x8xf32> }}""",
    "no mesh": f"""func.func @main(%a: {T}) -> {T} {{
      %0 = stablehlo.sine %a : {T}
      return %0 : {T} }}""",
    "dynamic slice out of range": f"""{MESH}func.func @main(%a: tensor<10x8xf32> {WHOLE}, %i: tensor<i32>) -> ({T} {ROWS}) {{
      %far = stablehlo.constant dense<7> : tensor<i32>
      %j = stablehlo.add %i, %far : tensor<i32>
      %0 = stablehlo.dynamic_slice %a, %j, %j, sizes = [8, 8] : (tensor<10x8xf32>, tensor<i32>, tensor<i32>) -> {T}
      return %0 : {T} }}""",
    "all-to-all beside a slice": f"""{MESH}func.func @main(%a: tensor<2x4x6xf32> {on('[{"y"}, {}, {}]')})
        -> (tensor<3x2x4xf32> {on('[{}, {"y"}, {}]')}, tensor<6x2x4xf32> {on('[{"y"}, {}, {}]')}) {{
      %0 = stablehlo.transpose %a, dims = [2, 0, 1] : (tensor<2x4x6xf32>) -> tensor<6x2x4xf32>
      %1 = stablehlo.sine %0 : tensor<6x2x4xf32>
      %2 = stablehlo.multiply %1, %1 : tensor<6x2x4xf32>
      %3 = stablehlo.slice %2 [3:6, 0:2, 0:4] : (tensor<6x2x4xf32>) -> tensor<3x2x4xf32>
      return %3, %2 : tensor<3x2x4xf32>, tensor<6x2x4xf32> }}""",
    "no signature": f"{MESH}func.func @main() {{ return }}",
    "one device": f"""sdy.mesh @m = <["x"=1]>
      func.func @main(%a: {T} {ROWS}) -> ({T} {COLUMNS}) {{ return %a : {T} }}""",
    "maximal mesh": f"""{MESH}sdy.mesh @third = <[], device_ids=[3]>
      func.func @main(%a: {T} {ROWS}) -> ({T} {COLUMNS}) {{
      %0 = stablehlo.sine %a {{sdy.sharding = #sdy.sharding_per_value<[<@third, []>]>}} : {T}
      return %0 : {T} }}""",
}
OTHER_MESHES = {
    "order": '<["x"=4, "y"=2], device_ids=[7, 5, 3, 1, 0, 2, 4, 6]>',
    "axes": '<["x"=2, "z"=4]>',
}
for name, other in OTHER_MESHES.items():
    PROGRAMS[f"mesh with other {name}"] = f"""{MESH}sdy.mesh @n = {other}
      func.func @main(%a: {T} {ROWS}, %b: {T} {on('[{}, {"x"}]', "n")}) -> ({T} {on('[{"x"}, {}]', "n")}) {{
      %0 = stablehlo.add %a, %b : {T}
      return %0 : {T} }}"""
    rows = 2 if name == "order" else 4
    PROGRAMS[f"manual on other {name}"] = f"""{MESH}sdy.mesh @n = {other}
      func.func @main(%a: {T} {ROWS}) -> {T} {{
      {
        "".join(
            f'''%{result} = sdy.manual_computation(%{source}) in_shardings=[<@{mesh}, [{{"x"}}, {{}}]>]
          out_shardings=[<@{mesh}, [{{"x"}}, {{}}]>] manual_axes={{"x"}} (%b: tensor<{size}x8xf32>) {{
        %r = stablehlo.reverse %b, dims = [0] : tensor<{size}x8xf32>
        sdy.return %r : tensor<{size}x8xf32>
      }} : ({T}) -> {T} '''
            for source, result, mesh, size in [("a", "c", "m", 2), ("c", "d", "n", rows)]
        )
    }
      return %d : {T} }}"""
# XLA takes no captures in a combiner, and from Python no unreduced or empty signature.
ON_XLA = [name for name in PROGRAMS if not name.endswith(("combiner", "signature"))]
for name in ("collective_matmul", "constraints", "groups", "nested_manual", "sub_axes"):
    PROGRAMS[name] = (ROOT / "samples" / f"{name}.mlir").read_text()


@pytest.mark.parametrize("name", PROGRAMS)
def test_every_stage_keeps_the_values(name):
    module, reference = meshir.parse(PROGRAMS[name]), meshir.parse(PROGRAMS[name])
    for stage in stages():
        meshir.run_passes(module, stage)
        assert_same_results(module, reference)
    again = partitioned(module.to_text())
    assert kinds(again) == kinds(module)


@pytest.mark.parametrize("name", ON_XLA)
def test_xla_runs_the_partitioned_program(name):
    pytest.importorskip("jax")
    from meshir.runtime.xla import evaluate_with_xla

    reference = meshir.parse(PROGRAMS[name])
    inputs = random_inputs(find_entry(reference))
    results = evaluate_with_xla(partitioned(PROGRAMS[name]), *inputs)
    assert not compare_results(results, meshir.evaluate(reference, *inputs), 4).problem


def main(arguments, result, body):
    return f"{MESH}func.func @main({arguments}) -> ({result}) {{\n{body}\n}}"


def test_a_reshard_moves_to_where_the_tensor_is_smallest():
    module = partitioned(main(f"%a: {T} {ROWS}", f"tensor<8x8x16xf32> {on('[{}, {}, {}]')}", f"""
      %0 = stablehlo.broadcast_in_dim %a, dims = [0, 1] : ({T}) -> tensor<8x8x16xf32>
      %1 = stablehlo.transpose %0, dims = [1, 0, 2] : (tensor<8x8x16xf32>) -> tensor<8x8x16xf32>
      return %1 : tensor<8x8x16xf32>"""))  # fmt: skip
    assert [op.result.shape for op in collectives(module)] == [(8, 8)]


def test_tokens_go_to_their_experts_by_all_to_all():
    """Propagation stops at `top_k`, and shards the whole of the routing after it by expert."""
    tokens, scores, routes = tensor((4, 8, 12)), tensor((4, 8, 4)), tensor((4, 8, 4, 5))
    sent, first = tensor((4, 12, 4, 5)), on('[{"x"}, {}, {}]')
    routing = "\n".join(f"%r{n + 1} = stablehlo.sine %r{n} : {routes}" for n in range(16))
    arguments = f"%t: {tokens} {first}, %s: {scores} {first}"
    module = partitioned(main(arguments, f"""{sent} {on('[{}, {}, {"x"}, {}]')}""", f"""\
      %best:2 = chlo.top_k(%s, k = 4) : {scores} -> ({scores}, tensor<4x8x4xi32>)
      %r0 = stablehlo.broadcast_in_dim %best#0, dims = [0, 1, 2] : ({scores}) -> {routes}
      {routing}
      %sent = stablehlo.dot_general %t, %r16, batching_dims = [0] x [0],
        contracting_dims = [1] x [1] : ({tokens}, {routes}) -> {sent}
      return %sent : {sent}"""))  # fmt: skip
    assert kinds(module) == ["all_to_all"]


def test_a_table_is_split_by_columns_for_a_lookup_of_rows():
    table, indices = tensor((64, 16)), tensor((64, 1), "i32")
    module = partitioned(main(f"%a: {table} {ROWS}, %i: {indices} {ROWS}", f"{table} {ROWS}", f"""\
      %0 = "stablehlo.gather"(%a, %i) <{{dimension_numbers = #stablehlo.gather<offset_dims = [1],
        collapsed_slice_dims = [0], start_index_map = [0], index_vector_dim = 1>,
        slice_sizes = array<i64: 1, 16>}}> : ({table}, {indices}) -> {table}
      return %0 : {table}"""))  # fmt: skip
    assert sorted(kinds(module)) == ["all_gather", "all_to_all", "all_to_all"]


def test_work_before_a_chlo_op_is_shared_out_and_the_signature_kept():
    text = main(f"%a: {T}", f"{T} {ROWS}", f"""
      %zero = stablehlo.constant dense<0> : tensor<i32>
      %one = stablehlo.constant dense<1> : tensor<i32>
      %0:2 = stablehlo.while(%i = %zero, %x = %a) : tensor<i32>, {T} cond {{
        %more = stablehlo.compare LT, %i, %one : (tensor<i32>, tensor<i32>) -> tensor<i1>
        stablehlo.return %more : tensor<i1>
      }} do {{
        %j = stablehlo.add %i, %one : tensor<i32>
        %y = stablehlo.sine %x : {T}
        stablehlo.return %j, %y : tensor<i32>, {T}
      }}
      %1 = chlo.erf %0#1 : {T} -> {T}
      return %1 : {T}""")  # fmt: skip
    module = partitioned(text)
    (sine,) = (op for op in module.walk() if op.name == "stablehlo.sine")
    assert sine.result.shape == (2, 8)
    assert find_entry(module).input_shardings() == [None]
    assert_same_results(module, meshir.parse(text))


def test_a_short_contraction_stays_shared_out():
    module = partitioned(main(f"%a: tensor<16x8xf32> {COLUMNS}, %b: tensor<8x32xf32>", f"tensor<16x32xf32> {WHOLE}", """
      %0 = stablehlo.dot %a, %b : (tensor<16x8xf32>, tensor<8x32xf32>) -> tensor<16x32xf32>
      return %0 : tensor<16x32xf32>"""))  # fmt: skip
    (dot,) = (op for op in module.walk() if op.name == "stablehlo.dot")
    assert dot.flops() < 2 * 16 * 8 * 32


def test_arithmetic_is_not_replicated_to_save_a_little_traffic():
    module = partitioned(main(f"%a: tensor<64x32xf32> {ROWS}, %b: tensor<32x64xf32>", f"tensor<64x64xf32> {WHOLE}", """
      %0 = stablehlo.dot %a, %b : (tensor<64x32xf32>, tensor<32x64xf32>) -> tensor<64x64xf32>
      return %0 : tensor<64x64xf32>"""))  # fmt: skip
    (dot,) = (op for op in module.walk() if op.name == "stablehlo.dot")
    assert dot.flops() == 2 * 64 * 32 * 64 // 4


def test_partial_sums_are_added_before_they_are_reduced():
    module = partitioned(main(f"%a: {T} {COLUMNS}, %b: {T} {ROWS}, %c: {T} {COLUMNS}", f"{T} {ROWS}", f"""
      %0 = stablehlo.dot %a, %b : ({T}, {T}) -> {T}
      %1 = stablehlo.dot %c, %b : ({T}, {T}) -> {T}
      %2 = stablehlo.add %0, %1 : {T}
      return %2 : {T}"""))  # fmt: skip
    assert kinds(module) == ["reduce_scatter"]


def test_what_a_loop_does_not_change_is_resharded_before_it():
    body = loop(T, "%a", f"%next = stablehlo.dot %acc, %w : ({T}, {T}) -> {T}")
    module = partitioned(
        main(f"%a: {T} {ROWS}, %w: {T} {ROWS}", f"{T} {ROWS}", f"{body} return %loop#1 : {T}")
    )
    assert [op.parent.name for op in collectives(module)] == ["sdy.manual_computation"]


def test_the_outermost_dimension_is_gathered_last():
    blocks = on('[{"x"}, {"y"}]')
    module = partitioned(main(f"%a: {T} {blocks}", f"{T} {WHOLE}", f"return %a : {T}"))
    assert [op.all_gather_dim for op in collectives(module)] == [1, 0]


def test_a_collective_has_the_location_of_its_cause():
    module = partitioned(main(f"%a: {T} {COLUMNS}, %b: {T} {ROWS}", f"{T} {WHOLE}, {T} {ROWS}", f"""\
      %0 = stablehlo.dot %a, %b : ({T}, {T}) -> {T}
      %1 = sdy.sharding_constraint %a <@m, [{{"x"}}, {{}}]> : {T}
      return %0, %1 : {T}, {T}"""))  # fmt: skip
    lines = {op.name: op.location.position().line for op in collectives(module)}
    assert lines == {"stablehlo.all_reduce": 3, "stablehlo.all_to_all": 4}
    assert all(op.location.position() for op in find_entry(module).walk())


@meshir.register_custom_call("partition_test_matvec")
def matvec(matrix, vector):
    return matrix @ vector


def matvec_program(attributes):
    arguments = f"""%a: {T} {on('[{"x"}, {"y"}]')}, %b: tensor<8xf32>"""
    return main(arguments, "tensor<8xf32>", f"""\
      %0 = stablehlo.custom_call @partition_test_matvec(%a, %b) {attributes} : ({T}, tensor<8xf32>) -> tensor<8xf32>
      return %0 : tensor<8xf32>""")  # fmt: skip


def test_a_custom_rule_is_all_that_an_op_needs():
    rule = "#sdy.op_sharding_rule<([i, j], [j])->([i]) {i=8, j=8} reduction={j}, custom>"
    with collect_diagnostics() as remarks:
        module = partitioned(matvec_program(f"{{sdy.sharding_rule = {rule}}}"))
    (call,) = (op for op in module.walk() if op.name == "stablehlo.custom_call")
    assert (call.operands[0].shape, kinds(module), remarks) == ((2, 4), ["all_reduce"], [])


def test_an_op_without_a_rule_is_replicated_with_a_remark():
    with collect_diagnostics() as remarks:
        partitioned(matvec_program(""))
    ((line, message),) = [(remark.line, remark.message) for remark in remarks]
    assert line == 3
    assert '{"x", "y"}, so it is replicated' in message
    assert f"{8 * 8 * 4 * 7 // 8} bytes" in message


def test_an_effect_happens_once_on_its_device():
    seen = []

    @meshir.register_custom_call("partition_test_log")
    def log(x, *, machine):
        seen.append((machine.device.partition, x.shape))
        return x + 1

    module = transformed(f"""{MESH}sdy.mesh @third = <[], device_ids=[3]>
      func.func @main(%a: {T} {ROWS}) -> {T} {{
        %0 = stablehlo.custom_call @partition_test_log(%a) {{has_side_effect = true,
          sdy.sharding = #sdy.sharding_per_value<[<@third, []>]>}} : ({T}) -> {T}
        return %0 : {T} }}""", "partition")  # fmt: skip
    assert meshir.evaluate(module, np.zeros((8, 8), np.float32))[0].tolist() == [[1] * 8] * 8
    assert seen == [(3, (8, 8))]


@pytest.mark.parametrize(
    ("passes", "arguments", "op", "problem"),
    [
        ("sdy-insert-cheapest-reshards", f"%a: tensor<?x8xf32> {ROWS}", "", "size must be static"),
        (
            "sdy-convert-global-to-local",
            f"%a: {T} {ROWS}",
            f"%0 = stablehlo.cholesky %a : {T}",
            "run sdy-insert-cheapest",
        ),
        (
            "sdy-convert-global-to-local",
            "%a: tensor<7xf32> " + on('[{"x"}]'),
            "%0 = stablehlo.dot %a, %a : (tensor<7xf32>, tensor<7xf32>) -> tensor<f32>",
            "run sdy-pad-for-divisibility",
        ),
    ],
)
def test_what_cannot_be_partitioned_is_a_located_error(passes, arguments, op, problem):
    with pytest.raises(meshir.Error, match=problem) as caught:
        transformed(main(arguments, "", f"{op}\nreturn"), passes)
    assert caught.value.line == (3 if op else 2)


@pytest.mark.parametrize(
    ("rows", "columns", "cut"), [(16, 4, 1), (16, 3, 6), (14, 5, 13), (7, 4, 3)]
)
def test_a_roll_is_one_exchange(rows, columns, cut):
    whole, head, tail = (f"tensor<{size}x{columns}xf32>" for size in (rows, cut, rows - cut))
    placed = on('[{"x"}, {"y"}]') if cut == 1 else on('[{"y"}, {}]') if rows % 2 == 0 else ""
    module = partitioned(main(f"%a: {whole} {placed}", whole, f"""
      %0 = sdy.sharding_constraint %a <@m, [{{"x"}}, {{"y"}}]> : {whole}
      %1 = stablehlo.slice %0 [{cut}:{rows}, 0:{columns}] : ({whole}) -> {tail}
      %2 = stablehlo.slice %0 [0:{cut}, 0:{columns}] : ({whole}) -> {head}
      %3 = stablehlo.concatenate %1, %2, dim = 0 : ({tail}, {head}) -> {whole}
      return %3 : {whole}"""))  # fmt: skip
    if cut == 1:
        assert [op.result.shape for op in collectives(module)] == [(1, 2)]


def test_a_running_sum_gathers_one_total_from_each_device():
    module = meshir.parse(f"""sdy.mesh @m = <["x"=1024]>
    func.func @main(%a: tensor<4096xf32> {on('[{"x"}]')}) -> (tensor<4096xf32> {on('[{"x"}]')}) {{
      %zero = stablehlo.constant dense<0.0> : tensor<f32>
      %sums = "stablehlo.reduce_window"(%a, %zero) {SUM} {{window_dimensions = array<i64: 4096>,
        padding = dense<[[4095, 0]]> : tensor<1x2xi64>}} : (tensor<4096xf32>, tensor<f32>) -> tensor<4096xf32>
      return %sums : tensor<4096xf32>
    }}""")
    meshir.run_passes(module, "partition")
    (gather,) = collectives(module)
    assert (gather.operands[0].shape, gather.results[0].shape) == ((1,), (1024,))


@pytest.mark.parametrize(
    ("mesh", "line", "problem"),
    [
        ('"x"=2', 3, "outside a manual computation"),
        ('"x"=1000000000', 1, "1,000,000,000 devices, and the limit is"),
    ],
)
def test_what_has_no_per_device_program_is_refused(mesh, line, problem):
    module = meshir.parse(f"""sdy.mesh @m = <[{mesh}]>
    func.func @main() -> tensor<ui32> {{
      %id = stablehlo.partition_id : tensor<ui32>
      return %id : tensor<ui32>
    }}""")
    with pytest.raises(meshir.Error, match=problem) as caught:
        meshir.run_passes(module, "partition")
    assert caught.value.line == line


def test_a_call_that_xla_partitions_by_callback_stays_outside_and_runs():
    jax = pytest.importorskip("jax")
    from jax.experimental.custom_partitioning import custom_partitioning
    from jax.sharding import AxisType, NamedSharding, PartitionSpec

    from meshir.runtime.xla import evaluate_with_xla

    def plain(a, b):
        return a * b.sum(1, keepdims=True)

    def on_shards(mesh, arguments, result):
        return mesh, plain, arguments[0].sharding, (arguments[0].sharding,) * 2

    scale = custom_partitioning(plain)
    scale.def_partition(partition=on_shards, sharding_rule="i j, k l -> i j")

    def layers(x, apply):
        return jax.lax.scan(lambda h, _: (jax.numpy.tanh(apply(h + 1, h)), None), x * 2, length=3)[
            0
        ]

    mesh = jax.make_mesh((2,), ("x",), axis_types=(AxisType.Auto,))
    x = np.random.default_rng(0).normal(size=(4, 8)).astype(np.float32)
    rows = jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=NamedSharding(mesh, PartitionSpec("x")))
    lowered = jax.jit(lambda x: layers(x, scale)).lower(rows)
    module = meshir.from_jax(lowered)
    meshir.run_passes(module, "partition")
    (call,) = (op for op in module.walk() if op.name == "stablehlo.custom_call")
    assert [op.name for op in call.ancestors()][:2] == ["stablehlo.while", "func.func"]
    assert not collectives(module)
    np.testing.assert_allclose(
        evaluate_with_xla(module, x)[0], layers(x, plain), rtol=1e-4, atol=1e-5
    )


@pytest.mark.parametrize(("reduction", "op"), [("max", "maximum"), ("min", "minimum")])
@pytest.mark.parametrize("wanted", ["[{}, {}]", '[{"x"}, {}]', '[{}, {}], unreduced={"x"}'])
def test_partial_results_are_merged_by_their_own_reduction(reduction, op, wanted):
    partial = f'<@m, [{{}}, {{}}], unreduced={reduction}{{"x"}}>'
    module = partitioned(f"""{MESH}
    func.func @main(%a: tensor<32x8xf32> {ROWS}) -> ({T} {on(wanted)}) {{
      %parts = sdy.manual_computation(%a) in_shardings=[<@m, [{{"x"}}, {{}}]>] out_shardings=[{partial}]
          manual_axes={{"x"}} (%b: {T}) {{
        sdy.return %b : {T}
      }} : (tensor<32x8xf32>) -> {T}
      %whole = sdy.all_reduce {reduction} {{"x"}} %parts out_sharding=<@m, [{{}}, {{}}]> : {T}
      return %whole : {T}
    }}""")
    (merging,) = collectives(module)
    assert merging.regions[0].block.first.name == f"stablehlo.{op}"

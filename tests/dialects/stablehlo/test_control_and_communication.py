"""Control flow, calls, collectives, transfers and tuples, held against jaxlib."""

import re

import pytest

import meshir
from support import assert_round_trips_like_jaxlib, errors, jaxlib_error_line, jaxlib_text

ABBREVIATIONS = {
    "VECTOR": "tensor<4xf32>",
    "MATRIX": "tensor<4x6xf32>",
    "DYNAMIC": "tensor<?xf32>",
    "TOKEN": "!stablehlo.token",
    "PAIR": "replica_groups = dense<[[0, 1]]> : tensor<1x2xi64>",
    "SHIFT": "source_target_pairs = dense<[[0, 1]]> : tensor<1x2xi64>",
    "CHANNEL": "channel_handle = #stablehlo.channel_handle<handle = 1, type = 1>",
    "BY_AXES": "replica_groups = #stablehlo.replica_group_mesh_axes",
    "ALIAS": "#stablehlo.output_operand_alias<output_tuple_indices = [], operand_index = 0, operand_tuple_indices = []>",
    "SUM": "({ ^bb0(%a: tensor<f32>, %b: tensor<f32>): %s = stablehlo.add %a, %b : tensor<f32> stablehlo.return %s : tensor<f32> })",
    "GO_ON": "{ stablehlo.return %p : tensor<i1> }",
    "GIVE_X": "{ stablehlo.return %x : tensor<4xf32> }",
}


def program(op):
    """`op` stands on line 3."""
    text = f"""sdy.mesh @mesh = <["a"=2, "b"=4]> func.func private @same(%x: VECTOR) -> VECTOR {{ return %x : VECTOR }}
    func.func @main(%x: VECTOR, %y: DYNAMIC, %m: MATRIX, %i: tensor<i32>, %p: tensor<i1>, %t: TOKEN, %u: tuple<VECTOR>, %buffer: memref<4xf32>) {{
      {op}
      return
    }}"""
    return re.sub("|".join(ABBREVIATIONS), lambda found: ABBREVIATIONS[found[0]], text)


def custom_call(attributes, target="f"):
    return f"%0 = stablehlo.custom_call @{target}(%x) {{{attributes}}} : (VECTOR) -> VECTOR"


def generic(name, attributes, result="VECTOR", region=""):
    return f'%0 = "stablehlo.{name}"(%x) {region} {{{attributes}}} : (VECTOR) -> {result}'


def groups(rows):
    return f"replica_groups = dense<{rows}> : tensor<{len(rows)}x{len(rows[0])}xi64>"


def started(op, result="VECTOR"):
    return f'%0 = "stablehlo.async_start"(%x) ({{ ^bb0(%z: VECTOR): %1 = {op} stablehlo.return %1 : VECTOR }}) : (VECTOR) -> !stablehlo.future<{result}>'


PERMUTE = '"stablehlo.collective_permute"(%z) {SHIFT} : (VECTOR) -> VECTOR'
EXCHANGE = "split_dimension = 0, concat_dimension = 0, split_count"
VALID = [
    "%0:2 = stablehlo.while(%z = %x, %w = %t) : VECTOR, TOKEN attributes {my.flag} cond GO_ON do { stablehlo.return %z, %w : VECTOR, TOKEN }",
    "stablehlo.while() cond GO_ON do { stablehlo.return }",
    '%0 = "stablehlo.while"(%x) ({ ^bb0(%z: DYNAMIC): stablehlo.return %p : tensor<i1> }, { ^bb0(%z: VECTOR): stablehlo.return %y : DYNAMIC }) : (VECTOR) -> DYNAMIC',
    '%0 = "stablehlo.case"(%i) (GIVE_X, { stablehlo.return %y : DYNAMIC }) : (tensor<i32>) -> tensor<5xf32>',
    '%0 = "stablehlo.if"(%p) (GIVE_X, GIVE_X) : (tensor<i1>) -> VECTOR',
    "%0:2 = stablehlo.optimization_barrier {my.flag} %x, %t : VECTOR, TOKEN",
    "stablehlo.optimization_barrier()",
    "%0 = stablehlo.tuple : tuple<>",
    "%0 = stablehlo.tuple %u, %t : tuple<tuple<VECTOR>, TOKEN>",
    "%0 = stablehlo.get_tuple_element %u[0] : (tuple<VECTOR>) -> VECTOR",
    "%0 = stablehlo.after_all : TOKEN",
    "%0 = stablehlo.after_all %t, %t : (TOKEN, TOKEN) -> TOKEN",
    "%0 = stablehlo.create_token : TOKEN",
    "%0 = stablehlo.partition_id : tensor<ui32>",
    "%0 = stablehlo.replica_id {my.flag} : tensor<ui32>",
    custom_call("has_side_effect = true, api_version = 4 : i32, backend_config = {n = 1}", '"odd-name"'),
    custom_call("has_side_effect = false, called_computations = [@same], output_operand_aliases = [ALIAS]"),
    custom_call("operand_layouts = [dense<0> : tensor<1xindex>], result_layouts = [dense<0> : tensor<1xindex>]"),
    "%0 = stablehlo.custom_call @Pin(%x) : (VECTOR) -> memref<4xf32>",
    "%0 = stablehlo.custom_call @f(%buffer) {output_operand_aliases = [ALIAS]} : (memref<4xf32>) -> memref<4xf32>",
    '%0 = stablehlo.composite "my.op" %x {decomposition = @same, version = 2 : i32, composite_attributes = {k = 1}} : (VECTOR) -> VECTOR',
    '%0 = stablehlo.composite "my.op" %x ({ ^bb0(%z: VECTOR): stablehlo.return %z : VECTOR }, GIVE_X) {decomposition = @same} : (VECTOR) -> VECTOR',
    generic("all_gather", "all_gather_dim = 0, PAIR, CHANNEL, use_global_device_ids", "tensor<8xf32>"),
    generic("all_gather", 'all_gather_dim = 0, BY_AXES<mesh = @mesh, axes = [#stablehlo.axis_ref<name = "b", sub_axis_info = (1)2>]>', "DYNAMIC"),
    generic("all_gather", 'all_gather_dim = 0, BY_AXES<mesh = #stablehlo.mesh<axes = [#stablehlo.mesh_axis<name = "z", size = 2>], device_ids = dense<[1, 0]> : tensor<2xi64>>, axes = [#stablehlo.axis_ref<name = "z">]>', "DYNAMIC"),
    generic("all_reduce", groups([[0, 1], [2, -1]]), region="SUM"),
    generic("reduce_scatter", "scatter_dimension = 0, PAIR", "tensor<2xf32>", "SUM"),
    generic("all_to_all", f"{EXCHANGE} = 2, PAIR"),
    generic("collective_broadcast", groups([[2, 5]])),
    generic("collective_permute", "SHIFT, CHANNEL"),
    generic("cross-replica-sum", "PAIR"),
    started(PERMUTE) + ' %2 = "stablehlo.async_done"(%0) : (!stablehlo.future<VECTOR>) -> VECTOR',
    '%0 = "stablehlo.send"(%x, %t) {CHANNEL, SHIFT} : (VECTOR, TOKEN) -> TOKEN',
    '%0:2 = "stablehlo.recv"(%t) {CHANNEL} : (TOKEN) -> (VECTOR, TOKEN)',
    '%0:2 = "stablehlo.infeed"(%t) {layout = [[0]]} : (TOKEN) -> (VECTOR, TOKEN)',
    '%0 = "stablehlo.outfeed"(%y, %t) : (DYNAMIC, TOKEN) -> TOKEN',
]  # fmt: skip
INVALID = {
    "condition must return one tensor<i1>": "%0 = stablehlo.while(%z = %x) : VECTOR cond GIVE_X do GIVE_X",
    "body returns tensor<i1> as value 0, but the loop carries tensor<4xf32>": "%0 = stablehlo.while(%z = %x) : VECTOR cond GO_ON do GO_ON",
    "2 operands and 1 type": "%0:2 = stablehlo.while(%z = %x, %w = %x) : VECTOR cond GO_ON do GIVE_X",
    "at least one branch": '%0 = "stablehlo.case"(%i) : (tensor<i32>) -> VECTOR',
    "branch 1 returns tensor<i1>": '%0 = "stablehlo.case"(%i) (GIVE_X, GO_ON) : (tensor<i32>) -> VECTOR',
    "must be a tensor<i1>": '%0 = "stablehlo.if"(%i) (GIVE_X, GIVE_X) : (tensor<i32>) -> VECTOR',
    "must have type tensor<4xf32>": generic("optimization_barrier", "", "DYNAMIC"),
    "written tuple<...>": "%0 = stablehlo.tuple %x : VECTOR",
    "index 1 is out of range": "%0 = stablehlo.get_tuple_element %u[1] : (tuple<VECTOR>) -> VECTOR",
    "between 0 and 4": custom_call("api_version = 5 : i32"),
    "must be a string when api_version is 1": custom_call("backend_config = {}"),
    "or neither": custom_call("operand_layouts = [dense<0> : tensor<1xindex>]"),
    "an ordering of [0]": custom_call("operand_layouts = [dense<1> : tensor<1xindex>], result_layouts = [dense<0> : tensor<1xindex>]"),
    "alias only equal types": "%0 = stablehlo.custom_call @f(%m) {output_operand_aliases = [ALIAS]} : (MATRIX) -> VECTOR",
    "aliases operand 0, but has 0": "%0 = stablehlo.custom_call @f() {output_operand_aliases = [ALIAS]} : () -> VECTOR",
    "must take a tensor and give a memref": custom_call("", "Pin"),
    "keep the shape": "%0 = stablehlo.custom_call @Unpin(%buffer) : (memref<4xf32>) -> MATRIX",
    "is a buffer": "%0 = stablehlo.custom_call @f() : () -> memref<4xf32>",
    "joined by dots": '%0 = stablehlo.composite "plain" %x {decomposition = @same} : (VECTOR) -> VECTOR',
    "did you mean @same": '%0 = stablehlo.composite "my.op" %x {decomposition = @sane} : (VECTOR) -> VECTOR',
    "must be a multiple of": generic("all_gather", "all_gather_dim = 0, PAIR", "tensor<6xf32>"),
    "did you mean @mesh": generic("all_gather", "all_gather_dim = 0, BY_AXES<mesh = @mess, axes = []>"),
    "hold 1 more than once": generic("all_reduce", groups([[0, 1], [1, 2]]), region="SUM"),
    "but lack 1": generic("all_reduce", groups([[0, 2]]), region="SUM"),
    "needs a channel_handle above 0": generic("all_reduce", "PAIR, use_global_device_ids", region="SUM"),
    "region gives f32": generic("reduce_scatter", "scatter_dimension = 0, PAIR", "tensor<2xf64>", "SUM"),
    "its groups have size 2": generic("all_to_all", f"{EXCHANGE} = 4, PAIR"),
    "into 3 equal parts": generic("all_to_all", f"{EXCHANGE} = 3, {groups([[0, 1, 2]])}"),
    "cannot be negative": generic("collective_broadcast", groups([[0, -1]])),
    "the targets of source_target_pairs hold 1": generic("collective_permute", "source_target_pairs = dense<[[0, 1], [2, 1]]> : tensor<2x2xi64>"),
    "but not 'stablehlo.abs'": started("stablehlo.abs %z : VECTOR"),
    "must have type !stablehlo.future<tensor<4xf32>>": started(PERMUTE, "MATRIX"),
    "needs a channel of type 2": '%0 = "stablehlo.send"(%x, %t) {CHANNEL, is_host_transfer = true} : (VECTOR, TOKEN) -> TOKEN',
    "tensors and then one token": '%0 = "stablehlo.recv"(%t) {CHANNEL} : (TOKEN) -> VECTOR',
    "list of integers": '%0:2 = "stablehlo.infeed"(%t) {layout = [0]} : (TOKEN) -> (VECTOR, TOKEN)',
}  # fmt: skip


@pytest.mark.parametrize("op", VALID, ids=range(len(VALID)))
def test_round_trip(op):
    assert_round_trips_like_jaxlib(program(op))


@pytest.mark.parametrize("message", INVALID)
def test_rejected_as_jaxlib_does(message):
    text = program(INVALID[message])
    line, found = errors(text)[0]
    assert line == jaxlib_error_line(text) == 3
    assert message in found


def on_tensors(head, operands, results, tail=""):
    inputs, outputs = (
        [f"tensor<{'x'.join([*map(str, shape), 'f32'])}>" for shape in side]
        for side in (operands, results)
    )
    names = [f"%x{index}" for index in range(len(inputs))]
    return f"""func.func @main({", ".join(map("{}: {}".format, names, inputs))}) {{
      %0:{len(outputs)} = {head}({", ".join(names)}) {tail} : ({", ".join(inputs)}) -> ({", ".join(outputs)})
      return
    }}"""  # fmt: skip


M, PAIR = (2, 4, 6), ABBREVIATIONS["PAIR"]
WITH_RULES = [
    ('"stablehlo.all_gather"', [M, M], [(2, 8, 6)] * 2, f"{{all_gather_dim = 1, {PAIR}}}"),
    ('"stablehlo.all_reduce"', [M], [M], f"{ABBREVIATIONS['SUM']} {{{PAIR}}}"),
    ('"stablehlo.reduce_scatter"', [M], [(1, 4, 6)], f"{ABBREVIATIONS['SUM']} {{scatter_dimension = 0, {PAIR}}}"),
    ('"stablehlo.all_to_all"', [M], [(4, 4, 3)], f"{{split_dimension = 2, concat_dimension = 0, split_count = 2, {PAIR}}}"),
    ('"stablehlo.all_to_all"', [M], [M], f"{{{EXCHANGE} = 2, {PAIR}}}"),
    ('"stablehlo.collective_permute"', [M], [M], f"{{{ABBREVIATIONS['SHIFT']}}}"),
    ('"stablehlo.collective_broadcast"', [M], [M], f"{{{PAIR}}}"),
    ("stablehlo.custom_call @MoveToHost", [M], [M]),
    ("stablehlo.custom_call @X64Combine", [M, M], [M]),
    ("stablehlo.custom_call @Eigh", [(2, 4, 4)], [(2, 4, 4), (2, 4)]),
    ("stablehlo.custom_call @Qr", [M], [M, (2, 4)]),
    ("stablehlo.custom_call @ProductOfElementaryHouseholderReflectors", [(2, 6, 4), (2, 3)], [(2, 6, 4)]),
    ("stablehlo.custom_call @mhlo.topk", [M], [(2, 4, 3)] * 2),
    ("stablehlo.custom_call @ApproxTopK", [M, M, (), ()], [(2, 2, 6)] * 2),
]  # fmt: skip


@pytest.mark.parametrize("case", WITH_RULES, ids=range(len(WITH_RULES)))
def test_sharding_rules_are_shardys(case):
    text = on_tensors(*case)
    (op,) = (op for op in meshir.parse(text).walk() if op.results and op.parent.name == "func.func")
    rules = re.findall(
        r"#sdy.op_sharding_rule<.*?}>", jaxlib_text(text, "sdy-populate-op-sharding-rules")
    )
    assert str(op.sharding_rule()) == (rules[-1] if rules else "None")


@pytest.mark.parametrize(
    "target", ["Eigh", "Qr", "mhlo.topk", "ApproxTopK", "MoveToHost", "unknown"]
)
def test_a_custom_call_of_unexpected_shapes_has_no_rule(target):
    *_, op, _ = meshir.parse(on_tensors(f"stablehlo.custom_call @{target}", [(2,)], [M])).walk()
    assert op.sharding_rule() is None


def test_a_loop_shares_one_sharding_along_each_edge():
    sharding = '{sdy.sharding = #sdy.sharding_per_value<[<@mesh, [{"a"}]>]>}'
    module = meshir.parse(
        program(
            f"%0 = stablehlo.while(%z = %x) : VECTOR attributes {sharding} cond GO_ON do GIVE_X"
        )
    )
    (loop,) = (op for op in module.walk() if op.name == "stablehlo.while")
    ((sources, targets),) = loop.data_flow_edges()
    assert sources == ((loop, 0), (loop.body.block.terminator, 0))
    assert [str(target.sharding) for target in targets] == ['#sdy.sharding<@mesh, [{"a"}]>'] * 3

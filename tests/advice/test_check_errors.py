"""Programs that hang, that XLA refuses, or that silently do less than they say."""

import pytest

import meshir

T = "tensor<1xf32>"
ALONG_Y, ALONG_X = "[[0, 1], [2, 3]]", "[[0, 2], [1, 3]]"
CHANNEL = "channel_handle = #stablehlo.channel_handle<handle = 1, type = 1>"


def found(text):
    return [(finding.name, finding.message) for finding in meshir.check(meshir.parse(text))]


def summed(groups):
    return f""""stablehlo.all_reduce"(%b) <{{{CHANNEL}, replica_groups = dense<{groups}> : tensor<2x2xi64>, use_global_device_ids}}> ({{
      ^bb0(%p: tensor<f32>, %q: tensor<f32>):
        %t = stablehlo.add %p, %q : tensor<f32>
        stablehlo.return %t : tensor<f32>
      }}) : ({T}) -> {T}"""


def permuted(pairs):
    pairs = f"source_target_pairs = dense<{pairs}> : tensor<2x2xi64>"
    return f'"stablehlo.collective_permute"(%b) <{{{CHANNEL}, {pairs}}}> : ({T}) -> {T}'


def manual(body, functions=""):
    """`%x` is a device's place along "x", and `%n` data that varies along "x" only."""
    return f"""sdy.mesh @m = <["x"=2, "y"=2]>
    func.func @main(%a: tensor<4xf32>, %counts: tensor<2xi32>) -> tensor<4xf32> {{
      %r = sdy.manual_computation(%a, %counts) in_shardings=[<@m, [{{"x", "y"}}]>, <@m, [{{"x"}}]>]
          out_shardings=[<@m, [{{"x", "y"}}]>] manual_axes={{"x", "y"}} (%b: {T}, %count: tensor<1xi32>) {{
        %id = stablehlo.partition_id : tensor<ui32>
        %i = stablehlo.convert %id : (tensor<ui32>) -> tensor<i32>
        %two = stablehlo.constant dense<2> : tensor<i32>
        %x = stablehlo.divide %i, %two : tensor<i32>
        %n = stablehlo.reshape %count : (tensor<1xi32>) -> tensor<i32>
        %above = stablehlo.add %i, %two : tensor<i32>
        {body}
        sdy.return %c : {T}
      }} : (tensor<4xf32>, tensor<2xi32>) -> tensor<4xf32>
      return %r : tensor<4xf32>
    }}
    {functions}"""


def branch(selector, op):
    return f"""%c = "stablehlo.case"({selector}) ({{ stablehlo.return %b : {T} }},
        {{ %s = {op}\n stablehlo.return %s : {T} }}) : (tensor<i32>) -> {T}"""


def loop(start, op):
    return f"""%end, %c = stablehlo.while(%k = {start}, %v = %b) : tensor<i32>, {T} cond {{
        %go = stablehlo.compare LT, %k, %two : (tensor<i32>, tensor<i32>) -> tensor<i1>
        stablehlo.return %go : tensor<i1>
      }} do {{
        %s = {op}
        %one = stablehlo.constant dense<1> : tensor<i32>
        %next = stablehlo.add %k, %one : tensor<i32>
        stablehlo.return %next, %s : tensor<i32>, {T}
      }}"""


@pytest.mark.parametrize("around", [branch, loop])
@pytest.mark.parametrize("collective", [summed, permuted])
@pytest.mark.parametrize("control", ["%x", "%n", "%two"])
@pytest.mark.parametrize("groups", [ALONG_X, ALONG_Y])
def test_a_group_must_agree_on_reaching_its_collective(around, collective, control, groups):
    hangs = control != "%two" and groups == ALONG_X
    names = [name for name, _ in found(manual(around(control, collective(groups))))]
    assert names == ["deadlock"] * hangs


def test_different_indices_may_choose_one_branch():
    assert found(manual(branch("%above", summed(ALONG_X)))) == []


def test_bounds_may_differ_if_their_distance_does_not():
    shifted = loop("%i", summed(ALONG_X)).replace("LT, %k, %two", "LT, %k, %above")
    assert found(manual(shifted)) == []


def test_the_devices_are_named_also_through_a_call_that_was_seen_before():
    call = f"func.call @f(%b) : ({T}) -> {T}"
    callee = f"func.func private @f(%b: {T}) -> {T} {{ %s = {summed(ALONG_X)}\n return %s : {T} }}"
    ((_, message),) = found(manual(f"%first = {call}\n{branch('%x', call)}", callee))
    assert message.startswith("device 2 reaches this stablehlo.all_reduce and waits for device 0")


def test_an_sdy_collective_on_a_manual_axis():
    body = f'%c = sdy.all_reduce {{"x"}} %b out_sharding=<@m, [{{}}]> : {T}'
    ((name, message),) = found(manual(body))
    assert name == "idle-collective" and f"replica_groups {ALONG_X}" in message


def test_partition_id_needs_a_manual_computation_unless_nothing_is_sharded():
    text = """sdy.mesh @m = <["x"=2]>
    func.func @main(%a: tensor<2xf32> SHARDING) -> tensor<ui32> {
      %id = stablehlo.partition_id : tensor<ui32>
      return %id : tensor<ui32>
    }"""
    sharded = text.replace("SHARDING", '{sdy.sharding = #sdy.sharding<@m, [{"x"}]>}')
    assert [name for name, _ in found(sharded)] == ["stray-device-id"]
    assert found(text.replace("SHARDING", "")) == []


@pytest.mark.parametrize(
    ("donation", "result", "expected"),
    [
        ("tf.aliasing_output = 0 : i32", "{}, {}", ["donation-mismatch"]),
        ("jax.buffer_donor = true", "{}, {}", ["unused-donation"]),
        ("tf.aliasing_output = 0 : i32", '{}, {"x"}', []),
        ("jax.buffer_donor = true", '{}, {"x"}', []),
    ],
)
def test_a_donated_shard_must_have_the_size_of_the_result(donation, result, expected):
    text = f"""sdy.mesh @m = <["x"=2]>
    func.func @main(%a: tensor<4x4xf32> {{{donation}, sdy.sharding = #sdy.sharding<@m, [{{"x"}}, {{}}]>}} loc("state.w"))
        -> tensor<4x4xf32> {{
      %b = sdy.sharding_constraint %a <@m, [{result}]> : tensor<4x4xf32>
      return %b : tensor<4x4xf32>
    }}"""
    assert [name for name, _ in found(text)] == expected
    assert all(message.startswith("state.w is donated") for _, message in found(text))

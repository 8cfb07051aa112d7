"""The work that is counted for windows, precisions and kernels, and what cannot be counted."""

import json
import random

import pytest

import meshir
from meshir.dialects.stablehlo.sliding import WindowDim
from meshir.ir import SymbolTable
from meshir.passes.call_graph import CallGraph
from meshir.passes.planning.cost import CostModel
from meshir.passes.planning.hardware import PRESETS
from meshir.passes.planning.unknowns import Given
from meshir.runtime.interpreter import find_entry

T = "tensor<8x16xf32>"  # 512 bytes
SQUARE = "tensor<64x64xf32>"


def costs_of(body, type=T, **given):
    text = f"""sdy.mesh @mesh = <["x"=2, "y"=2]>
    func.func @main(%x: {type}) {{
      {body.replace("TYPE", type)}
      return
    }}"""
    module = meshir.parse(text)
    symbols = SymbolTable(module)
    costs = CostModel(module, symbols, CallGraph(module, symbols), Given(**given))
    return costs.of(find_entry(module, "main")), costs


def cost_of(*args, **given):
    return costs_of(*args, **given)[0]


def call(target, config=""):
    text = json.dumps(config if isinstance(config, str) else json.dumps(config))
    return (
        f'%0 = stablehlo.custom_call @"{target}"(%x) {{backend_config = {text}}} : (TYPE) -> TYPE'
    )


def test_a_window_sees_no_padding_and_no_holes():
    rng = random.Random(0)
    for _ in range(500):
        size, stride, gap, dilation, length = (rng.randint(1, 6) for _ in range(5))
        window = WindowDim(size, stride, rng.randint(-3, 6), rng.randint(-3, 6), gap, dilation)
        real = {window.low + index * gap for index in range(length)}
        places = range(window.positions(length))
        seen = sum(at * stride + tap * dilation in real for at in places for tap in range(size))
        assert window.elements_seen(length) == seen, (window, length)


def test_a_transposed_convolution_multiplies_each_input_once_by_each_weight():
    body = """%w = stablehlo.constant dense<1.0> : tensor<2x3x5xf32>
      %0 = stablehlo.convolution(%x, %w) dim_numbers = [b, 0, f]x[0, i, o]->[b, 0, f],
        window = {pad = [[1, 1]], lhs_dilate = [2]}
        {batch_group_count = 1 : i64, feature_group_count = 1 : i64}
        : (TYPE, tensor<2x3x5xf32>) -> tensor<1x14x5xf32>"""
    assert cost_of(body, "tensor<1x7x3xf32>").flops == 2 * 7 * (2 * 3 * 5)


def test_a_running_sum_is_linear():
    def flops(n):
        body = f"""%z = stablehlo.constant dense<0.0> : tensor<f32>
          %0 = "stablehlo.reduce_window"(%x, %z) <{{window_dimensions = array<i64: {n}>,
              padding = dense<[[0, {n - 1}]]> : tensor<1x2xi64>}}> ({{
            ^bb0(%a: tensor<f32>, %b: tensor<f32>):
              %s = stablehlo.add %a, %b : tensor<f32>
              stablehlo.return %s : tensor<f32>
          }}) : (TYPE, tensor<f32>) -> TYPE"""
        return cost_of(body, f"tensor<{n}xf32>").flops

    assert (flops(4), flops(100_000)) == (4 + 3 + 2 + 1, 100 * flops(1000))


def algorithm(type, passes):
    return f""", algorithm = <lhs_precision_type = {type}, rhs_precision_type = {type},
      accumulation_type = f32, lhs_component_count = 1, rhs_component_count = 1,
      num_primitive_operations = {passes}, allow_imprecise_accumulation = false>"""


@pytest.mark.parametrize(
    ("how", "on_h100", "on_v5p"),
    [
        ("", 495, 459),
        (", precision = [HIGH, DEFAULT]", 495, 459 / 3),
        (", precision = [HIGHEST, HIGHEST]", 67, 459 / 6),
        (algorithm("f32", 1), 67, 459 / 6),
        (algorithm("bf16", 3), 989 / 3, 459 / 3),
    ],
)
def test_the_rate_of_an_f32_product(how, on_h100, on_v5p):
    dot = f"%0 = stablehlo.dot_general %x, %x, contracting_dims = [1] x [0]{how}"
    cost = cost_of(f"{dot} : (TYPE, TYPE) -> TYPE", SQUARE)
    rates = [cost.flops / PRESETS[name].peak_seconds(cost) / 1e12 for name in ("h100", "tpu-v5p")]
    assert rates == pytest.approx([on_h100, on_v5p])


def test_a_pallas_kernel_costs_its_estimate():
    estimate = {"flops": 1234, "bytes_accessed": 4000, "remote_bytes_transferred": 70}
    cost = cost_of(call("tpu_custom_call", {"custom_call_config": {"cost_estimate": estimate}}))
    assert (cost.flops, cost.bytes_read + cost.bytes_written, cost.bytes_sent) == (1234, 4000, 70)
    assert cost.is_known


@pytest.mark.parametrize("target", ["tpu_custom_call", "__cudnn$fmhaSoftmax"])
@pytest.mark.parametrize(
    "config", ["{", [], {"custom_call_config": {"cost_estimate": {"flops": -1}}}]
)
def test_a_kernel_that_states_nothing_is_unknown(target, config):
    assert not cost_of(call(target, config)).is_known


@pytest.mark.parametrize(
    ("target", "mask", "products"),
    [
        ("Softmax", "NO_MASK", 2),
        ("Softmax", "CAUSAL", 1),
        ("ScaleBiasSoftmaxBackward", "PADDING", 5),
    ],
)
def test_cudnn_attention(target, mask, products):
    scores = {"dimensions": ["2", "3", "32", "32"]}
    config = {"cudnn_fmha_backend_config": {"intermediate_tensor_shape": scores, "mask_type": mask}}
    cost = cost_of(call(f"__cudnn$fmha{target}", config), "tensor<2x32x3x8xbf16>")
    assert cost.flops == products * 2 * (2 * 3 * 32 * 32) * 8


def test_a_ragged_exchange_sends_what_an_even_one_does():
    config = "{channel_id = 1, replica_groups = dense<[[0, 2], [1, 3]]> : tensor<2x2xi64>}"
    cost = cost_of(f"""%0 = stablehlo.custom_call @ragged_all_to_all(%x, %x)
      {{api_version = 4 : i32, backend_config = {config}}} : (TYPE, TYPE) -> TYPE""")
    assert [(t.kind, t.axes[0].name, t.bytes_sent) for t in cost.transfers] == [
        ("all_to_all", "x", 256)
    ]


def test_small_integers_are_read_packed():
    assert cost_of(f"%0 = stablehlo.convert %x : (TYPE) -> {T}", "tensor<8x16xi4>").bytes_read == 64


def test_a_copy_to_the_host_is_no_traffic():
    cost = cost_of("""%0 = stablehlo.custom_call @MoveToHost(%x) : (TYPE) -> TYPE
      %1 = stablehlo.custom_call @MoveToDevice(%0) : (TYPE) -> TYPE
      %stays = stablehlo.custom_call @MoveToDevice(%1) : (TYPE) -> TYPE""")
    assert (cost.bytes_copied, cost.bytes_sent, cost.launches) == (2 * 512, 0, 0)


LOOP = """%go = stablehlo.custom_call @go() : () -> tensor<i1>
      %0 = stablehlo.while(%y = %x) : TYPE cond { stablehlo.return %go : tensor<i1> } do {
        %1 = stablehlo.custom_call @f(%y) : (TYPE) -> TYPE
        %2 = stablehlo.custom_call @f(%1) : (TYPE) -> TYPE
        stablehlo.return %2 : TYPE
      }"""


def test_each_unknown_names_its_op():
    found = {
        u.op.location.position().line: (u.missing, u.bytes, *u.figures)
        for u in cost_of(LOOP).unknown
    }
    assert found == {
        3: ("flops", 1, "time"),
        4: ("trip count", 1024, "time"),
        5: ("flops", 1024, "time"),
        6: ("flops", 1024, "time"),
    }


def test_missing_figures_can_be_given():
    cost, costs = costs_of(LOOP, trip_counts={4: 7, 9: 1}, flops={"go": 0, "f": 10, 6: 100})
    assert (cost.flops, cost.is_known) == (7 * 110, True)
    assert costs.unused_given() == Given({9: 1}, {})

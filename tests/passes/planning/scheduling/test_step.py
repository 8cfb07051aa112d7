"""Which transfers a compiler hides behind compute."""

import math

import pytest

import meshir
from meshir.passes.analysis import Analyses
from meshir.passes.planning.cost import CostModel
from meshir.passes.planning.hardware import Hardware, Tuning
from meshir.passes.planning.scheduling.step import StepTimer, stretches
from meshir.passes.planning.topology import Link
from meshir.runtime.interpreter import find_entry

T = "tensor<4x4xf32>"
# A product takes 1 second, a send a half, and nothing else any time.
TOY = Hardware("toy", math.inf, math.inf, 0, Link(math.inf, 0.5), f32_products={"default": 128})


def dot(name, a, b):
    return f"%{name} = stablehlo.dot %{a}, %{b} : ({T}, {T}) -> {T}\n"


def send(name, x):
    pairs = "source_target_pairs = dense<[[0, 1], [1, 0]]> : tensor<2x2xi64>"
    return f'%{name} = "stablehlo.collective_permute"(%{x}) {{{pairs}}} : ({T}) -> {T}\n'


def ten_times(body):
    """The body makes %next of %h."""
    return f"""%zero = stablehlo.constant dense<0> : tensor<i32>
    %one = stablehlo.constant dense<1> : tensor<i32>
    %ten = stablehlo.constant dense<10> : tensor<i32>
    %n, %y = stablehlo.while(%i = %zero, %h = %x) : tensor<i32>, {T} cond {{
      %go = stablehlo.compare LT, %i, %ten : (tensor<i32>, tensor<i32>) -> tensor<i1>
      stablehlo.return %go : tensor<i1>
    }} do {{
      {body}
      %j = stablehlo.add %i, %one : tensor<i32>
      stablehlo.return %j, %next : tensor<i32>, {T}
    }}"""


@pytest.mark.parametrize(
    ("body", "in_a_row", "hideable"),
    [
        (send("v", "w") + dot("y", "x", "v"), 1.5, 0),
        (dot("a", "x", "x") + send("b", "a") + dot("y", "b", "w"), 2.5, 0),
        (dot("a", "x", "x") + send("v", "w") + dot("y", "a", "v"), 2.5, 0.5),
        (ten_times(send("v", "w") + dot("next", "h", "v")), 15, 5),
        (ten_times(dot("a", "h", "w") + send("next", "a")), 15, 0),
        (ten_times(send("a", "h") + dot("next", "a", "w")), 15, 0),
        (
            ten_times(send("a", "w") + send("b", "a") + send("c", "b") + dot("next", "h", "c")),
            25,
            10,
        ),
    ],
    ids=["first", "between", "early", "weights", "carried out", "carried in", "too long"],
)
def test_a_share_of_what_can_be_hidden_is(body, in_a_row, hideable):
    module = meshir.parse(
        f"func.func @main(%x: {T}, %w: {T}) -> {T} {{\n{body}\nreturn %y : {T}\n}}"
    )
    costs, block = Analyses(module).get(CostModel), find_entry(module, "main").body.block
    hardware = TOY._replace(tuning=Tuning(overlap=0.75))
    timer, expected = StepTimer(costs, hardware), in_a_row - 0.75 * hideable
    assert timer.of_block(block).total == expected
    assert sum(s.duration(hardware).total * n for s, n in stretches(costs, block)) == expected
    assert all(0 <= event.start <= event.end <= expected for event in timer.events(block))


@pytest.mark.parametrize(("dispatch", "seconds"), [(0.25, 2), (3, 6)])
def test_the_host_queues_kernels_while_others_run(dispatch, seconds):
    body = dot("a", "x", "x") + dot("y", "a", "a")
    module = meshir.parse(f"func.func @main(%x: {T}) -> {T} {{\n{body}return %y : {T}\n}}")
    hardware = TOY._replace(tuning=Tuning(dispatch=dispatch))
    assert meshir.report(module, hardware=hardware).time.step == seconds

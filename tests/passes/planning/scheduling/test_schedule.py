import pytest
from planned_programs import behaviour, random_module

import meshir
from meshir.passes.planning.hardware import Hardware, Link, load_hardware
from meshir.passes.planning.memory.profile import memory_profile
from meshir.passes.planning.scheduling.timeline import timeline
from meshir.runtime.interpreter import find_entry
from support import ROOT, transformed

T = "tensor<8x8xf32>"
# A kernel takes 1 s, and a permute 2 s.
TOY = Hardware("toy", 1e30, 1e30, 1.0, Link(1e30, 2.0))
PERMUTE = f"""
    "stablehlo.collective_permute"(%a) {{source_target_pairs = dense<[[0, 1], [1, 0]]> : tensor<2x2xi64>,
    channel_handle = #stablehlo.channel_handle<handle = 1, type = 0>}} : ({T}) -> {T}"""
LATE_PERMUTE = f"""
sdy.mesh @mesh = <["x"=2]>
func.func @main(%a: {T}, %b: {T}) -> {T} {{
  %tanh = stablehlo.tanh %b : {T}
  %far = {PERMUTE}
  %sum = stablehlo.add %far, %tanh : {T}
  return %sum : {T}
}}"""


def names(module):
    return [op.result.name for op in find_entry(module).body.block if op.results]


def peak(module):
    return memory_profile(find_entry(module)).peak


def test_the_peak_never_rises_and_often_falls():
    fallen = 0
    for seed in range(30):
        module = random_module(seed)
        expected, before = behaviour(module), peak(module)
        meshir.run_passes(module, "schedule")
        assert behaviour(module) == expected, seed
        assert peak(module) <= before, seed
        fallen += peak(module) < before
    assert fallen >= 3


@pytest.mark.parametrize("seed", range(30, 45))
def test_the_other_objectives_keep_the_behaviour(seed):
    module, hardware = random_module(seed), load_hardware()
    expected, before = behaviour(module), peak(module)
    seconds = timeline(find_entry(module), hardware).duration.total
    meshir.run_passes(module, "schedule{objective=overlap memory-slack=0.5}")
    assert timeline(find_entry(module), hardware).duration.total <= seconds
    assert peak(module) <= 1.5 * before
    assert behaviour(module) == expected
    meshir.run_passes(module, "schedule{objective=locality}")
    assert behaviour(module) == expected


def test_locality_finishes_one_chain_before_the_other():
    text = f"""func.func @main(%x: {T}, %y: {T}) -> ({T}, {T}) {{
      %a = stablehlo.tanh %x : {T}
      %b = stablehlo.tanh %y : {T}
      %aa = stablehlo.tanh %a : {T}
      %bb = stablehlo.tanh %b : {T}
      return %aa, %bb : {T}, {T}
    }}"""
    assert names(transformed(text, "schedule{objective=locality}")) == ["a", "aa", "b", "bb"]


def test_an_early_collective_hides_behind_arithmetic():
    def events(module):
        found = timeline(find_entry(module), TOY)
        spans = [(e.op.result.name, e.resource, e.start, e.end) for e in found.events]
        return spans, found.duration.exposed

    assert events(meshir.parse(LATE_PERMUTE)) == (
        [("tanh", "compute", 0, 1), ("far", "communication", 1, 3), ("sum", "compute", 3, 4)],
        2,
    )
    assert events(transformed(LATE_PERMUTE, "schedule{objective=overlap memory-slack=1}")) == (
        [("far", "communication", 0, 2), ("tanh", "compute", 0, 1), ("sum", "compute", 2, 3)],
        1,
    )


def test_without_slack_nothing_runs_ahead():
    module = transformed(LATE_PERMUTE, "schedule{objective=overlap memory-slack=0}")
    assert names(module) == ["tanh", "far", "sum"]


def test_a_loop_counts_by_its_trips():
    found = timeline(find_entry(meshir.parse((ROOT / "samples/loop.mlir").read_text())), TOY)
    (loop,) = [event for event in found.events if event.resource == "loop"]
    kernels = [event.times for event in found.events if event.resource == "compute"]
    assert max(kernels) > 1
    assert found.duration.compute == sum(kernels)
    assert loop.end == found.duration.total


def test_reordering_drops_a_memory_plan():
    assert "meshir." not in str(
        transformed(LATE_PERMUTE, "plan-memory,schedule{objective=overlap memory-slack=1}")
    )

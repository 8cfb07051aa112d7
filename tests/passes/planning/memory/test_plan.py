import pytest
from planned_programs import behaviour, random_module

import meshir
from meshir.passes.planning.memory import plan
from meshir.passes.planning.memory.profile import memory_profile
from meshir.runtime.arena import ArenaInterpreter
from meshir.runtime.interpreter import find_entry
from support import ROOT, jaxlib_text, transformed

T = "tensor<100xf32>"


def profile_of(text):
    return memory_profile(find_entry(meshir.parse(text)))


@pytest.mark.parametrize("seed", range(40))
def test_a_program_behaves_the_same_inside_its_arena(seed):
    module = random_module(seed)
    expected = behaviour(module)
    options = ["alignment=1", "alignment=16", "in-place=false"][seed % 3]
    meshir.run_passes(module, f"plan-memory{{{options}}}")
    reread = meshir.parse(module.to_text())
    plan.ensure_plan(find_entry(reread))
    assert behaviour(reread, ArenaInterpreter) == expected


@pytest.mark.parametrize("seed", range(10))
def test_the_figures_agree_with_each_other(seed):
    planned = plan.plan_memory(find_entry(random_module(seed)), alignment=1)
    profile = planned.profile
    assert planned.arena.size >= planned.lower_bound == profile.peak - profile.resident_bytes
    for step in range(0, len(profile.steps), 5):
        assert sum(live.size for live in profile.live_at(step)) == profile.curve[step]


def test_the_curve_and_what_is_live_at_its_peak():
    profile = profile_of(f"""
    func.func @main(%kept: {T}, %given: {T} {{jax.buffer_donor = true}}) -> tensor<2xf32> {{
      %table = stablehlo.constant dense<[1.0, 2.0]> : tensor<2xf32>
      %both = stablehlo.concatenate %kept, %given, dim = 0 : ({T}, {T}) -> tensor<200xf32>
      %head = stablehlo.slice %both [0:2] : (tensor<200xf32>) -> tensor<2xf32>
      %sum = stablehlo.add %head, %table : tensor<2xf32>
      return %sum : tensor<2xf32>
    }}""")
    assert profile.curve == [808, 808, 1608, 1216, 416, 416]
    assert (profile.peak_op.name, profile.result_bytes) == ("stablehlo.concatenate", 8)
    assert [(value.name, size, role) for value, size, role in profile.live_at_peak()] == [
        ("both", 800, "temporary"),
        ("kept", 400, "argument"),
        ("given", 400, "donated"),
        ("table", 8, "constant"),
    ]


def test_a_dynamic_size_is_marked_unknown():
    profile = profile_of("func.func @main(%x: tensor<?xf32>) {\n return\n}")
    assert [value.name for value in profile.unknown] == ["x"]


def test_the_operand_of_an_asynchronous_op_lives_until_it_is_done():
    future = "!stablehlo.future<tensor<2xf32>>"
    profile = profile_of(f"""
    func.func @main(%x: {T} {{jax.buffer_donor = true}}) -> tensor<2xf32> {{
      %started = "stablehlo.async_start"(%x) ({{
      ^bb0(%a: {T}):
        %head = stablehlo.slice %a [0:2] : ({T}) -> tensor<2xf32>
        stablehlo.return %head : tensor<2xf32>
      }}) : ({T}) -> {future}
      %done = "stablehlo.async_done"(%started) : ({future}) -> tensor<2xf32>
      return %done : tensor<2xf32>
    }}""")
    assert profile.curve == [400, 400, 408, 408, 408, 8]


def test_a_packing_that_overlaps_is_caught(monkeypatch):
    monkeypatch.setattr(plan, "pack_buffers", lambda spans, alignment: [0] * len(spans))
    with pytest.raises(meshir.Error, match="are still in use"):
        transformed((ROOT / "samples/mlp.mlir").read_text(), "plan-memory")


def test_planning_again_replaces_the_plan_and_jaxlib_reads_it():
    text = (ROOT / "samples/loop.mlir").read_text()
    once = transformed(text, "plan-memory").to_text()
    assert transformed(text, "plan-memory{alignment=1},plan-memory").to_text() == once
    assert jaxlib_text(once).count("meshir.") == once.count("meshir.")


@pytest.mark.parametrize("alignment", ["0", "48", "-64", "big"])
def test_the_alignment_must_be_a_power_of_two(alignment):
    with pytest.raises(meshir.Error, match="a power of two"):
        meshir.run_passes(random_module(0), f"plan-memory{{alignment={alignment}}}")


def test_a_scan_runs_in_the_arena():
    row, rows = "tensor<2xi32>", "tensor<3x2xi32>"
    module = meshir.parse(f"""
    func.func @main(%xs: {rows}, %start: {row}) -> ({rows}, {row}) {{
      %0:2 = "chlo.scan"(%xs, %start) <{{dimension = 0, operandSegmentSizes = array<i32: 1, 1>,
          resultSegmentSizes = array<i32: 1, 1>}}> ({{
      ^bb0(%x: {row}, %sum: {row}):
        %next = stablehlo.add %x, %sum : {row}
        stablehlo.return %next, %next : {row}, {row}
      }}) : ({rows}, {row}) -> ({rows}, {row})
      return %0#0, %0#1 : {rows}, {row}
    }}""")
    expected = behaviour(module)
    meshir.run_passes(module, "plan-memory")
    assert behaviour(module, ArenaInterpreter) == expected


def test_a_long_chain_of_calls_is_refused():
    calls = (
        f"func.func private @f{i}() {{\ncall @f{i + 1}() : () -> ()\nreturn\n}}" for i in range(500)
    )
    text = "\n".join([*calls, "func.func private @f500()"])
    with pytest.raises(meshir.Error, match="nested more than 400 deep"):
        transformed(text, "plan-memory{entry=f0}")

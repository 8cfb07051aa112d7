import re

import numpy as np
import pytest

import meshir
from meshir.runtime.arena import ArenaInterpreter
from meshir.runtime.inputs import random_inputs
from meshir.runtime.interpreter import find_entry
from support import ROOT, command, transformed

T = "tensor<4xi32>"
SHARDED = ', sdy.sharding = #sdy.sharding_per_value<[<@mesh, [{"x"}]>]>'


def planned_by_hand(second, extra=""):
    return f"""sdy.mesh @mesh = <["x"=2]>
    func.func @main(%x: {T}) -> {T} attributes {{meshir.arena = {{size = 32, alignment = 4, in_place = true}},
        meshir.argument_offsets = array<i64: -1>, meshir.result_offsets = array<i64: 0>}} {{
      %a = stablehlo.negate %x {{meshir.offsets = array<i64: 0>{extra}}} : {T}
      %b = stablehlo.add %x, %x {{meshir.offsets = array<i64: {second}>{extra}}} : {T}
      %c = stablehlo.add %a, %b {{meshir.offsets = array<i64: 0>{extra}}} : {T}
      return {{meshir.offsets = array<i64: 0>}} %c : {T}
    }}"""


def run(text):
    return ArenaInterpreter(meshir.parse(text)).run([1, 2, 3, 4])[0].tolist()


@pytest.mark.parametrize(("extra", "size"), [("", 16), (SHARDED, 8)])
def test_values_that_overlap_are_refused(extra, size):
    assert run(planned_by_hand(size, extra)) == [1, 2, 3, 4]
    for offset in (0, size - 4):
        with pytest.raises(meshir.Error, match="another value has overwritten") as caught:
            run(planned_by_hand(offset, extra))
        assert caught.value.line == 6


def test_a_program_that_changed_after_planning_is_refused():
    planned = planned_by_hand(16)
    added = planned.replace("%c =", f"%d = stablehlo.abs %a : {T}\n%c =")
    with pytest.raises(meshir.Error, match=r"abs' op has no meshir.offsets: .* stale"):
        run(added)
    with pytest.raises(meshir.Error, match="overwritten"):
        run(planned.replace("} %c :", "} %a :"))


@pytest.mark.parametrize("sample", ["loop", "manual_matmul", "nested_manual", "collective_matmul"])
def test_loops_and_devices_use_the_arena_too(sample):
    text = (ROOT / f"samples/{sample}.mlir").read_text()
    module = transformed(text, "sdy-propagation-pipeline,plan-memory")
    inputs = random_inputs(find_entry(module))
    (expected,) = meshir.evaluate(module, *inputs)
    np.testing.assert_allclose(ArenaInterpreter(module).run(*inputs)[0], expected, atol=1e-6)


def test_a_loop_that_swaps_needs_its_values_moved_aside():
    text = f"""func.func @main(%x: {T}) -> {T} {{
      %y = stablehlo.negate %x : {T}
      %yes = stablehlo.constant dense<true> : tensor<i1>
      %0:3 = stablehlo.while(%go = %yes, %a = %x, %b = %y) : tensor<i1>, {T}, {T}
      cond {{ stablehlo.return %go : tensor<i1> }} do {{
        %no = stablehlo.not %go : tensor<i1>
        stablehlo.return %no, %b, %a : tensor<i1>, {T}, {T}
      }}
      return %0#2 : {T}
    }}"""
    planned = str(transformed(text, "plan-memory"))
    assert run(planned) == [1, 2, 3, 4]
    not_moved = re.sub(r"(stablehlo.return .*) \{meshir.offsets[^}]*\}", r"\1", planned)
    with pytest.raises(meshir.Error, match="before it has moved it"):
        run(not_moved)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (planned_by_hand(20), "puts 16 bytes at offset 20 of an arena of 32"),
        (planned_by_hand(16).replace("array<i64: 16>", "16"), "must be an array<i64> with a row 0"),
        (planned_by_hand(16).replace("size = 32", "size = -1"), "meshir.arena must be like"),
        (planned_by_hand(16).replace("size = 32", f"size = {1 << 40}"), "arena of 1,024 GiB"),
        (planned_by_hand(16).replace("meshir.arena", "other.arena"), "has no memory plan"),
    ],
)
def test_a_malformed_plan_is_an_error(text, message):
    with pytest.raises(meshir.Error, match=message):
        run(text)


@pytest.mark.parametrize(
    ("text", "status", "output"),
    [
        (planned_by_hand(16), 0, "[1 2 3 4]"),
        (planned_by_hand(0).replace("meshir.", "other."), 0, "[1 2 3 4]"),
        (planned_by_hand(12), 1, "bytes 12 to 28, while bytes 0 to 16 are still in use"),
        (planned_by_hand(14), 1, "must be a multiple of 4"),
        (
            planned_by_hand(16).replace("meshir.offsets", "other.offsets", 1),
            1,
            "`plan-memory` again",
        ),
    ],
)
def test_the_command_checks_a_stored_plan_or_makes_one(tmp_path, text, status, output):
    (path := tmp_path / "p.mlir").write_text(text)
    outcome = command("run", path, "--arena", "--value", "x=[1,2,3,4]")
    assert outcome.status == status
    assert output in outcome.stdout + outcome.stderr

"""Reading XLA's plan: from text written by hand, and from what jaxlib compiles."""

import pytest

import meshir
from meshir.runtime.hlo import HloProgram
from meshir.runtime.xla import compile_with_xla
from support import ROOT


def collectives(entry, others=""):
    text = f"HloModule m\n\n{others}\nENTRY %main (x: f32[8]) -> f32[8] {{\n{entry}\n}}\n"
    return dict(HloProgram(text, 16).collectives())


@pytest.mark.parametrize(
    ("groups", "size"),
    [
        ("{{0,1},{2,3}}", 2),
        ("[4,4]<=[4,4]T(1,0)", 4),
        ("mesh['a'=2,'b'=8] {'b'}", 8),
        ("mesh['a'=2,'b'=8], device_ids=([2,8]T(1,0)) {'a','b':(2)2}", 4),
        ("{}", 16),
    ],
)
def test_every_spelling_of_groups(groups, size):
    line = (
        f"  ROOT %g = bf16[64,2]{{1,0}} all-gather(%x), replica_groups={groups}, dimensions={{0}}"
    )
    assert collectives(line) == {("all_gather", size, 256 // size): 1}


def test_loops_multiply_and_one_branch_counts():
    def sending(name, size):
        return f"%{name} (p: f32[8]) -> f32[8] {{\n  %s = (s8[{size}]{{0}}, /*index=1*/pred[2]{{0}}) all-to-all(%p, %p), replica_groups=[8,2]<=[16]\n}}\n"

    others = sending("small", 2) + sending("large", 6) + "%cond (p: f32[8]) -> pred[] {\n}\n"
    others += "%body (p: f32[8]) -> f32[8] {\n  %c = f32[8]{0} conditional(%i, %p, %p), branch_computations={%small, %large}\n}\n"
    loop = '  %w = f32[8]{0} while(%x), condition=%cond, body=%body, metadata={op_name="%no"}, backend_config={"known_trip_count":{"n":"7"}}'
    assert collectives(loop, others) == {("all_to_all", 2, 8): 7}


def test_a_sum_of_which_one_slice_is_read_is_scattered():
    entry = """  %s = f32[8,4]{1,0} all-reduce(%x), replica_groups=[2,8]<=[16], to_apply=%add
  %t = f32[4,8]{1,0} transpose(%s), dimensions={1,0}
  ROOT %p = f32[4,2]{1,0} dynamic-slice(%t, %i, %j), dynamic_slice_sizes={4,2}"""
    assert collectives(entry) == {("reduce_scatter", 4, 128): 1, ("all_reduce", 2, 32): 1}


def test_a_program_too_large_to_run_keeps_its_narrow_floats():
    pytest.importorskip("jax")
    text = (ROOT / "samples/mlp.mlir").read_text().replace("f32", "bf16")
    rows = 2**30
    _, memory, found = compile_with_xla(meshir.parse(text.replace("<16x", f"<{rows}x")))
    assert found == {("all_reduce", 4, rows // 2 * 32 * 2): 1}
    assert memory > 2 * (rows // 2 * 32 * 2)  # the input and the result

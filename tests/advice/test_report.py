"""The figures of a report, against the simulated mesh and against sums done by hand."""

from collections import Counter

import pytest

import meshir
from meshir.dialects.func import entry_function
from meshir.dialects.stablehlo.collectives import Collective
from meshir.ir.locations import UNKNOWN_LOCATION
from meshir.runtime.inputs import random_inputs
from meshir.runtime.interpreter import Interpreter
from support import ROOT, transformed

ROWS = '{sdy.sharding = #sdy.sharding<@mesh, [{"x"}, {}]>}'
COLUMNS = '{sdy.sharding = #sdy.sharding<@mesh, [{}, {"x"}]>}'
T = "tensor<8x8xf32>"
DOT = f"contracting_dims = [1] x [0] : ({T}, {T}) -> {T}"
WHOLE = "{sdy.sharding = #sdy.sharding_per_value<[<@mesh, [{}, {}]>]>}"


def summed(result, location=""):
    """A product whose partial sums must be all-reduced."""
    return (
        f"{result} = stablehlo.dot_general %a, %b, {DOT.replace(' : ', f' {WHOLE} : ')} {location}"
    )


def program(body, arguments="", mesh='["x"=4]'):
    return f"""sdy.mesh @mesh = <{mesh}>
func.func @main(%a: {T} {COLUMNS}, %b: {T} {ROWS}{arguments}) -> {T} {{
  {body}
  return %y : {T}
}}"""


def loop(limit):
    return f"""%zero = stablehlo.constant dense<0> : tensor<i32>
  %five = stablehlo.constant dense<5> : tensor<i32>
  %start = stablehlo.constant dense<0.0> : {T}
  %n, %y = stablehlo.while(%i = %zero, %s = %start) : tensor<i32>, {T}
  cond {{
    %more = stablehlo.compare LT, %i, {limit} : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %more : tensor<i1>
  }} do {{
    %one = stablehlo.constant dense<1> : tensor<i32>
    %j = stablehlo.add %i, %one : tensor<i32>
    %p = sdy.manual_computation(%a) in_shardings=[<@mesh, [{{}}, {{"x"}}]>] out_shardings=[<@mesh, [{{}}, {{}}]>] manual_axes={{"x"}} (%part: tensor<8x2xf32>) {{
      %g = "stablehlo.all_gather"(%part) <{{all_gather_dim = 1, replica_groups = dense<[[0, 1, 2, 3]]> : tensor<1x4xi64>, channel_handle = #stablehlo.channel_handle<handle = 1, type = 1>, use_global_device_ids}}> : (tensor<8x2xf32>) -> {T}
      sdy.return %g : {T}
    }} : ({T}) -> {T}
    stablehlo.return %j, %p : tensor<i32>, {T}
  }}"""


def sample(name):
    return (ROOT / "samples" / f"{name}.mlir").read_text()


def reported(text, **options):
    return meshir.report(meshir.parse(text), **options)


def simulated(text):
    module, seen = transformed(text, "partition"), Counter()

    def observe(op, device, operands, results):
        if isinstance(op, Collective) and device.partition == 0:
            seen[op.name, sum(array.nbytes for array in operands)] += 1

    Interpreter(module, observer=observe).run(*random_inputs(entry_function(module)))
    return seen


PROGRAMS = {path.stem: path.read_text() for path in sorted((ROOT / "samples").glob("*.mlir"))}
PROGRAMS["counted loop"] = program(loop("%five"))


@pytest.mark.parametrize("name", PROGRAMS)
def test_collectives_are_those_that_the_simulated_mesh_runs(name):
    counted = Counter()
    for group in reported(PROGRAMS[name]).collectives:
        counted[f"stablehlo.{group.kind}", group.bytes] += group.times
    assert counted == simulated(PROGRAMS[name])


def test_figures_of_one_product():
    found = reported(program(summed("%y")))
    (group,) = found.collectives
    assert (group.kind, str(*group.axes), group.group_size) == ("all_reduce", '"x"', 4)
    assert (group.bytes, found.traffic) == (256, 2 * 256 * 3 // 4)
    ((subject, moved, times),) = group.causes
    assert (subject.op, subject.position.line) == ("stablehlo.dot_general", 3)
    assert (subject.value, moved.value, times) == ("%y", "%y", 1)
    assert found.flops == 2 * 8 * 8 * 2
    assert found.memory.resident == 2 * 64
    assert found.time.step == pytest.approx(found.time.compute + group.seconds)


def test_what_is_live_adds_up_to_the_peak():
    memory = reported(sample("transformer")).memory
    assert sum(group.total for group in memory.live) == memory.peak == max(memory.curve)
    assert all(group.bytes == group.type.byte_size for group in memory.live)
    names = [[subject.value for subject in group.subjects] for group in memory.live]
    assert ["%w_q", "%w_k", "%w_v"] in names


def test_a_gather_names_what_it_moves():
    body = f"""%t = stablehlo.tanh %b {WHOLE.replace("[{}, {}]", '[{"x"}, {}]')} : {T}
  %y = sdy.reshard %t <@mesh, [{{}}, {{}}]> : {T}"""
    ((cause,),) = (group.causes for group in reported(program(body)).collectives)
    assert (cause.subject.value, cause.moved.value) == ("%y", "%t")


def test_loops_multiply_and_unknown_ones_are_marked():
    (known,) = reported(program(loop("%five"))).collectives
    assert (known.times, known.doubts) == (5, ())
    found = reported(program(loop("%limit"), ", %limit: tensor<i32>"))
    assert [(group.times, group.doubts) for group in found.collectives] == [(1, ("loop",))]
    assert found.unknown == ("the trip count of stablehlo.while at <input>:6:12",)


def test_the_cheaper_branch_is_listed_but_not_counted():
    body = f"""%y = "stablehlo.case"(%which) ({{
    {summed("%p")}
    stablehlo.return %p : {T}
  }}, {{
    %g = sdy.reshard %b <@mesh, [{{}}, {{}}]> : {T}
    stablehlo.return %g : {T}
  }}) {WHOLE} : (tensor<i32>) -> {T}"""
    found = reported(program(body, ", %which: tensor<i32>"))
    assert [(group.kind, group.times, group.doubts) for group in found.collectives] == [
        ("all_reduce", 1, ("branch",)),
        ("all_gather", 0, ("branch",)),
    ]


def test_layers_are_grouped_by_python_line():
    layers = [
        f"""%{name} = sdy.reshard %{source} <@mesh, [{{}}, {{}}]> : {T} loc("m.py":{line}:1)"""
        for name, source, line in zip("pqr", "bcd", (7, 7, 9))
    ]
    body = "\n".join([*layers, f"%y = stablehlo.clamp %p, %q, %r : {T}"])
    groups = reported(program(body, f", %c: {T} {ROWS}, %d: {T} {ROWS}")).collectives
    causes = [[(c.subject.value, c.subject.python.line) for c in g.causes] for g in groups]
    assert causes == [[("%p", 7), ("%q", 7)], [("%r", 9)]]


def test_causes_are_found_without_locations():
    module = meshir.parse(sample("mlp"))
    for op in module.walk():
        op.location = UNKNOWN_LOCATION
    subject = meshir.report(module).collectives[0].causes[0].subject
    assert (subject.value, subject.position) == ("%y", None)


def test_the_module_is_left_unchanged():
    module = meshir.parse(sample("transformer"))
    before = module.to_text(debug_info=True)
    meshir.report(module, mesh={"data": 8}, passes="optimize", timeline=True)
    assert module.to_text(debug_info=True) == before


def test_a_partitioned_module_has_the_same_figures():
    first = reported(sample("mlp"))
    second = reported(transformed(sample("mlp"), "partition").to_text())
    assert (first.flops, first.traffic) == (second.flops, second.traffic)
    assert first.memory.peak == second.memory.peak


def test_the_timeline_ends_with_the_step():
    found = reported(program(loop("%five")), timeline=True)
    assert max(activity.end for activity in found.timeline) == pytest.approx(found.time.step)
    sends = [(a.subject.value, a.times) for a in found.timeline if a.lane == "communication"]
    assert sends == [("%g", 5)]


def test_another_mesh_is_as_if_the_text_had_it():
    rewritten = reported(sample("mlp").replace('"data"=2, "model"=4', '"data"=16, "model"=8'))
    resized = reported(sample("mlp"), mesh={"data": 16, "model": 8})
    assert resized.mesh.device_count == 128
    assert resized == rewritten._replace(memory=resized.memory)
    assert resized.memory.curve == rewritten.memory.curve


def test_inline_and_ordered_meshes_are_resized():
    inline = program(summed("%y")).partition("\n")[2].replace("@mesh", 'mesh<["x"=4]>')
    ordered = program(summed("%y"), mesh='["x"=4], device_ids=[3, 2, 1, 0]')
    for text in (inline, ordered):
        assert reported(text, mesh={"x": 8}).collectives[0].group_size == 8


def test_an_axis_that_no_longer_divides_is_a_warning():
    with pytest.warns(UserWarning, match="dimension 0 of %x has size 16.*into 64 equal parts"):
        reported(sample("mlp"), mesh={"data": 64})


SUB_AXIS = program(summed("%y")).replace('{"x"}', '{"x":(2)2}')


@pytest.mark.parametrize(
    ("text", "sizes", "message"),
    [
        (sample("mlp"), {"modle": 2}, 'no mesh has an axis "modle"; did you mean "model"?'),
        (sample("mlp"), {"z": 2}, 'the axes are "data", "model"'),
        (sample("mlp"), {"data": 0}, "must be a whole number, 1 or more, not 0"),
        (sample("mlp"), {"data": 10**9}, "4,000,000,000 devices; the limit is"),
        (sample("manual_matmul"), {"model": 2}, 'fixes the size of axis "model"'),
        (sample("manual_matmul").replace("=4]", '=4, "z"=1]'), {"z": 2}, "devices by number"),
        (SUB_AXIS, {"x": 3}, "the module is valid, but not on a mesh with x=3"),
        ("func.func @main() { return }", {"x": 2}, "the module has no mesh with axes"),
    ],
    ids=lambda value: "" if "\n" in str(value) else None,
)
def test_sizes_that_cannot_be_tried(text, sizes, message):
    with pytest.raises(meshir.Error) as caught:
        reported(text, mesh=sizes)
    assert message in str(caught.value)


def test_a_private_function_can_be_the_entry():
    found = reported(sample("loop"), entry="layer")
    assert (found.entry, found.flops) == ("layer", 2 * 8 * 4 * 4 + 8 * 4)

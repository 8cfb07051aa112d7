"""The figures of a report, against the simulated mesh and against sums done by hand."""

from collections import Counter

import pytest

import meshir
from meshir.dialects.func import entry_function
from meshir.dialects.stablehlo.collectives import Collective
from meshir.ir.locations import UNKNOWN_LOCATION
from meshir.passes.planning.hardware import Hardware, Link
from meshir.runtime.inputs import random_inputs
from meshir.runtime.interpreter import Interpreter
from support import ROOT, transformed

ROWS = '{sdy.sharding = #sdy.sharding<@mesh, [{"x"}, {}]>}'
COLUMNS = '{sdy.sharding = #sdy.sharding<@mesh, [{}, {"x"}]>}'
UNSPLIT = "{sdy.sharding = #sdy.sharding<@mesh, [{}, {}]>}"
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
    for group in reported(PROGRAMS[name], partitioner="meshir").collectives:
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
    assert sum(found.pace.seconds.values()) == pytest.approx(found.time.step)


@pytest.mark.parametrize("partitioner", ["xla", "meshir"])
def test_types_are_those_of_a_device_and_ops_are_the_users(partitioner):
    found = reported(sample("transformer"), partitioner=partitioner)
    for group in found.collectives:
        assert sum(type.byte_size for type in group.types) == group.bytes
    assert "composite" not in str(found) + str([group.made_by for group in found.memory.live])
    x = found.parameters[0]
    assert (x.subject.value, x.type.shape, x.shard.shape) == ("%x", (8, 128, 256), (4, 128, 256))
    assert (x.bytes, x.is_donated) == (4 * 128 * 256 * 4, False)


def machine(**figures):
    ideal = {"flops": 1e30, "memory_bandwidth": 1e30, "launch": 0, "link": Link(1e30, 0)}
    return Hardware("test", **ideal | figures)


@pytest.mark.parametrize(
    ("bound", "figures"),
    [
        ("arithmetic", {"flops": 256}),
        ("memory bandwidth", {"memory_bandwidth": 2 * 64 + 256}),
        ("launches", {"launch": 1}),
        ("communication", {"link": Link(384, 0)}),
    ],
)
def test_the_only_slow_part_bounds_the_step(bound, figures):
    found = reported(program(summed("%y")), hardware=machine(**figures))
    assert f"Bound by {bound}: 100% of a step of about 1 s." in str(found)
    assert found.pace.peak_share == pytest.approx(1 if bound == "arithmetic" else 0)


def test_the_verdict_on_memory():
    text = "func.func @main(%x: tensor<1024xi8>) { return }"
    for capacity, fits, line in [
        (1024, True, "Fits: a device needs 1 KiB of its 1 KiB."),
        (1000, False, "Does not fit: a device needs 1 KiB, 24 B more than its 1000 B."),
        (None, None, "Capacity not known: a device needs 1 KiB."),
    ]:
        found = reported(text, hardware=machine(memory=capacity))
        assert (found.fits, str(found).splitlines()[1]) == (fits, line)
    found = reported(text.replace("1024", "?"))
    assert found.fits is None and "May fit: a device needs at least 0 B" in str(found)


def test_a_report_prints_briefly_and_keeps_names_as_text():
    found = reported(sample("transformer").replace('"model"', '"<b>"'))
    assert repr(found) == str(found) and len(str(found).splitlines()) < 50
    assert "<b>=4" in str(found)
    assert "&lt;b&gt;=4" in found._repr_html_() and "<b>=4" not in found._repr_html_()


def test_jax_functions_in_each_form():
    jax = pytest.importorskip("jax")
    jitted, x = jax.jit(lambda weights: weights @ weights), jax.ShapeDtypeStruct((4, 4), "float32")
    staged = jitted.trace(x), jitted.lower(x), jax.export.export(jitted)(x)
    for found in (meshir.report(jitted, x), *map(meshir.report, staged)):
        assert (found.flops, found.parameters[0].subject.alias) == (2 * 4**3, "weights")
    with pytest.raises(meshir.Error, match=r"meshir\.parse"):
        meshir.report(sample("mlp"))


def test_it_says_when_partition_would_send_much_less():
    """Three partial sums are added up, which needs only one all-reduce."""
    products = [summed(f"%{x}").replace("%a", f"%a{x}").replace(WHOLE, "") for x in "pqr"]
    body = [*products, f"%s = stablehlo.add %p, %q : {T}", f"%y = stablehlo.add %s, %r : {T}"]
    text = program("\n".join(body), "".join(f", %a{x}: {T} {COLUMNS}" for x in "pqr"))
    text = text.replace(f"-> {T} {{\n", f"-> ({T} {UNSPLIT}) {{\n")
    ours, xla = reported(text, partitioner="meshir"), reported(text)
    assert (ours.traffic, xla.traffic) == (384, 3 * 384)
    assert xla.partition_traffic == pytest.approx(ours.traffic, abs=1)
    assert "--partition would send less" in str(xla)
    assert ours.partition_traffic is reported(sample("mlp")).partition_traffic is None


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


def test_a_constraint_is_blamed_and_not_the_op_that_takes_its_sharding():
    body = f"""%t = stablehlo.tanh %b : {T}
  %y = sdy.sharding_constraint %t <@mesh, [{{}}, {{}}]> : {T} loc("m.py":4:1)"""
    ((cause,),) = (group.causes for group in reported(program(body)).collectives)
    assert (cause.subject.value, cause.subject.python.line) == ("%y", 4)


def test_loops_multiply_and_unknown_ones_are_marked():
    (known,) = reported(program(loop("%five"))).collectives
    assert (known.times, known.doubts) == (5, ())
    found = reported(program(loop("%limit"), ", %limit: tensor<i32>"))
    assert [(group.times, group.doubts) for group in found.collectives] == [(1, ("loop",))]
    assert found.unknown == ("the trip count of stablehlo.while at <input>:6:12",)
    (gap,) = found.gaps
    assert (gap.subject.position.line, gap.figures) == (6, {"time", "traffic"})


@pytest.mark.parametrize("count", [7, {6: 7}, {None: 2, 6: 7}])
def test_a_trip_count_can_be_given(count):
    found = reported(program(loop("%limit"), ", %limit: tensor<i32>"), trip_count=count)
    assert (found.traffic, found.unknown) == (7 * 3 * 64, ())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"trip_count": -1}, "must be a whole number, not -1"),
        ({"trip_count": {3: 2}}, "given for line 3, but no loop there lacks one"),
        ({"flops": {"kernel": 2}}, "given for @kernel, but no such op lacks them"),
        ({"partitioner": "gspmd"}, "must be 'xla' or 'meshir', not 'gspmd'"),
        ({"attention": True}, "must be 'written' or 'fused', not True"),
    ],
)
def test_options_that_mean_nothing(options, message):
    with pytest.raises(meshir.Error, match=message):
        reported(sample("mlp"), **options)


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
    assert [a.trips for a in found.timeline if a.lane == "loop"] == [5]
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

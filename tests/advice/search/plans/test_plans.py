"""Plans for programs that are written here, judged by the predictor."""

import itertools
import re

import pytest

import meshir
from meshir.advice.search.edits import After, Argument, Edit, Result
from meshir.advice.search.plans.planner import Planner
from meshir.advice.search.trials import Workbench
from meshir.dialects.func import entry_function
from meshir.ir.attributes import SymbolRef
from meshir.ir.sharding import AxisRef, TensorSharding
from meshir.passes.planning.hardware import Hardware, Link
from support import ROOT, command

MACHINE = Hardware("test", 1e12, 1e15, 0, Link(1e10, 0))


def product(result, x, y, m, k, n):
    types = f"(tensor<{m}x{k}xf32>, tensor<{k}x{n}xf32>) -> tensor<{m}x{n}xf32>"
    return f"%{result} = stablehlo.dot_general %{x}, %{y}, contracting_dims = [1] x [0] : {types}"


def mlp(batch, width, hidden, mesh='"a"=4', x="", up="", middle="stablehlo.tanh %h"):
    return f"""
    sdy.mesh @mesh = <[{mesh}]>
    func.func @main(%x: tensor<{batch}x{width}xf32> {x}, %up: tensor<{width}x{hidden}xf32> {up},
                    %down: tensor<{hidden}x{width}xf32>) -> tensor<{batch}x{width}xf32> {{
      {product("h", "x", "up", batch, width, hidden)}
      %t = {middle} : tensor<{batch}x{hidden}xf32>
      {product("y", "t", "down", batch, hidden, width)}
      return %y : tensor<{batch}x{width}xf32>
    }}"""


def plan_of(text, **options):
    return meshir.shard(meshir.parse(text), **{"hardware": MACHINE, **options})


def arguments(plan):
    shardings = entry_function(plan.module).input_shardings()
    return [re.search(r"\[(.*)\]", sharding.spell_body())[1] for sharding in shardings]


def every_sharding(axes):
    for places in itertools.product((0, 1, None), repeat=len(axes)):
        dims = [[AxisRef(a) for a, at in zip(axes, places) if at == dim] for dim in (0, 1)]
        yield TensorSharding.closed(SymbolRef("mesh"), dims)


def exhaustive(text, axes, slots):
    module = meshir.parse(text)
    bench, slots = Workbench(module, "main", MACHINE), slots(entry_function(module))
    choices = itertools.product(list(every_sharding(axes)), repeat=len(slots))
    return [bench.trial(Edit(dict(zip(slots, choice)))).figures for choice in choices]


def assert_as_good(text, tried):
    """Under limits from loose to tight. The search keeps an eighth of the memory in hand."""
    for peak in sorted({figures.peak for figures in tried})[::3]:
        plan = plan_of(text, max_memory=round(peak / 0.87))
        found = Workbench(plan.module, "main", MACHINE).trial(Edit()).figures
        assert found.seconds <= 1.01 * min(f.seconds for f in tried if f.peak <= peak)
        assert found.peak <= peak / 0.87


@pytest.mark.parametrize(
    "sizes", [(4096, 64, 256), (16, 512, 2048), (512, 512, 512), (6, 1024, 64)]
)
def test_two_layers_are_planned_as_well_as_by_trying_everything(sizes):
    def slots(main):
        return [*map(Argument, range(3)), After(main.body.block.first), Result(0)]

    batch, *rest = sizes
    text = mlp(batch, *rest, mesh='"a"=2')
    assert_as_good(text, exhaustive(text, "a", slots))


def test_a_product_on_two_axes_is_planned_as_well_as_by_trying_everything():
    text = f"""
    sdy.mesh @mesh = <["a"=2, "b"=4]>
    func.func @main(%x: tensor<256x1024xf32>, %w: tensor<1024x128xf32>) -> tensor<256x128xf32> {{
      {product("y", "x", "w", 256, 1024, 128)}
      return %y : tensor<256x128xf32>
    }}"""
    assert_as_good(text, exhaustive(text, "ab", lambda _: [Argument(0), Argument(1), Result(0)]))


def test_the_shapes_decide_between_data_and_tensor_parallelism():
    wide, long = plan_of(mlp(2, 512, 2048)), plan_of(mlp(4096, 64, 64))
    assert arguments(wide)[1:] == ['{}, {"a"}', '{"a"}, {}']
    assert arguments(long) == ['{"a"}, {}', "{}, {}", "{}, {}"]
    assert "a=4: tensor parallelism" in str(wide)
    assert "a=4: data parallelism" in str(long)


def test_annotations_stay_unless_they_are_to_be_revised():
    constraint = 'sdy.sharding_constraint %h <@mesh, [{}, {"a"}]>'
    text = mlp(
        4096, 64, 64, x='{sdy.sharding = #sdy.sharding<@mesh, [{}, {"a"}]>}', middle=constraint
    )
    kept, revised = plan_of(text), plan_of(text, revise=True)
    assert arguments(kept)[0] == '{}, {"a"}'
    assert '<@mesh, [{}, {"a"}]> : tensor<4096x64xf32>' in str(kept.module)
    assert arguments(revised)[0] == '{"a"}, {}'
    assert "sharding_constraint" not in str(revised.module)
    assert revised.report.time.step < kept.report.time.step


def test_an_open_dimension_may_gain_axes_that_are_not_ruled_out():
    x = '{sdy.sharding = #sdy.sharding<@mesh, [{"a", ?}, {}], replicated={"c"}>}'
    plan = plan_of(mlp(4096, 64, 64, '"a"=2, "b"=2, "c"=2', x=x))
    assert arguments(plan)[0] == '{"a", "b", ?}, {}'


@pytest.mark.parametrize("revise", [False, True])
@pytest.mark.parametrize("name", ["manual_matmul", "nested_manual"])
def test_manual_computations_stay(name, revise):
    def manual(module):
        ops = [op for op in module.walk() if op.name == "sdy.manual_computation"]
        return [[(inner.name, inner.attributes) for inner in op.walk()] for op in ops]

    module = meshir.parse((ROOT / f"samples/{name}.mlir").read_text())
    assert manual(meshir.shard(module, revise=revise).module) == manual(module) != []


def test_a_plan_is_never_slower_than_the_program_as_it_is_annotated():
    module = meshir.parse((ROOT / "samples/sub_axes.mlir").read_text())
    assert meshir.shard(module).report.time.step <= meshir.report(module).time.step * 1.01


def test_meshes_are_ranked():
    plan = plan_of(mlp(64, 8192, 32768), hardware="h100", devices=16, max_memory=200 << 20)
    assert plan.report.mesh.device_count == 16
    assert len({found.mesh for found in plan.ranking}) >= 3
    assert "across nodes" in str(plan)
    assert "The best meshes" in str(plan)


def test_the_axes_of_an_annotated_program_get_sizes():
    x = '{sdy.sharding = #sdy.sharding<@mesh, [{"a"}, {}]>}'
    plan = plan_of(mlp(2, 512, 2048, '"a"=2, "b"=2', x=x), devices=16)
    assert dict(plan.report.mesh.sizes) == {"a": 2, "b": 8}


def test_a_product_does_not_repeat_a_constraint_s_gather_by_itself():
    """XLA aborts on that."""
    stored = '{sdy.sharding = #sdy.sharding<@mesh, [{}, {"b", "a"}]>}'
    text = f"""
    sdy.mesh @mesh = <["a"=2, "b"=2]>
    func.func @main(%x: tensor<4096x64xf32> {{sdy.sharding = #sdy.sharding<@mesh, [{{"a"}}, {{}}]>}},
                    %w: tensor<64x64xf32> {stored}) -> (tensor<64x64xf32>, tensor<4096x64xf32>) {{
      %c = sdy.sharding_constraint %w <@mesh, [{{}}, {{"b"}}]> : tensor<64x64xf32>
      {product("y", "x", "w", 4096, 64, 64)}
      %z = sdy.sharding_constraint %y <@mesh, [{{"a"}}, {{"b"}}]> : tensor<4096x64xf32>
      return %c, %z : tensor<64x64xf32>, tensor<4096x64xf32>
    }}"""
    [dot] = [op for op in plan_of(text).module.walk() if op.name == "stablehlo.dot_general"]
    assert dot.operands[1].op.name == "sdy.sharding_constraint"


def test_an_interrupt_keeps_the_best_plan_so_far(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(Planner, "correct", interrupt)
    plan = plan_of(mlp(4096, 64, 64))
    assert arguments(plan)[0] == '{"a"}, {}'
    assert "Interrupted" in str(plan)


@pytest.fixture
def path(tmp_path):
    (tmp_path / "mlp.mlir").write_text(mlp(1024, 1024, 4096, '"a"=2, "b"=2'))
    return str(tmp_path / "mlp.mlir")


def test_the_command_prints_a_program_and_explains_it(path):
    status, program, summary = command("shard", path)
    assert status == 0
    assert None not in entry_function(meshir.parse(program)).input_shardings()
    assert re.search(r"Fits: .*\nBound by .*\na=2: .*\nb=2: .*\nConstraints: ", summary)
    assert command("shard", path) == (status, program, summary)


def test_what_does_not_fit_is_an_error_that_says_what_fills_the_memory(path, tmp_path):
    status, _, message = command("shard", path, "--max-memory", "1MiB", "-o", str(tmp_path / "out"))
    assert status == 1
    assert re.search(r"no plan fits in 1 MiB: the smallest .* needs 1\d.* MiB", message)
    assert re.search(r"4 MiB for argument %up", message)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        (["--devices", "0"], 2, "1 or more"),
        (["--devices", "4", "--mesh", "a=4"], 2, "use one of them"),
        (["--devices", "99999999999"], 1, "the limit is"),
        (["--effort", "-1"], 2, "1 or more"),
    ],
)
def test_wrong_calls(path, flags, status, message):
    found, program, said = command("shard", path, *flags)
    assert (found, program) == (status, "")
    assert message in said


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (mlp(8, 8, 8).replace('sdy.mesh @mesh = <["a"=4]>', ""), {}, "has no mesh"),
        (mlp("?", 8, 8), {}, "needs static shapes"),
        (mlp(8, 8, 8), {"mesh": {"a": 0}}, "mesh must give each axis a size"),
        (
            mlp(8, 8, 8, x='{sdy.sharding = #sdy.sharding<@mesh, [{"a"}, {}]>}'),
            {"mesh": {"b": 2}},
            "is annotated for the mesh",
        ),
    ],
)
def test_what_cannot_be_planned(text, options, message):
    with pytest.raises(meshir.Error, match=message):
        plan_of(text, **options)

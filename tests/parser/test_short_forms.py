"""Short forms mean what their standard form means."""

import random

import arithmetic_programs
import movement_programs
import numpy as np
import pytest
import random_programs
import sharded_programs
from short_programs import without_types

import meshir
from meshir.ir import PURE, Dialect, Operation, Value, operand
from support import command, errors, jaxlib_text


def assert_types_follow(text):
    module = meshir.parse(text)
    short = without_types(module)
    assert len(short) < len(str(module))
    assert str(meshir.parse(short)) == str(module)


@pytest.mark.parametrize("seed", range(30))
@pytest.mark.parametrize("programs", [random_programs, sharded_programs], ids=["plain", "sharded"])
def test_dropping_inferable_types_gives_the_same_ir(programs, seed):
    assert_types_follow(programs.random_program(seed))


@pytest.mark.parametrize("name", arithmetic_programs.GENERATORS)
def test_types_of_arithmetic_follow(name):
    rng = random.Random(name)
    cases = [arithmetic_programs.generate(name, rng) for _ in range(5)]
    assert_types_follow(arithmetic_programs.module_of(*cases))


# Where a size is an operand, the written type can say more than follows from the operand's type.
SIZED = {"dynamic_gather", "set_dimension_size"}


@pytest.mark.parametrize("name", sorted(set(movement_programs.GENERATORS) - SIZED))
def test_types_of_data_movement_follow(name):
    assert_types_follow(str(movement_programs.generate(name, random.Random(name))))


MESH = '<["x"=2, "y"=4]>'
MESHES = [MESH, MESH[:-1] + ", device_ids=[3, 0, 6, 1, 7, 2, 5, 4]>"]
BLOCKS = np.arange(8 * 4 * 4, dtype=np.float32).reshape(2, 4, 4, 4)  # x, y, and a device's block


def per_device(body, shape=(4, 4), mesh=MESH):
    """Device (x, y) gets block `4 * x + y` of the rows as %a, and gives %b as the same block."""
    return f"""func.func @main(%in: tensor<32x4xf32>) -> tensor<{8 * shape[0]}x{shape[1]}xf32> {{
      %out = sdy.manual_computation(%in) in_shardings=[<@mesh, [{{"x", "y"}}, {{}}]>]
          out_shardings=[<@mesh, [{{"x", "y"}}, {{}}]>] manual_axes={{"x", "y"}} (%a) {{
        {body}
        return %b
      }}
      return %out
    }}
    sdy.mesh @mesh = {mesh}"""


def index_over(axes):
    return f"""%i = stablehlo.partition_id over {axes}
        %f = stablehlo.convert %i -> tensor<f32>
        %b = stablehlo.broadcast_in_dim %f, dims = [] -> tensor<4x4xf32>"""


def everywhere(part, shape=(4, 4)):
    return np.broadcast_to(part, (2, 4, *shape))


X, Y = np.indices((2, 4, 1, 1))[:2]
SUMS = BLOCKS.sum(1, keepdims=True)
BY_AXES = {
    'all_reduce %a applies stablehlo.add over {"y"}': everywhere(SUMS),
    'all_reduce %a applies stablehlo.maximum over {"y", "x"}': everywhere(BLOCKS[1, 3]),
    'all_reduce %a applies stablehlo.add over {"y":(2)2}': (
        BLOCKS.reshape(2, 2, 2, 4, 4).sum(2).repeat(2, 1)
    ),
    'all_gather %a, dim = 1 over {"x"}': everywhere(np.concatenate(BLOCKS, -1), (4, 8)),
    'reduce_scatter %a, dim = 0 applies stablehlo.add over {"y"}': SUMS.reshape(2, 4, 1, 4),
    'all_to_all %a, split_dim = 0, concat_dim = 0 over {"y"}': BLOCKS.swapaxes(1, 2),
    'collective_permute %a, shift = 1 over {"y"}': np.roll(BLOCKS, 1, 1),
    'collective_permute %a, shift = -5 over {"y"}': np.roll(BLOCKS, -1, 1),
    'collective_permute %a, pairs = [[0, 1]] over {"x"}': BLOCKS[:1] * X,
    'collective_broadcast %a, root = 2 over {"y"}': everywhere(BLOCKS[:, 2:3]),
    'collective_reduce %a, root = 1 applies stablehlo.add over {"y"}': SUMS * (Y == 1),
}
CASES = {f"%b = stablehlo.{op}": expected for op, expected in BY_AXES.items()} | {
    index_over('{"x"}'): everywhere(X),
    index_over('{"y", "x"}'): everywhere(2 * Y + X),
    index_over('{"y":(1)2}'): everywhere(Y // 2),
    """%b, %c = stablehlo.while(%sum = %a, %passed = %a) for %i in range(3) {
          %next = stablehlo.collective_permute %passed, shift = 1 over {"y"}
          %more = stablehlo.add %sum, %next
          return %more, %next
        }""": everywhere(SUMS),
}
NOT_ON_CPU = ("collective_broadcast", "collective_reduce")


def on_xla(module, *arrays):
    pytest.importorskip("jax")
    from meshir.runtime.xla import evaluate_with_xla

    return evaluate_with_xla(module, *arrays)


@pytest.mark.parametrize("mesh", MESHES)
@pytest.mark.parametrize("body", CASES)
def test_collectives_by_axis_name(body, mesh):
    expected = CASES[body]
    module = meshir.parse(per_device(body, expected.shape[2:], mesh))
    assert not meshir.check(module)
    for run in [meshir.evaluate] + [on_xla] * (not any(name in body for name in NOT_ON_CPU)):
        (found,) = run(module, BLOCKS.reshape(32, 4))
        np.testing.assert_array_equal(found.reshape(expected.shape), expected)


@pytest.mark.parametrize("mesh", MESHES)
def test_the_index_along_an_axis_where_others_are_free(mesh):
    module = meshir.parse(f"""sdy.mesh @mesh = {mesh}
    func.func @main() -> tensor<4xi32> {{
      %all = sdy.manual_computation() in_shardings=[] out_shardings=[<@mesh, [{{"y"}}]>]
          manual_axes={{"y"}} () {{
        %i = stablehlo.partition_id over {{"y"}}
        %one = stablehlo.reshape %i -> tensor<1xi32>
        return %one
      }}
      return %all
    }}""")
    for run in (meshir.evaluate, on_xla):
        assert run(module)[0].tolist() == [0, 1, 2, 3]
    assert not meshir.check(module)


MATMUL = """sdy.mesh @mesh = <["data"=2, "model"=4]>
func.func @main(%x: tensor<16x32xf32>, %w: tensor<32x8xf32>) -> tensor<16x8xf32> {
  %y = sdy.manual_computation(%x, %w)
      in_shardings=[<@mesh, [{"data"}, {"model"}]>, <@mesh, [{"model"}, {}]>]
      out_shardings=[<@mesh, [{"data"}, {}]>] manual_axes={"data", "model"} (%a, %b) {
    %part = stablehlo.dot_general %a, %b, contracting_dims = [1] x [0]
    %sum = stablehlo.all_reduce %part applies stablehlo.add over {"model"}
    return %sum
  }
  %z = stablehlo.tanh %y
  return %z
}"""


@pytest.mark.parametrize("size", [4, 2])
def test_opt_writes_what_xla_runs_whatever_the_size_of_an_axis(tmp_path, size):
    (path := tmp_path / "matmul.mlir").write_text(MATMUL.replace('"model"=4', f'"model"={size}'))
    written = command("opt", path).stdout
    assert jaxlib_text(written).strip()
    rng = np.random.default_rng(0)
    x, w = (rng.normal(0, 0.3, shape).astype(np.float32) for shape in ((16, 32), (32, 8)))
    np.testing.assert_allclose(on_xla(meshir.parse(written), x, w)[0], np.tanh(x @ w), atol=1e-5)


def test_strict_refuses_short_forms_but_not_what_they_stand_for(tmp_path):
    (path := tmp_path / "a.mlir").write_text(
        MATMUL.replace('[{"data"}, {}]>', '[{"data"}, {}], replicated={"model"}>').replace(
            '[{"model"}, {}]>', '[{"model"}, {}], replicated={"data"}>'
        )
    )
    refused = command("opt", path, "--strict")
    assert (refused.status, refused.stderr.count("is in a short form")) == (1, 6)
    path.write_text(command("opt", path).stdout)
    assert command("opt", path, "--strict").status == 0


def test_a_loop_of_trips_is_a_counted_loop_whose_counter_goes_up():
    module = meshir.parse("""func.func @main(%x: tensor<i32>) -> tensor<i32> {
      %y = stablehlo.while(%digits = %x) for %i in range(4) {
        %ten = stablehlo.constant dense<10> : tensor<i32>
        %shifted = stablehlo.multiply %digits, %ten
        %next = stablehlo.add %shifted, %i
        return %next : tensor<i32>
      }
      stablehlo.while() for %i in range(2) { return }
      return %y
    }""")
    assert meshir.evaluate(module, np.int32(9))[0] == 90123
    assert [op.runs()[1].times for op in module.walk() if op.name == "stablehlo.while"] == [4, 2]
    assert str(meshir.parse(str(module))) == str(module)


def test_a_call_finds_its_own_modules_function_wherever_it_is_defined():
    def module(name, type):
        return f"""module @{name} {{
          func.func @main() -> {type} {{
            %y = call @f()
            return %y
          }}
          func.func private @f() -> {type}
        }}"""

    text = str(meshir.parse(module("a", "tensor<f32>") + module("b", "tensor<2xi8>")))
    assert "@f() : () -> tensor<f32>" in text and "@f() : () -> tensor<2xi8>" in text


def test_axes_are_known_in_a_generic_or_nested_manual_computation():
    text = f"""@mesh = {MESH}
    module {{ func.func @main(%x: tensor<8xf32>) -> tensor<8xf32> {{
      %y = "sdy.manual_computation"(%x) <{{manual_axes = #sdy<manual_axes{{"x"}}>,
          in_shardings = #sdy.sharding_per_value<[<@mesh, [{{"x"}}]>]>,
          out_shardings = #sdy.sharding_per_value<[<@mesh, [{{"x"}}]>]>}}> ({{
      ^bb0(%a: tensor<4xf32>):
        %b = sdy.manual_computation(%a) in_shardings=[<@mesh, [{{"y"}}]>]
            out_shardings=[<@mesh, [{{"y"}}]>] manual_axes={{"y"}} (%c) {{
          %d = stablehlo.collective_permute %c, shift = 1 over {{"x", "y"}} {{acme.tag}} : tensor<1xf32>
          return %d
        }}
        return %b
      }})
      return %y
    }} }}"""
    module, x = meshir.parse(text), np.arange(8, dtype=np.float32)
    assert meshir.evaluate(module, x)[0].tolist() == np.roll(x, 1).tolist()
    assert "{acme.tag}" in str(module)


def test_the_ops_of_a_plugin_get_short_forms():
    class Double(Operation, dialect=Dialect("doubling")):
        __slots__ = ()
        x: Value = operand()
        syntax = "$x `:` functional-type(operands, results) attr-dict"
        effects = PURE

        def verify(self):
            assert self.result.rank == 1

        def infer(self):
            return self.x.type.with_shape([2 * self.x.shape[0]])

    module = meshir.parse("func.func @f(%x: tensor<3xf32>) {\n%y = doubling.double %x\nreturn\n}")
    assert "doubling.double %x : (tensor<3xf32>) -> tensor<6xf32>" in str(module)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("reshape %a", "its result type does not follow"),
        ("convert %a", "its result type does not follow"),
        ("transpose %a, dims = [0, 5]", "dims [0, 5]"),
        ("dot_general %a, %a, contracting_dims = [2] x [0]", "names dimension 2"),
        ("add %a, %nothing", "%nothing is not defined"),
        ("add %a, %a tensor<4x4xf32>", "expected ':' or attributes"),
        ("add %a, %a, %a", "but found ','"),
        ('all_reduce %a applies stablehlo.add over {"yy"}', 'did you mean "y"?'),
        ('all_reduce %a applies stablehlo.add over {"y", "y":(1)2}', "has it twice"),
        ('all_reduce %a applies stablehlo.add over {"y":(1)3}', "no part of an axis of size 4"),
        ('all_reduce %a over {"y"}', "expected ',' or 'applies'"),
        ('all_gather %a, dim = 2 over {"y"}', "below the rank 2"),
        ('all_gather %a, dim = 0 over {"y"} : tensor<4x4xf32>', "gives tensor<16x4xf32>, but"),
        ('reduce_scatter %a, dim = 0 applies stablehlo.add over {"x", "y"}', "into 8 equal parts"),
        ('all_to_all %a, split_dim = 7, concat_dim = 0 over {"y"}', "split_dimension is 7"),
        ('collective_permute %a, pairs = [[0, 4]] over {"y"}', "positions from 0 to 3"),
        ('collective_broadcast %a, root = 2 over {"x"}', "root must be from 0 to 1"),
        ("while(%s = %a) for %i in range(-1) { return %s }", "trips, not -1"),
        ("while(%s = %a) for %i in range(2) { return %s, %s }", "carries 1 value, but"),
        ("while(%s = %a) for %i in range(2) { return %i }", "but the loop carries"),
        ("while(%s = %a) for %i in range(2) { }", "empty block"),
        ("while(%s = %aa) for %i in range(2) { return %s }", "%aa is not defined"),
    ],
)
def test_one_mistake_gives_one_error(body, message):
    ((line, found),) = errors(per_device(f"%b = stablehlo.{body}"))
    assert line == 4 and message in found


@pytest.mark.parametrize(
    ("old", "new", "line", "message"),
    [
        ('"model"=4', '"model"=3', 3, "must split a dimension evenly"),
        ("(%a, %b)", "(%a, %b, %c)", 3, "has 2 operands, but its body 3 arguments"),
        ("in_shardings=[<@mesh", "in_shardings=[<@mseh", 3, "did you mean @mesh?"),
        ('[{"data"}, {}]>', '[{"data"}]>', 3, "describes 1 dimension"),
        ('{"data", "model"} (', '{"data", "modle"} (', 3, 'did you mean "model"?'),
        ("stablehlo.tanh %y", 'stablehlo.partition_id over {"data"}', 10, "only inside"),
        ("stablehlo.tanh %y", "call @mian(%y)", 10, "did you mean @main?"),
        ("= <[", "= <[[", 1, "expected"),
    ],
)
def test_one_mistake_around_a_manual_body_gives_one_error(old, new, line, message):
    (found,) = errors(MATMUL.replace(old, new))
    assert found[0] == line and message in found[1]

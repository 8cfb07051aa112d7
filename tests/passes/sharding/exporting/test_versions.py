"""What Shardy 0.12 exports otherwise than 0.10, whichever jaxlib is installed."""

import pytest

import meshir
from meshir.dialects import sdy

FULL = "sdy-insert-explicit-reshards{enable-full-version=true}"
MESHES = """
sdy.mesh @m = <["x"=2, "y"=2]>
sdy.mesh @k = <["t"=4]>
sdy.mesh @one = <[], device_ids=[1]>
"""


def exported(arguments, body, passes, version="0.12", result=""):
    text = f"{MESHES}func.func @main({arguments}) -> (tensor<8xf32> {result}) {{ {body} }}"
    module = meshir.parse(text)
    meshir.run_passes(module, passes, shardy_version=version)
    return module


def on_argument(sharding):
    return f"{{sdy.sharding = #sdy.sharding{sharding}}}"


def on_op(sharding):
    return f"{{sdy.sharding = #sdy.sharding_per_value<[{sharding}]>}}"


def all_of(cls, module):
    return [op for op in module.walk() if isinstance(op, cls)]


def reshards(module):
    return [op.sharding.spell_body() for op in all_of(sdy.Reshard, module)]


SPLIT = "%a: tensor<8xf32> " + on_argument('<@m, [{"x"}]>')


@pytest.mark.parametrize(("version", "count"), [("0.10", 1), ("0.12", 0)])
def test_barriers_and_named_meshes_outlast_only_the_older_export(version, count):
    body = """%0 = sdy.propagation_barrier %a allowed_direction=NONE : tensor<8xf32>
              return %0 : tensor<8xf32>"""
    module = exported(SPLIT, body, "sdy-export-pipeline", version)
    assert len(all_of(sdy.PropagationBarrier, module)) == count
    assert ('<@m, [{"x"}]>' in str(module)) == bool(count)


def test_a_collective_keeps_the_sharding_that_a_barrier_gave_it():
    barrier = on_op('<@m, [{"y"}]>')
    body = f"""%0 = sdy.propagation_barrier %a allowed_direction=NONE {barrier} : tensor<8xf32>
               %1 = sdy.all_gather [{{"y"}}] %0 out_sharding=<@m, [{{}}]> : tensor<8xf32>
               return %1 : tensor<8xf32>"""
    assert reshards(exported(SPLIT, body, "sdy-remove-propagation-barriers")) == ['<@m, [{"y"}]>']


def reduced(combiner, passes):
    arguments = "%a: tensor<8x8xf32> " + on_argument('<@m, [{}, {"y"}]>') + ", %c: tensor<f32>"
    body = f"""%0 = stablehlo.reduce(%a init: %c) applies stablehlo.{combiner}
                 across dimensions = [1] : (tensor<8x8xf32>, tensor<f32>) -> tensor<8xf32>
               return %0 : tensor<8xf32>"""
    return all_of(sdy.AllReduce, exported(arguments, body, passes))


@pytest.mark.parametrize(
    ("combiner", "expected"),
    [("add", ["sum"]), ("maximum", ["max"]), ("minimum", ["min"]), ("multiply", [])],
)
def test_an_all_reduce_combines_as_its_op_does(combiner, expected):
    assert [op.reduction_op for op in reduced(combiner, FULL)] == expected


def test_a_partial_result_can_say_so():
    (op,) = reduced("maximum", FULL[:-1] + " mark-partial-result-with-unreduced-axes=true}")
    assert op.tensor.sharding.spell_body() == '<@m, [{}], unreduced=max{"y"}>'


@pytest.mark.parametrize("target", ["", ', unreduced={"y"}'])
def test_a_partial_maximum_is_finished_before_it_is_taken_for_anything_else(target):
    argument = "%a: tensor<8xf32> " + on_argument('<@m, [{?}], unreduced=max{"y"}>')
    result = on_argument(f"<@m, [{{}}]{target}>")
    passes = "sdy-export-pipeline,sdy-verify-unreduced-axes"
    module = exported(argument, "return %a : tensor<8xf32>", passes, result=result)
    assert [op.reduction_op for op in all_of(sdy.AllReduce, module)] == ["max"]


def test_a_reduce_scatter_keeps_the_reduction():
    argument = "%a: tensor<8xf32> " + on_argument('<@m, [{}], unreduced=min{"y"}>')
    body = """%0 = sdy.all_reduce min {"y"} %a out_sharding=<@m, [{}]> : tensor<8xf32>
              %1 = sdy.all_slice [{"y"}] %0 out_sharding=<@m, [{"y"}]> : tensor<8xf32>
              return %1 : tensor<8xf32>"""
    (op,) = all_of(sdy.ReduceScatter, exported(argument, body, "sdy-clean-up-collectives"))
    assert op.reduction_op == "min"


def test_data_passes_whole_to_a_mesh_with_other_axes():
    parts = SPLIT, "return %a : tensor<8xf32>"
    result = on_argument('<@k, [{"t"}]>')
    checked = FULL + ",sdy-verify-single-mesh-consistency"
    assert reshards(exported(*parts, checked, result=result)) == [
        "<@m, [{}]>",
        "<@k, [{}]>",
        '<@k, [{"t"}]>',
    ]
    with pytest.raises(meshir.Error, match=r"reaches @k without going through <@m, \[\{\}\]>"):
        exported(*parts, checked, "0.10", result)
    with pytest.raises(meshir.Error, match="needs one mesh, but has @m and @k"):
        exported(*parts, "sdy-verify-single-mesh-consistency", result=result)


def test_data_passes_whole_to_and_from_one_device():
    body = f"%0 = stablehlo.abs %a {on_op('<@one, []>')} : tensor<8xf32> return %0 : tensor<8xf32>"
    module = exported(SPLIT, body, "sdy-insert-explicit-reshards")
    assert reshards(module) == ["<@m, [{}]>", "<@one, []>", "<@m, [{}]>"]
    assert not reshards(exported(SPLIT, body, "sdy-insert-explicit-reshards", "0.10"))

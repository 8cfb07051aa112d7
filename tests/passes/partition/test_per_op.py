"""Ops that are partitioned one by one give what they gave before."""

from itertools import pairwise

import numpy as np
import pytest
from sharded_ops import OPS, random_module

import meshir
from support import transformed

EACH = "sdy-per-instruction-partitioning"
STAGES = ["resolve-permutation-factors", "pad-for-divisibility", "convert-global-to-local"]
ROWS = '{sdy.sharding = #sdy.sharding_per_value<[<@m, [{"x"}]>]>}'


def program(body, size=16):
    return f"""
    sdy.mesh @m = <["x"=4]>
    sdy.mesh @one = <[], device_ids=[2]>
    func.func @main(%a: tensor<16xf32> {{sdy.sharding = #sdy.sharding<@m, [{{"x"}}]>}})
        -> tensor<{size}xf32> {{
      {body}
      return %r : tensor<{size}xf32>
    }}"""


def names_after(text, passes):
    """The ops that `passes` leave, once they are seen to keep the values."""
    before, after = meshir.parse(text), meshir.parse(text)
    meshir.run_passes(after, passes, shardy_version="0.12")
    a = np.arange(16, dtype=np.float32)
    np.testing.assert_array_equal(meshir.evaluate(after, a), meshir.evaluate(before, a))
    return [op.name.partition(".")[2] for op in after.walk()]


def padding(low, high):
    size = 16 + low + high
    body = f"""%c = stablehlo.constant dense<-1.0> : tensor<f32>
      %r = stablehlo.pad %a, %c, low = [{low}], high = [{high}], interior = [0] {ROWS}
        : (tensor<16xf32>, tensor<f32>) -> tensor<{size}xf32>"""
    return program(body, size)


@pytest.mark.parametrize(
    "passes",
    [
        EACH,
        "sdy-resolve-permutation-factors{enable-halo-exchange=false}",
        *(f"sdy-export-pipeline{{partitioner-stage={stage}}}" for stage in STAGES),
    ],
)
@pytest.mark.parametrize("name", ["dot", "slice", "reverse", "concatenate", "regroup"])
def test_values_are_kept(name, passes):
    rng = np.random.default_rng(0)
    inputs = [rng.random([*map(int, shape.split("x"))], np.float32) for shape in OPS[name][0]]
    for seed in range(3):
        text = random_module(name, [seed]).replace(f"@{name}_{seed}", "@main")
        results = (
            meshir.evaluate(m, *inputs) for m in (meshir.parse(text), transformed(text, passes))
        )
        np.testing.assert_allclose(*results, rtol=1e-5)


def test_an_uneven_pad_only_talks_to_neighbours():
    names = names_after(padding(2, 1), "sdy-resolve-permutation-factors")
    assert "collective_permute" in names
    assert not {"all_gather", "reshard"} & set(names)


def test_without_halos_the_dimension_is_replicated_unless_nothing_moves():
    passes = "sdy-resolve-permutation-factors{enable-halo-exchange=false}"
    assert names_after(padding(3, 0), passes).count("reshard") == 2
    assert "reshard" not in names_after(padding(0, -1), passes)


THREE = program(f"""%0 = stablehlo.abs %a {ROWS} : tensor<16xf32>
  %1 = stablehlo.negate %0 {ROWS} : tensor<16xf32>
  %r = stablehlo.add %1, %1 {ROWS} : tensor<16xf32>""")


@pytest.mark.parametrize(
    ("terms", "expected"),
    [
        ("func=main", ["abs", "negate", "add"]),
        ("neg,add", ["negate", "add"]),
        ('"selectLow=1, selectHigh=1"', ["negate"]),
    ],
)
def test_the_filter_chooses_ops(terms, expected):
    names = names_after(THREE, f"{EACH}{{filter={terms}}}")
    assert [op for before, op in pairwise(names) if before == "manual_computation"] == expected


@pytest.mark.parametrize(("terms", "message"), [("selectLow=a", "NUMBER"), ("func=f", "@f")])
def test_a_bad_filter_is_refused(terms, message):
    with pytest.raises(meshir.Error, match=message):
        transformed(THREE, f"{EACH}{{filter={terms}}}")


@pytest.mark.parametrize("then", ["", ",partition"])
def test_an_op_on_one_device_gives_its_result_to_all(then):
    text = program("""%r = stablehlo.negate %a
      {sdy.sharding = #sdy.sharding_per_value<[<@one, []>]>} : tensor<16xf32>""")
    passes = "sdy-insert-explicit-reshards,sdy-resolve-single-device-sharding"
    assert "manual_computation" in names_after(text, passes + then)
    assert "<@one" not in str(transformed(text, passes))


def test_a_permute_that_only_prepares_an_all_to_all_goes():
    text = """
    sdy.mesh @m = <["x"=2, "y"=2]>
    func.func @main(%a: tensor<4x4xf32> {sdy.sharding = #sdy.sharding<@m, [{"x"}, {"y"}]>}) -> tensor<4x4xf32> {
      %0 = sdy.collective_permute %a out_sharding=<@m, [{"y"}, {"x"}]> : tensor<4x4xf32>
      %1 = sdy.all_to_all [{"y"}: 0->1] %0 out_sharding=<@m, [{}, {"x", "y"}]> : tensor<4x4xf32>
      %2 = sdy.all_to_all [{"x", "y"}: 1->0] %1 out_sharding=<@m, [{"x", "y"}, {}]> : tensor<4x4xf32>
      return %2 : tensor<4x4xf32>
    }"""
    module = transformed(text, "sdy-optimize-collectives")
    (left,) = (op for op in module.walk() if op.results)
    assert 'sdy.all_to_all [{"y"}: 1->0]' in str(left)

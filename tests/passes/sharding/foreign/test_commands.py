"""No command takes a file with foreign shardings, or with replicas, for one device's program."""

import numpy as np
import pytest

import meshir
from support import command

PRODUCT = """
func.func @main(%a: tensor<8x8xf32> {mhlo.sharding = "{devices=[1,4]<=[4]}"}) -> tensor<8x8xf32> {
  %0 = stablehlo.custom_call @Sharding(%a) {mhlo.sharding = "{devices=[4,1]0,1,2,3}"} : (tensor<8x8xf32>) -> tensor<8x8xf32>
  %1 = mhlo.erf %0 : tensor<8x8xf32>
  %2 = mhlo.copy %1 : tensor<8x8xf32>
  return %2 : tensor<8x8xf32>
}
"""

GATHER = """
module attributes {mhlo.num_partitions = PARTITIONS : i32, mhlo.num_replicas = REPLICAS : i32} {
  func.func @main(%x: tensor<2xf32>) -> tensor<8xf32> {
    %y = "stablehlo.all_gather"(%x) <{all_gather_dim = 0 : i64, GROUPS}>
      : (tensor<2xf32>) -> tensor<8xf32>
    return %y : tensor<8xf32>
  }
}
"""
CHANNEL = ", channel_handle = #stablehlo.channel_handle<handle = 1, type = 1>"


def gather(replicas, partitions, groups):
    text = GATHER.replace("PARTITIONS", str(partitions)).replace("REPLICAS", str(replicas))
    return text.replace("GROUPS", f"replica_groups = {groups}")


def test_a_round_trip_keeps_the_foreign_forms():
    printed = str(meshir.parse(PRODUCT))
    assert printed.count("mhlo.sharding") == 2
    assert "mhlo.erf" in printed


def test_explain_finds_a_value_by_its_name_in_the_file_or_by_itself():
    module = meshir.parse(PRODUCT)
    call = module.body.block.first.body.block.first
    for value in ("%0", 3, call.result):
        (found,) = meshir.explain(module, value)
        assert found.sharding.spell_body() == '<@mesh, [{"axis_0"}, {}]>'


def test_report_resizes_the_mesh_that_was_fitted():
    assert meshir.report(meshir.parse(PRODUCT), mesh={"axis_0": 2}).mesh.device_count == 2


def test_mhlo_ops_evaluate_as_their_standard_forms():
    x = np.full((8, 8), 0.5, np.float32)
    np.testing.assert_allclose(meshir.evaluate(meshir.parse(PRODUCT), x)[0], 0.5205, atol=1e-4)


def test_a_manual_region_runs_on_each_shard():
    module = meshir.parse("""
      func.func @main(%x: tensor<4xf32> {mhlo.sharding = "{devices=[2]1,0}"}) -> tensor<4xf32> {
        %0 = stablehlo.custom_call @SPMDFullToShardShape(%x) {mhlo.sharding = "{manual}"}
          : (tensor<4xf32>) -> tensor<2xf32>
        %1 = stablehlo.reverse %0, dims = [0] : tensor<2xf32>
        %2 = stablehlo.custom_call @SPMDShardToFullShape(%1) {mhlo.sharding = "{devices=[2]1,0}"}
          : (tensor<2xf32>) -> tensor<4xf32>
        return %2 : tensor<4xf32>
      }""")
    assert meshir.evaluate(module, np.arange(4, dtype=np.float32))[0].tolist() == [1, 0, 3, 2]


@pytest.mark.parametrize(
    "arguments", [["opt", "--partition"], ["check"], ["explain", "a"], ["report"], ["run"]]
)
def test_every_command_refuses_a_sharding_that_it_cannot_read(arguments, tmp_path):
    path = tmp_path / "bad.mlir"
    path.write_text(PRODUCT.replace("[4,1]0,1,2,3", "[4,1]0,1,2"))
    status, _, stderr = command(arguments[0], path, *arguments[1:])
    assert status == 1
    assert "bad.mlir:3:" in stderr
    assert "the tiles [4, 1] do not fit its 3 devices" in stderr


@pytest.mark.parametrize(
    ("replicas", "partitions", "sharding", "more"),
    [(4, 1, "{replicated}", ""), (1, 4, "{manual}", ", use_global_device_ids" + CHANNEL)],
)
def test_a_program_of_one_device_stays_so(replicas, partitions, sharding, more):
    text = gather(replicas, partitions, "dense<[[0, 1, 2, 3]]> : tensor<1x4xi64>" + more)
    module = meshir.parse(
        text.replace("%x: tensor<2xf32>", f'%x: tensor<2xf32> {{mhlo.sharding = "{sharding}"}}')
    )
    (gathered,) = meshir.evaluate(module, np.arange(8, dtype=np.float32).reshape(4, 2))
    assert gathered.tolist() == [list(range(8))] * 4
    assert meshir.report(module).mesh.device_count == 4


@pytest.mark.parametrize(
    ("replicas", "partitions", "groups"),
    [
        (4, 1, "dense<[[0, 1, 2, 3]]> : tensor<1x4xi64>"),
        (1, 4, "dense<[[0, 1, 2, 3]]> : tensor<1x4xi64>, use_global_device_ids" + CHANNEL),
        (2, 2, "dense<[[0, 1]]> : tensor<1x2xi64>" + CHANNEL),
    ],
)
def test_bare_collectives_are_reported_on_the_declared_devices(replicas, partitions, groups):
    report = meshir.report(meshir.parse(gather(replicas, partitions, groups)))
    assert (report.mesh.device_count, report.traffic) == (4, 24)

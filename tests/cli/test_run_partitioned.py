"""`meshir run` on the partitioned program: beside the whole one, on XLA, and on two hosts."""

import os
import socket
import subprocess
import sys

import numpy as np
import pytest

import meshir
from support import ROOT, command

MLP = ROOT / "samples" / "mlp.mlir"
BROKEN_PROMISE = """sdy.mesh @mesh = <["x"=2]>
func.func @main(%a: tensor<4xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}]>}) -> tensor<4xf32> {
  %0 = stablehlo.sine %a : tensor<4xf32>
  %1 = stablehlo.custom_call @running_sum(%0) {sdy.sharding_rule = #sdy.op_sharding_rule<([i])->([i]) {i=4}, custom>} : (tensor<4xf32>) -> tensor<4xf32>
  %2 = stablehlo.negate %1 : tensor<4xf32>
  return %2 : tensor<4xf32>
}"""
# Both the coordinator and Gloo, which carries collectives between CPUs, stay on the loopback.
JOIN = """import functools, os, jax
from jaxlib import _jax
_jax.make_gloo_tcp_collectives = functools.partial(_jax.make_gloo_tcp_collectives, hostname="127.0.0.1")
jax.config.update("jax_num_cpu_devices", int(os.environ["DEVICES"]))
address = os.environ["COORDINATOR"]
jax.distributed.initialize(address, 2, int(os.environ["RANK"]), coordinator_bind_address=address,
    cluster_detection_method="deactivate")
"""


@pytest.mark.parametrize("backend", ["numpy", "xla"])
def test_compare_reports_the_largest_difference(backend):
    if backend == "xla":
        pytest.importorskip("jax")
    status, stdout, stderr = command("run", MLP, "--compare", "--backend", backend)
    label, _, number = stdout.partition(": ")
    assert (status, label, stderr) == (0, "largest difference", "")
    assert 0 < float(number) < 1e-4


def test_compare_names_the_first_op_that_differs(tmp_path):
    meshir.register_custom_call("running_sum")(lambda x: np.cumsum(x))
    (path := tmp_path / "wrong.mlir").write_text(BROKEN_PROMISE)
    status, stdout, stderr = command("run", path, "--compare")
    assert status == 1
    assert float(stdout.partition(": ")[2]) > 1e-2
    assert (
        "wrong.mlir:4:8: error: 'stablehlo.custom_call' op is the first to differ: on device 1"
        in stderr
    )


@pytest.mark.parametrize("seed", range(4))
def test_compare_allows_for_a_result_that_cancels(tmp_path, seed):
    spec = meshir.Spec((64,), np.float32, meshir.Mesh(x=8).sharding("x"))
    module = meshir.trace(lambda x: np.sum(np.exp(x) - np.mean(np.exp(x))), spec)
    (path := tmp_path / "centred.mlir").write_text(module.to_text())
    status, stdout, stderr = command("run", path, "--compare", "--seed", str(seed))
    assert (status, stderr) == (0, "")
    assert float(stdout.partition(": ")[2]) < 1e-4


def test_only_the_partitioned_program_relies_on_the_rule(tmp_path):
    meshir.register_custom_call("running_sum")(lambda x: np.cumsum(x))
    (path := tmp_path / "wrong.mlir").write_text(BROKEN_PROMISE)
    assert command("run", path, "--partition").stdout != command("run", path).stdout


def test_compare_needs_the_partitioned_program():
    assert command("run", MLP, "--compare", "--no-partition").status == 2


def test_two_hosts_get_the_whole_results(tmp_path):
    pytest.importorskip("jax")
    from meshir.runtime.xla import device_count

    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    (tmp_path / "join.py").write_text(JOIN)
    settings = {name: value for name, value in os.environ.items() if "proxy" not in name.lower()}
    devices = device_count(meshir.parse(MLP.read_text())) // 2
    settings |= {
        "COORDINATOR": address,
        "DEVICES": str(devices),
        "JAX_PLATFORMS": "cpu",
        "XLA_FLAGS": "",
    }
    run = [sys.executable, "-m", "meshir", "run", MLP, "--backend", "xla", "--load", "join.py"]
    hosts = [
        subprocess.Popen([*run, "-o", f"{rank}.npz"], cwd=tmp_path, env=settings | {"RANK": rank})
        for rank in "01"
    ]
    try:
        assert [host.wait(120) for host in hosts] == [0, 0]
    finally:
        for host in hosts:
            host.kill()
    command("run", MLP, "-o", tmp_path / "whole.npz")
    for rank in "01":
        got, expected = (np.load(tmp_path / f"{name}.npz")["result0"] for name in (rank, "whole"))
        np.testing.assert_allclose(got, expected, 1e-4, 1e-5)

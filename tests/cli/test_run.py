import ml_dtypes
import numpy as np
import pytest

from meshir.runtime import custom_calls
from support import command

PROGRAM = """
func.func @main(%x: tensor<?xf32>, %y: tensor<?xf32>) -> tensor<?xf32> {
  %0 = stablehlo.subtract %x, %y : tensor<?xf32>
  return %0 : tensor<?xf32>
}
func.func @twice(%x: tensor<2xbf16>) -> (tensor<2xbf16>, tensor<2xbf16>) {
  %0 = stablehlo.add %x, %x : tensor<2xbf16>
  return %0, %x : tensor<2xbf16>, tensor<2xbf16>
}
func.func @kernel(%x: tensor<i32>) -> tensor<i32> {
  %0 = stablehlo.custom_call @successor(%x) : (tensor<i32>) -> tensor<i32>
  return %0 : tensor<i32>
}
func.func @feed(%x: tensor<i32>, %t: !stablehlo.token) {
  %0 = "stablehlo.outfeed"(%x, %t) : (tensor<i32>, !stablehlo.token) -> !stablehlo.token
  return
}"""
DIFFERENCE = "result0: tensor<2xf32>\n[4. 5.]\n"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(custom_calls, "_registered", {})
    (tmp_path / "p.mlir").write_text(PROGRAM)
    x, y = np.float32([5, 7]), np.float32([1, 2])
    np.save("x.npy", x)
    np.save("y.npy", y)
    np.savez("named.npz", y=y, x=x)
    np.savez("unnamed.npz", x, y)
    return tmp_path


def run(flags=""):
    return command("run", "p.mlir", *flags.split())


@pytest.mark.parametrize(
    "flags",
    [
        "-i x.npy -i y.npy",
        "-i y.npy -i x=x.npy",
        "-i 1=y.npy -i arg0=x.npy",
        "-i named.npz",
        "-i unnamed.npz",
        "--value x=[5,7] -i y.npy",
        "-i named.npz --backend xla",
    ],
)
def test_ways_to_give_inputs(flags):
    assert run(flags) == (0, DIFFERENCE, "")


def test_random_inputs_follow_the_seed_and_the_sizes():
    assert run() == run("--seed 0") != run("--seed 1")
    assert "tensor<3xf32>" in run("--dynamic-size 3").stdout
    assert "tensor<5xf32>" in run("--shape x=5 --shape y=5").stdout


def test_an_input_that_was_perhaps_forgotten_is_mentioned():
    assert "random values for %y" in run("-i x.npy --dynamic-size 2").stderr
    assert run("-i x.npy --dynamic-size 2 --seed 0").stderr == ""


def test_saved_bf16_results_can_be_read_again():
    assert run("--entry twice --value x=[1.5,-3] -o out.npz") == (0, "", "")
    with np.load("out.npz") as saved:
        assert saved["result0"].view(ml_dtypes.bfloat16).tolist() == [3, -6]
        np.save("again.npy", saved["result0"])
    assert "[6 -12]" in run("--entry twice -i again.npy").stdout


def test_one_result_can_be_saved_as_npy():
    assert run("-i named.npz -o out.npy").status == 0
    assert np.load("out.npy").tolist() == [4, 5]


def test_the_outfeed_is_shown():
    assert run("--entry feed --value x=3") == (0, "outfeed0: tensor<i32>\n3\n", "")


def test_custom_calls_are_loaded_from_a_file_or_a_module(folder, monkeypatch):
    (folder / "my_kernels.py").write_text(
        "import meshir\nmeshir.register_custom_call('successor', lambda x: x + 1)"
    )
    monkeypatch.syspath_prepend(folder)
    for source in ("my_kernels.py", "my_kernels"):
        custom_calls._registered.clear()
        assert run(f"--entry kernel --value x=4 --load {source}").stdout.endswith("\n5\n")


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        ("--entry twise", 1, "did you mean @twice"),
        ("--entry kernel", 1, "--load"),
        ("--entry twice -i x.npy", 1, "has dtype float32; convert it to bfloat16"),
        ("--entry twice -o out.npy", 1, "holds one array, not 2 results"),
        ("--shape x=3", 1, "p.mlir:3:8: error"),
        ("--load absent.py", 1, "cannot load absent.py"),
        ("--max-ops 1", 1, "limit of 1 op"),
        ("-i absent.npy", 1, "cannot read absent.npy"),
        ("-i xx=x.npy", 2, "none is 'xx'; did you mean 'x'"),
        ("-i named.npz -i x=x.npy", 2, "%x is given twice"),
        ("-i named.npz -i x.npy", 2, "takes 2 inputs, but was given 3"),
        ("-i x=named.npz", 2, "holds 2 arrays"),
        ("-i x.npy --shape x=2", 2, "takes no --shape"),
        ("--value x", 2, "must look like"),
        ("--shape x=-1", 2, "must look like"),
        ("--seed -1", 2, "whole number"),
        ("-o out.txt", 2, "must end in .npz or .npy"),
    ],
)
def test_faults_give_a_message_and_no_file(folder, flags, status, message):
    before = set(folder.iterdir())
    outcome = run(f"-o out.npz {flags}")
    assert (outcome.status, outcome.stdout) == (status, "")
    assert message in outcome.stderr
    assert set(folder.iterdir()) == before


def test_calls_that_double_at_every_level_are_refused(tmp_path):
    calls = "call @f{0}() : () -> ()\n" * 2
    levels = [f"func.func @f{i}() {{\n{calls.format(i + 1)}return\n}}" for i in range(40)]
    (path := tmp_path / "calls.mlir").write_text(
        "\n".join([*levels, "func.func @f40() { return }"])
    )
    assert "expand beyond the limit" in command("run", path, "--entry", "f0").stderr

import os
import subprocess
import sys

import pytest

import meshir
from support import ROOT, command

SAMPLE = ROOT / "samples/mlp.mlir"
MESHIR = [sys.executable, "-m", "meshir"]


@pytest.fixture
def broken(tmp_path):
    path = tmp_path / "broken.mlir"
    path.write_text("func.func @f() -> i32 {\n  return %x : i32\n}\n")
    return path


def test_passes_run_in_the_order_of_their_flags():
    outcome = command(
        "opt", "-symbol-dce", SAMPLE, "-p", "dce,cse", "--symbol-dce", "-mlir-print-ir-after-all"
    )
    assert [line.split()[5] for line in outcome.stderr.splitlines() if "IR Dump" in line] == [
        "symbol-dce",
        "dce",
        "cse",
        "symbol-dce",
    ]


def test_a_pass_flag_takes_options():
    kept = command(
        "opt",
        SAMPLE,
        "--sdy-basic-propagate=keep-sharding-rules=true conservative-propagation=true",
    )
    assert "sdy.sharding_rule" in kept.stdout
    assert "sdy.sharding_rule" not in command("opt", SAMPLE, "--sdy-basic-propagate").stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["opt", "--sdy-propagation-pipelin"], "did you mean '--sdy-propagation-pipeline'"),
        (["opt", "-split-input-fil"], "did you mean '--split-input-file'"),
        (["opt", "-pass-pipelin=cse"], "did you mean '--pass-pipeline'"),
        (["opt", "-p", "inlin"], "did you mean 'inline'"),
        (["opt", SAMPLE, SAMPLE], "unexpected argument"),
        (["otp"], "did you mean 'opt'"),
    ],
)
def test_a_wrong_call_exits_2(arguments, message):
    status, stdout, stderr = command(*arguments)
    assert (status, stdout) == (2, "")
    assert message in stderr


def test_an_error_has_its_place_its_line_and_a_caret(broken):
    assert command("opt", broken) == (
        1,
        "",
        f"{broken}:2:10: error: %x is not defined\n  return %x : i32\n         ^\n",
    )


def test_output_is_written_whole_or_not_at_all(broken, tmp_path):
    output = tmp_path / "out.mlir"
    assert command("opt", SAMPLE, "-o", output) == (0, "", "")
    assert command("opt", broken, "-o", output).status == 1
    assert output.read_text() == meshir.parse(SAMPLE.read_text()).to_text()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["broken.mlir", "out.mlir"]


def test_files_that_cannot_be_used(tmp_path):
    assert "cannot read" in command("opt", tmp_path / "missing.mlir").stderr
    assert "cannot read" in command("opt", tmp_path).stderr
    assert "cannot write" in command("opt", SAMPLE, "-o", tmp_path / "no/out.mlir").stderr


def test_split_parts_are_independent_and_keep_their_lines(tmp_path):
    path = tmp_path / "parts.mlir"
    path.write_text("func.func private @f()\n// -----\noops\n// -----\nfunc.func private @f()\n")
    status, stdout, stderr = command("opt", path, "--split-input-file")
    assert (status, stdout.count("@f"), stdout.count("// -----")) == (1, 2, 2)
    assert stderr.startswith(f"{path}:3:1: error")


@pytest.mark.parametrize(
    ("comment", "complaints"),
    [
        ("expected-error @+1 {{is not an op}}", []),
        ("expected-error-re @below {{'o{{.+}}' is}}", []),
        ("expected-error @+1 {{something else}}", ["unexpected error", "was not produced"]),
        ("expected-warning @+1 {{is not an op}}", ["unexpected error", "was not produced"]),
        ("expected-error {{is not an op}}", ["unexpected error", "was not produced"]),
    ],
)
def test_verify_diagnostics(comment, complaints, tmp_path):
    path = tmp_path / "test.mlir"
    path.write_text(f"// {comment}\noops\n")
    status, _, stderr = command("opt", path, "--verify-diagnostics")
    assert status == bool(complaints)
    assert all(complaint in stderr for complaint in complaints)


def test_listing_timing_and_version():
    assert "conservative-propagation=false" in command("opt", "--list-passes").stdout
    stages = [
        line.split("%")[-1].strip()
        for line in command("opt", SAMPLE, "--cse", "--mlir-timing").stderr.splitlines()
    ]
    assert stages[1:] == ["read", "parse and verify", "cse", "print", "total"]
    assert command("opt", "--version").stdout == f"meshir {meshir.__version__}\n"


def test_standard_input():
    done = subprocess.run(
        [*MESHIR, "opt"], input=SAMPLE.read_bytes(), capture_output=True, check=True
    )
    assert done.stdout.decode() == command("opt", SAMPLE).stdout


def test_a_closed_pipe_ends_quietly():
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([*MESHIR, "opt", SAMPLE], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (0, b"")


def opt(tmp_path, text, *flags):
    (path := tmp_path / "input.mlir").write_text(text)
    return command("opt", *flags, path)


@pytest.mark.parametrize(
    ("flag", "line", "printed"),
    [
        ("--split-input-file", "// ----- // second case", "// -----"),
        ("-split-input-file", "// -------- second case", "// -----"),
        ("--split-input-file=#(cut)", "#(cut) here", "#(cut)"),
    ],
)
def test_split_markers(flag, line, printed, tmp_path):
    part = "module {\n  func.func private @f()\n}\n"
    assert opt(tmp_path, f"{part}{line}\n{part}", flag) == (0, f"{part}{printed}\n{part}", "")


def test_only_expected_diagnostics_are_verified(tmp_path):
    flag = "--verify-diagnostics=only-expected"
    assert opt(tmp_path, "oops", flag).status == 0
    assert opt(tmp_path, "oops // expected-error {{other}}", flag).status == 1
    assert opt(tmp_path, "oops", "--verify-diagnostics=some").status == 2


def test_flags_repeat_and_switches_take_a_value():
    dumps = ["--mlir-print-ir-after=cse", "-mlir-print-ir-after=dce", "--mlir-disable-threading"]
    generic = ["--mlir-print-op-generic", "--mlir-print-op-generic=false"]
    outcome = command("opt", SAMPLE, "--cse", "--dce", "--verify-each=false", *dumps, *generic)
    assert (outcome.stderr.count("IR Dump"), outcome.stdout[:6]) == (2, "module")
    assert command("opt", SAMPLE, "--mlir-print-op-generic=1").stdout.startswith('"builtin')
    assert command("opt", SAMPLE, "--verify-each=maybe").status == 2


def test_local_scope_prints_locations_in_place(tmp_path):
    text = '#a = loc("f.py":1:2)\nfunc.func private @f() loc("name"(#a))'
    printed = opt(tmp_path, text, "--mlir-print-debuginfo", "--mlir-print-local-scope").stdout
    assert '@f() loc("name"("f.py":1:2))' in printed
    assert "#loc" not in printed


def test_the_shardy_version_holds_for_the_whole_command(tmp_path):
    (plugin := tmp_path / "plugin.py").write_text(
        "from meshir.ir.versions import shardy_version\nprint(shardy_version())"
    )
    for version in ("0.10", "0.12"):
        outcome = command("check", SAMPLE, "--load", plugin, "-shardy-version", version)
        assert outcome.stdout == f"{version}\n"
    assert command("opt", SAMPLE, "--shardy-version=0.9").status == 2


def test_locations_can_be_stripped():
    printed = command("opt", SAMPLE, "--strip-debuginfo", "--mlir-print-debuginfo").stdout
    assert [line for line in printed.splitlines() if line[0] == "#"] == ["#loc = loc(unknown)"]

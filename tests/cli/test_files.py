"""Outputs that must not harm what is there, and streams that fail."""

import os
import resource
import subprocess
import sys

import pytest

from support import ROOT, command

SAMPLE = ROOT / "samples/mlp.mlir"
MESHIR = [sys.executable, "-m", "meshir"]
ALL_NAN = """sdy.mesh @mesh = <["a"=2]>
func.func @main(%x: tensor<4xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"a"}]>}) -> tensor<4xf32> {
  %zero = stablehlo.subtract %x, %x : tensor<4xf32>
  %nan = stablehlo.divide %zero, %zero : tensor<4xf32>
  return %nan : tensor<4xf32>
}"""


def meshir(*arguments, **streams):
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **streams}
    return subprocess.run([*MESHIR, *map(str, arguments)], text=True, **streams)


@pytest.fixture
def closed_pipe():
    reader, writer = os.pipe()
    os.close(reader)
    yield writer
    os.close(writer)


@pytest.fixture
def old(tmp_path):
    (path := tmp_path / "old").write_text("keep\n")
    return path


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        (["report", SAMPLE, "--max-memory", "1"], 1),
        (["report", SAMPLE, "--max-memory", "1GB"], 0),
        (["check", ROOT / "README.md", "--json"], 1),
        (["check", ROOT / "README.md"], 1),
    ],
)
def test_a_closed_pipe_leaves_the_verdict_alone(arguments, status, closed_pipe):
    assert meshir(*arguments, stdout=closed_pipe, stderr=closed_pipe).returncode == status


def test_a_closed_pipe_does_not_pass_a_failing_comparison(closed_pipe, old):
    old.write_text(ALL_NAN)
    done = meshir("run", old, "--compare", stdout=closed_pipe)
    assert (done.returncode, "NaN" in done.stderr) == (1, True)


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
@pytest.mark.parametrize("arguments", [["opt", SAMPLE], ["--help"], ["opt", "--help"]])
def test_a_full_output_gets_a_message(arguments):
    with open("/dev/full", "w") as full:
        done = meshir(*arguments, stdout=full)
    assert done.returncode == 1
    assert done.stderr == "error: cannot write the output: No space left on device\n"


def test_closed_streams(old):
    done = meshir("report", SAMPLE, preexec_fn=lambda: os.close(1))
    assert done.returncode == 1
    assert done.stderr == "error: cannot write the output: Bad file descriptor\n"
    assert meshir("opt", SAMPLE, "-o", old, preexec_fn=lambda: os.closerange(1, 3)).returncode == 0
    done = meshir("opt", ROOT / "README.md", preexec_fn=lambda: os.close(2))
    assert (done.returncode, done.stdout) == (1, "")


def test_a_descriptor_by_name_is_appended_to(old):
    with open(old, "a") as log:
        meshir("opt", SAMPLE, "-o", "/dev/stdout", stdout=log)
        command("opt", SAMPLE, "-o", f"/dev/fd/{log.fileno()}")
    assert old.read_text() == "keep\n" + 2 * command("opt", SAMPLE).stdout


def test_a_read_only_file_is_refused(old):
    old.chmod(0o444)
    status, _, stderr = command("opt", SAMPLE, "-o", old)
    assert (status, old.read_text()) == (1, "keep\n")
    assert "read-only" in stderr


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_a_file_keeps_its_owner_its_mode_and_its_links(link, old, tmp_path):
    old.write_text("longer than the output" * 1000)
    old.chmod(0o640)
    if os.geteuid() == 0:
        os.chown(old, 1234, 5678)
    link(old, tmp_path / "link")
    before = old.stat()
    assert command("opt", SAMPLE, "-o", tmp_path / "link").status == 0
    after = old.stat()
    assert old.read_text() == command("opt", SAMPLE).stdout
    assert (after.st_uid, after.st_gid, after.st_mode) == (before.st_uid, before.st_gid, 0o100640)
    assert sorted(os.listdir(tmp_path)) == ["link", "old"]


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_a_write_that_fails_half_way_leaves_the_old_content(link, old, tmp_path):
    link(old, tmp_path / "link")
    command("opt", SAMPLE)  # so that no cache is written under the limit
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        status, _, stderr = command("opt", SAMPLE, "-o", old)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (status, old.read_text()) == (1, "keep\n")
    assert "File too large" in stderr
    assert sorted(os.listdir(tmp_path)) == ["link", "old"]


@pytest.mark.parametrize(
    "arguments",
    [
        ["opt", SAMPLE, "--fuse=hardware=given", "-o", "./given"],
        ["report", SAMPLE, "--hardware", "given", "--html", "given"],
        ["run", SAMPLE, "-i", "x=given", "-o", "link.npy"],
        ["opt", SAMPLE, "--load", "given", "-o", "given"],
    ],
)
def test_no_output_overwrites_an_input(arguments, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (given := tmp_path / "given").write_text('base = "h100"\n')
    os.link(given, "link.npy")
    status, _, stderr = command(*arguments)
    assert (status, given.read_text()) == (2, 'base = "h100"\n')
    assert "would overwrite the input" in stderr


def test_opt_may_rewrite_its_program(old):
    old.write_text(SAMPLE.read_text())
    assert command("opt", old, "--cse", "-o", old).status == 0
    assert old.read_text() == command("opt", SAMPLE, "--cse").stdout

"""`meshir report`: its tables, its JSON and its limits."""

import json
import os
import re
import subprocess
import sys

import pytest

from meshir.advice.quantities import spell_change, spell_flops, spell_seconds
from support import ROOT, command

MLP = ROOT / "samples/mlp.mlir"
OPEN_LOOP = """sdy.mesh @mesh = <["x"=4]>
func.func @main(%x: tensor<8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}]>}) -> tensor<8xf32> {
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %y = stablehlo.while(%v = %x) : tensor<8xf32>
  cond {
    %sum = stablehlo.reduce(%v init: %zero) applies stablehlo.add across dimensions = [0] : (tensor<8xf32>, tensor<f32>) -> tensor<f32>
    %more = stablehlo.compare GT, %sum, %zero : (tensor<f32>, tensor<f32>) -> tensor<i1>
    stablehlo.return %more : tensor<i1>
  } do {
    %next = stablehlo.log %v : tensor<8xf32>
    stablehlo.return %next : tensor<8xf32>
  }
  return %y : tensor<8xf32>
}"""

# Readers depend on these. Add to them freely, but change or remove none without a new version.
POSITION = {"file": str, "line": int, "column": int}
SOURCE = {"op": str, "value": str, "alias": str, "position": POSITION, "python": POSITION}
AXES = [{"name": str, "sub": {"pre_size": int, "size": int}}]
USAGE = {"count": int, "traffic_bytes": int}
VERSION_1 = {
    "schema": str,
    "version": int,
    "file": str,
    "entry": str,
    "mesh": [{"name": str, "size": int}],
    "devices": int,
    "hardware": {"name": str, "memory_bytes": int},
    "partitioner": str,
    "fits": bool,
    "flops": int,
    "partition_traffic_bytes": int,
    "traffic_bytes": int,
    "time": {
        "step_seconds": float,
        "compute_seconds": float,
        "communication_seconds": float,
        "bound": str,
        "peak_flops_share": float,
        "mean_error": float,
    },
    "memory": {
        "peak_bytes": int,
        "resident_bytes": int,
        "host_bytes": int,
        "peak_at": SOURCE,
        "live": [{"role": str, "type": str, "bytes": int, "made_by": str, "sources": [SOURCE]}],
    },
    "collectives": [
        {
            "kind": str,
            "axes": AXES,
            "group_size": int,
            "types": [str],
            "operand_bytes": int,
            "sent_bytes": int,
            "seconds": float,
            "count": int,
            "count_depends_on": [str],
            "causes": [{"source": SOURCE, "moved": SOURCE, "count": int}],
        }
    ],
    "parameters": [
        {"source": SOURCE, "type": str, "sharding": [AXES], "bytes": int, "donated": bool}
    ],
    "unknown": [str],
    "gaps": [{"what": str, "source": SOURCE, "bytes": int, "adds_to": [str]}],
    "compiled": {
        "jaxlib": str,
        "memory_bytes": int,
        "traffic_bytes": int,
        "collectives": [{"kind": str, **USAGE}],
    },
}
CHANGE = {"kind": str, "axes": AXES, "types": [str], "before": USAGE, "after": USAGE}
DOCUMENT = {**VERSION_1, "against": {"baseline": VERSION_1, "changes": [CHANGE]}}
NULLABLE = {*SOURCE, "sub", "made_by", "memory_bytes", "against", "compiled", "fits"}
NULLABLE |= {"partition_traffic_bytes", "mean_error", "sharding"}


def assert_fits(value, schema):
    if isinstance(schema, dict):
        assert value.keys() == schema.keys()
        for key in schema:
            if value[key] is not None or key not in NULLABLE:
                assert_fits(value[key], schema[key])
    elif isinstance(schema, list):
        for item in value:
            assert_fits(item, *schema)
    else:
        assert type(value) is schema


def edited(folder, *replacements):
    text = MLP.read_text()
    for old, new in replacements:
        assert old in text
        text = text.replace(old, new)
    (path := folder / "edited.mlir").write_text(text)
    return path


def test_plain_tables():
    status, stdout, stderr = command("report", MLP)
    lines = [" ".join(line.split()) for line in stdout.splitlines()]
    assert (status, stderr) == (0, "")
    where = "@main on 8 devices (data=2, model=4), hardware a100"
    assert lines[0] == f"{MLP}: {where}, as XLA partitions it"
    assert re.fullmatch(r"Fits: a device needs \S+ KiB of its 80 GiB\.", lines[1])
    assert lines[2].startswith("Bound by ")
    ours = command("report", MLP, "--partitioner", "meshir").stdout
    assert ours.startswith(f"{MLP}: {where}, as meshir partitions it\n")
    assert "traffic 1.5 KiB sent in 1 collective" in lines
    assert "all_reduce model %y 8x32xf32 1 KiB 1 1.5 KiB %y = dot_general, line 16" in lines
    assert stdout.isascii() and "\x1b" not in stdout


def test_rows_that_are_left_out_are_summed_up():
    assert re.search(r"and \d+ more buffers, holding", command("report", MLP, "--top", 1).stdout)
    assert "more buffers" not in command("report", MLP, "--top", 0).stdout


def test_a_terminal_gets_colour_but_nothing_from_the_file(tmp_path):
    path = edited(tmp_path, ('"model"', r'"[red]\1B]0;m"'))
    ours, theirs = os.openpty()
    environment = {**os.environ, "TERM": "xterm", "COLUMNS": "120", "NO_COLOR": ""}
    arguments = [sys.executable, "-m", "meshir", "report", path, "--top", "1"]
    subprocess.run(arguments, stdout=theirs, env=environment, check=True)
    os.write(theirs, b"<end>")
    shown = b""
    while not shown.endswith(b"<end>"):
        shown += os.read(ours, 1 << 16)
    for descriptor in (ours, theirs):
        os.close(descriptor)
    assert "\x1b[1m" in shown.decode()
    assert shown.decode().count("[red]\N{REPLACEMENT CHARACTER}]0;m") == 2
    assert b"\x1b]" not in shown


def test_json_keeps_its_schema(tmp_path):
    location = ("-> tensor<16x32xf32>\n", '-> tensor<16x32xf32> loc("net.py":3:4)\n')
    path = edited(tmp_path, location, ('{"model"}', '{"model":(1)2}'))
    document = json.loads(command("report", path, "--json", "--against", MLP).stdout)
    assert_fits(document, DOCUMENT)
    assert (document["schema"], document["version"]) == ("meshir.report", 1)
    (group,) = document["collectives"]
    assert group["axes"] == [{"name": "model", "sub": {"pre_size": 1, "size": 2}}]
    assert group["causes"][0]["source"]["python"] == {"file": "net.py", "line": 3, "column": 4}
    counts = [(c["before"]["count"], c["after"]["count"]) for c in document["against"]["changes"]]
    assert counts == [(1, 0), (0, 1)]


def test_every_key_is_in_the_manual():
    manual = (ROOT / "docs/report.md").read_text().partition("## JSON")[2]
    keys = set(re.findall(r"'(\w+)':", str(DOCUMENT)))
    assert keys - set(re.findall(r"`(\w+)`", manual)) == set()


def test_against_shows_what_changed(tmp_path):
    stdout = command("report", edited(tmp_path, ('{"model"}', "{}")), "--against", MLP).stdout
    lines = [" ".join(line.split()) for line in stdout.splitlines()]
    assert "traffic 1.5 KiB 0 B -100.0%" in lines
    assert "all_reduce model 8x32xf32 1 0 -1.5 KiB was %y = dot_general, line 16" in lines
    assert "Collectives that differ: none" in command("report", MLP, "--against", MLP).stdout


def test_limits_are_exact_and_leave_the_output_whole():
    peak = json.loads(command("report", MLP, "--json").stdout)["memory"]["peak_bytes"]
    assert command("report", MLP, "--max-memory", peak, "--max-traffic", "1.5KiB").status == 0
    failed = command("report", MLP, "--json", "--max-memory", peak - 1, "--max-traffic", "1.5kB")
    assert failed.status == 1
    assert json.loads(failed.stdout)["traffic_bytes"] == 1536
    assert re.search("1 B more than .* --max-memory\n.* 36 B more .* --max-traffic", failed.stderr)


def test_a_limit_that_an_unknown_part_could_break_fails(tmp_path):
    (path := tmp_path / "loop.mlir").write_text(OPEN_LOOP)
    assert_fits(json.loads(command("report", path, "--json").stdout), DOCUMENT)
    assert command("report", path, "--max-memory", "1GB").status == 0  # trips reuse their memory
    status, stdout, stderr = command("report", path, "--max-traffic", "1GB")
    assert status == 1 and "may exceed the 953.7 MiB of --max-traffic" in stderr
    flag = re.search(r"the trip count .* give it with (--trip-count \d+=)N", stdout)[1]
    assert flag in stderr
    assert command("report", path, "--max-traffic", "1GB", *f"{flag}9".split()).status == 0


def test_the_flops_of_a_kernel_can_be_given(tmp_path):
    (
        path := tmp_path / "kernel.mlir"
    ).write_text("""func.func @main(%x: tensor<256xf32>) -> tensor<256xf32> {
      %y = stablehlo.custom_call @mine(%x) : (tensor<256xf32>) -> tensor<256xf32>
      return %y : tensor<256xf32>
    }""")
    assert re.search(r"@mine.* 2 KiB .* %y = custom_call.*, line 2", command("report", path).stdout)
    for op in ("mine", "@mine", "2"):
        document = json.loads(command("report", path, "--json", "--flops", f"{op}=1.5e9").stdout)
        assert (document["flops"], document["unknown"]) == (1_500_000_000, [])


def test_compile_shows_xla_beside_the_prediction():
    pytest.importorskip("jax")
    flags = "--compile", "--mesh", "data=16,model=8"
    document = json.loads(command("report", MLP, "--json", *flags).stdout)
    assert_fits(document, DOCUMENT)
    sent = 2 * (32 * 4) * 7 // 8  # one row of the result, around a ring of 8
    expected = [{"kind": "all_reduce", "count": 1, "traffic_bytes": sent}]
    assert document["compiled"]["collectives"] == expected
    assert re.search(
        r"all_reduce +224 B +224 B +same +1 and 1", command("report", MLP, *flags).stdout
    )


def test_compile_without_jax_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "jax", None)
    status, _, stderr = command("report", MLP, "--compile")
    assert status == 1 and "pip install 'meshir[xla]'" in stderr


def test_hardware_sets_the_time(tmp_path):
    (path := tmp_path / "slow.toml").write_text(
        'base = "a100"\n[link]\nbandwidth = 512\nlatency = 0'
    )
    time = json.loads(command("report", MLP, "--json", "--hardware", path).stdout)["time"]
    assert time["communication_seconds"] == 1536 / 512


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        ("--mesh data", 2, "'data' must be AXIS=SIZE"),
        ("--mesh data=0", 2, "must be a whole number, 1 or more"),
        ("--mesh data=-2", 2, "must be a whole number, 1 or more"),
        ("--mesh data=2,data=4", 2, "axis 'data' is given twice"),
        ("--mesh dat=2", 1, 'did you mean "data"?'),
        ("--trip-count 3=many", 2, "'many' must be a whole number"),
        ("--flops 12", 2, "'12' must be TARGET=N or LINE=N"),
        ("--max-memory lots", 2, "'lots' is no size"),
        ("--hardware a10", 1, "did you mean 'a100'?"),
        ("--entry mian", 1, "did you mean @main?"),
        ("--passes optimise", 1, "did you mean 'optimize'?"),
        ("--against missing.mlir", 1, "cannot read missing.mlir"),
        ("--html missing/page.html", 1, "cannot write missing/page.html"),
        ("--html edited.mlir", 2, "would overwrite the input"),
        ("--html - --json", 2, "cannot both go to standard output"),
    ],
)
def test_wrong_calls(flags, status, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    outcome = command("report", edited(tmp_path), *flags.split())
    assert (outcome.status, outcome.stdout) == (status, "")
    assert message in outcome.stderr


def test_figures_are_rounded_into_the_next_unit():
    assert [spell_flops(n) for n in (0, 999, 999_600)] == ["0 flop", "999 flop", "1 Mflop"]
    assert [spell_seconds(s) for s in (0, 1.234e-5, 4321)] == ["0 s", "12.3 us", "4321 s"]
    assert [spell_change(*pair) for pair in ((0, 0), (0, 1), (4, 5))] == ["same", "new", "+25.0%"]

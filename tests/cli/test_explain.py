"""`meshir explain` and `meshir.explain`: naming a value, and what is drawn."""

import contextlib
import os
import pty
import subprocess
import sys

import pytest

import meshir
from support import ROOT, command

MLP = ROOT / "samples/mlp.mlir"
NAMES = """sdy.mesh @m = <["x"=2]>
func.func private @f(%v: tensor<4xf32>, %w: tensor<4xf32>) -> (tensor<4xf32>, tensor<4xf32>) {
  return %v, %w : tensor<4xf32>, tensor<4xf32>
}
func.func private @g(%v: tensor<4xf32>, %w: tensor<4xf32>) {
  return
}
func.func @main(%w: tensor<4xf32> {sdy.sharding = #sdy.sharding<@m, [{"x"}]>} loc("params['w']"))
    -> (tensor<4xf32> {jax.result_info = "out"}) {
  %70 = stablehlo.abs %w : tensor<4xf32> loc("abs"("model.py":31:8))
  %pair:2 = call @f(%70, %w) : (tensor<4xf32>, tensor<4xf32>) -> (tensor<4xf32>, tensor<4xf32>)
  return %pair#0 : tensor<4xf32>
}"""


def annotated(mesh, shape, dims):
    type = f"tensor<{''.join(f'{size}x' for size in shape)}f32>"
    return f"""sdy.mesh @m = {mesh}
    func.func @main(%a: {type}) -> {type} {{
      %v = sdy.sharding_constraint %a <@m, {dims}> : {type}
      return %v : {type}
    }}"""


@pytest.fixture
def explained(tmp_path):
    def run(text, *arguments):
        (path := tmp_path / "in.mlir").write_text(text)
        status, stdout, stderr = command("explain", path, *arguments)
        assert (status, stderr) == (0, "")
        return stdout

    return run


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("w", [("%w", 8)]),
        ("%w", [("%w", 8)]),
        ("params['w']", [("%w", 8)]),
        ("@f:%w", [("%w", 2)]),
        ("g:v", [("%v", 5)]),
        ("%v:5", [("%v", 5)]),
        ("%70", [("%70", 10)]),
        ("@main:70", [("%70", 10)]),
        (10, [("%70", 10)]),
        ("pair", [("%pair#0", 11), ("%pair#1", 11)]),
        ("pair#1", [("%pair#1", 11)]),
        ("3", [("%v", 2), ("%w", 2)]),
        ("12", [("result 0 of @main", 9)]),
        ("out", [("result 0 of @main", 9)]),
    ],
)
def test_ways_to_name_a_value(query, expected):
    found = meshir.explain(meshir.parse(NAMES), query)
    assert [(each.label, each.location.position().line) for each in found] == expected


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("piar", "no value is called piar; did you mean %pair?"),
        ("params['v']", "did you mean params['w']?"),
        ("v", "several functions have %v; write @f:%v, @g:%v"),
        ("@mian:w", "there is no function @mian; did you mean @main?"),
        ("@g:pair", "there is %pair:11"),
        ("70", "for the value of that name, write %70"),
        ("1", "no value is defined on line 1; the nearest is line 2"),
        ("", "no value is called"),
    ],
)
def test_a_name_that_fits_nothing(query, message):
    with pytest.raises(meshir.Error) as caught:
        meshir.explain(meshir.parse(NAMES), query)
    assert message in str(caught.value)


def test_values_that_were_never_text_go_by_their_printed_names():
    module = meshir.parse(NAMES)
    for op in module.walk():
        for value in op.results:
            value.name = None
    assert "%0 = stablehlo.abs" in str(module)
    assert meshir.explain(module, "%0")[0].value.op.name == "stablehlo.abs"


def test_a_missing_value_is_a_wrong_call():
    assert command("explain", MLP).status == 2


def test_python_lines_are_shown(explained):
    shown = explained(NAMES, "pair#0")
    assert "through stablehlo.abs to dimension 0 of %70  (line 10, model.py:31)" in shown


def test_a_long_route_is_abbreviated_unless_all_is_asked_for(explained):
    ops = "".join(f"%{i + 1} = stablehlo.abs %{i} : tensor<4xf32>\n" for i in range(1500))
    text = f"""sdy.mesh @m = <["x"=2]>
    func.func @main(%0: tensor<4xf32> {{sdy.sharding = #sdy.sharding<@m, [{{"x"}}]>}}) -> tensor<4xf32> {{
      {ops} return %1500 : tensor<4xf32>
    }}"""
    steps = [line.split()[6] for line in explained(text, "%1500").split("\n") if "through" in line]
    assert steps == ["%1", "%2", "%3", "%1498", "%1499", "%1500"]
    assert "... 14 more steps" in explained(text, "%20")
    assert explained(text, "%20", "--all").count("through") == 20


def cells(shown):
    rows = [line.strip("|").split("|") for line in shown.split("\n") if line.startswith("|")]
    return [[cell.strip() for cell in row] for row in rows]


def test_a_matrix_on_permuted_devices(explained):
    text = annotated('<["x"=2, "y"=2], device_ids=[3, 0, 2, 1]>', (4, 3), '[{"y"}, {"x"}]')
    assert cells(explained(text, "v")) == [
        ["dim 0 \\ dim 1", "0:2", "2:3"],
        ["0:2", "3", "2"],
        ["2:4", "0", "1"],
    ]


def test_a_vector_with_padding(explained):
    text = annotated('<["x"=4, "y"=4]>', (3,), '[{"x"}]')
    assert cells(explained(text, "v")) == [
        ["dim 0", "0:1", "1:2", "2:3", "padding"],
        ["devices", "0-3", "4-7", "8-11", "12-15"],
    ]


def test_further_split_dimensions_get_a_table_each(explained):
    text = annotated('<["x"=2, "y"=2, "z"=2]>', (2, 5, 2, 2), '[{"x"}, {}, {"y"}, {"z"}]')
    first, second = explained(text, "v").split("dim 0 = ")[1:]
    assert [row[1:] for row in cells(first)[1:]] == [["0", "1"], ["2", "3"]]
    assert second.startswith("1:2") and cells(second)[2][1:] == ["6", "7"]


def test_a_huge_mesh_is_cut_short(explained):
    mesh = '<["w"=64, "x"=1024, "y"=1024, "z"=16]>'
    shown = explained(annotated(mesh, (4096,) * 3, '[{"w"}, {"x"}, {"y"}]'), "v")
    drawing = shown[shown.index("67108864 blocks") :].split("\n")
    assert len(drawing) < 100 and max(map(len, drawing)) <= 100
    assert "... and 60 more tables" in drawing


def test_a_scalar_and_a_maximal_mesh(explained):
    assert "whole on 4 devices: 0-3" in explained(annotated('<["x"=4]>', (), "[]"), "v")
    on_one = annotated("<[], device_ids=[5]>", (), "[]")
    assert "whole on 1 device: 5" in explained(on_one, "v")


def test_text_from_the_file_stays_text(explained):
    text = annotated('<["[bold]:smile:"=2]>', (4,), '[{"[bold]:smile:"}]')
    shown = explained(
        text.replace("> : tensor<4xf32>", '> : tensor<4xf32> loc("\\1B[31m[/x].py":1:1)', 1), "v"
    )
    assert 'split by "[bold]:smile:"' in shown and "[/x].py" in shown
    assert "\x1b" not in shown


def on_terminal(**environment):
    reader, writer = pty.openpty()
    words = [sys.executable, "-m", "meshir", "explain", MLP, "hidden"]
    environment = {**os.environ, "TERM": "xterm", "NO_COLOR": "", "PYTHONUTF8": "1", **environment}
    with subprocess.Popen(
        words, stdout=writer, stderr=subprocess.DEVNULL, env=environment
    ) as child:
        os.close(writer)
        shown = b""
        with contextlib.suppress(OSError):  # the other end has closed
            while chunk := os.read(reader, 1 << 16):
                shown += chunk
    os.close(reader)
    assert child.returncode == 0
    return shown.decode()


def test_styles_appear_only_on_a_terminal_that_wants_them(monkeypatch):
    assert "\x1b[" in on_terminal()
    plain = on_terminal(NO_COLOR="1")
    assert "\x1b" not in plain and "\N{BOX DRAWINGS LIGHT VERTICAL}" in plain
    monkeypatch.setenv("FORCE_COLOR", "1")
    piped = command("explain", MLP, "hidden").stdout
    assert piped.isascii() and "\x1b" not in piped

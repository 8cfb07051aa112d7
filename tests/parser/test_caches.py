"""Stamping out repeated statements, and the tables on disk."""

from functools import partial

import lark
import pytest

import meshir
from meshir.ir.locations import Source
from meshir.parser import parse_source, tables
from meshir.parser.tables import load_tables

WARM_UP = """func.func @main(%x: tensor<f32>, %n: tensor<i32>) {
  %first = stablehlo.abs %x : tensor<f32>
  %a = stablehlo.add %x, %x : tensor<f32>
  %b = stablehlo.custom_call @f(%x) {note = "%x"} : (tensor<f32>) -> tensor<f32>
  %c = stablehlo.negate %x : tensor<f32> loc("one")
  %d:2 = stablehlo.optimization_barrier %x, %x : tensor<f32>, tensor<f32>
  %e = stablehlo.reduce(%x init: %x) applies stablehlo.add across dimensions = [] : (tensor<f32>, tensor<f32>) -> tensor<f32>
  %z = stablehlo.abs %x : tensor<f32>
"""
REPEATS = [
    "%longer_name = stablehlo.add %a, %d#1 : tensor<f32>",
    "%r = stablehlo.add %x, %n : tensor<f32>",
    "%a = stablehlo.add %x, %x : tensor<f32>",
    "%r#1 = stablehlo.add %x, %x : tensor<f32>",
    "%r = stablehlo.add %x, %missing : tensor<f32>",
    "%r = stablehlo.add %x, %s : tensor<f32>\n  %s = stablehlo.add %x, %x : tensor<f32>",
    '%r = stablehlo.add %x, %x : tensor<f32>\n  loc("next line")',
    '%r = stablehlo.custom_call @f(%a) {note = "%a"} : (tensor<f32>) -> tensor<f32>',
    '%r = stablehlo.negate %a : tensor<f32> loc("two")',
    "%r = stablehlo.negate %a : tensor<f32> loc(oops)",
    "%r:2 = stablehlo.optimization_barrier %a, %b : tensor<f32>, tensor<f32>",
    "%r = stablehlo.reduce(%a init: %b) applies stablehlo.add across dimensions = [] : (tensor<f32>, tensor<f32>) -> tensor<f32>",
]


@pytest.mark.parametrize("line", REPEATS)
def test_a_repeat_reads_as_it_would_alone(line):
    def read(use_caches):
        text = f"{WARM_UP}  {line}\n  %last = stablehlo.abs %x : tensor<f32>\n  return\n}}"
        try:
            return parse_source(Source(text, "f.mlir"), use_caches=use_caches).to_text(True, True)
        except meshir.Error as error:
            return str(error)

    assert read(use_caches=True) == read(use_caches=False)


SIZED = [
    "%r = stablehlo.add %a, %a : tensor<Axf32>",
    "%r = stablehlo.complex %a, %a : tensor<Axcomplex<f32>>",
    "%r = stablehlo.concatenate %a, %b, dim = 0 : (tensor<Axf32>, tensor<Bxf32>) -> tensor<Cxf32>",
    "%r = stablehlo.constant dense<1.0> : tensor<Axf32>",
    "%r = stablehlo.custom_call @f(%a) : (tensor<Axf32>) -> tensor<Bxf32>",
    "%r = stablehlo.custom_call @f(%a) : (tensor<Axf32>) -> tensor< 4xf32>",
    "%r = stablehlo.custom_call @f(%a) : (tensor<Axf32>) -> !four",
    "%r = stablehlo.custom_call @f(%a) {t = tensor<Axf32>} : (tensor<Axf32>) -> tensor<Bxf32>",
    "%r = stablehlo.concatenate %a, %b, dim = 0 // tensor<Axf32> tensor<Bxf32> tensor<8xf32>",
]


@pytest.mark.parametrize("line", SIZED)
def test_a_repeat_with_other_sizes_reads_and_prints_as_it_would_alone(line):
    def function(a, b):
        text = f"(%a: tensor<Axf32>, %b: tensor<Bxf32>) {{\n  %0 = stablehlo.abs %a\n  {line}\n"
        text = text.replace("Ax", f"{a}x").replace("Bx", f"{b}x").replace("Cx", f"{a + b}x")
        return f"func.func @f_{a}_{b}{text}  return\n}}\n"

    def printed(*functions):
        module = meshir.parse("!four = tensor<4xf32>\n" + "".join(functions))
        return str(module).splitlines()[1:-1]

    functions = [function(a, b) for a, b in ((4, 4), (6, 6), (3, 5), (4, 2), (2, 4))]
    assert printed(*functions) == [text for one in functions for text in printed(one)]


def rows():
    return load_tables("test", 'pair: integer "," integer', ["pair"]).rows


def test_damaged_tables_are_built_again(tmp_path, monkeypatch):
    monkeypatch.setenv("MESHIR_CACHE_DIR", str(tmp_path))
    built = rows()
    (path,) = tmp_path.iterdir()
    assert rows() == built
    damaged = path.read_bytes()[:-20]
    path.write_bytes(damaged)
    assert len(rows()) == len(built)
    assert path.read_bytes() != damaged


def test_it_works_without_a_cache_folder(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("MESHIR_CACHE_DIR", str(tmp_path / "file" / "cache"))
    assert rows()


def test_tables_of_another_lark_are_not_used(tmp_path, monkeypatch):
    monkeypatch.setenv("MESHIR_CACHE_DIR", str(tmp_path))
    makers = tables._makers()
    assert lark.__version__ in makers
    for version in (lark.__version__, "99"):
        monkeypatch.setattr(tables, "_makers", partial(makers.replace, lark.__version__, version))
        tables.load_tables("toy", "start: NAME", ["start"])
    assert len(list(tmp_path.iterdir())) == 2

"""The script that fits a hardware description to measured steps."""

import subprocess
import sys

import pytest

import meshir
from meshir.passes.planning.hardware import PRESETS, Tuning
from meshir.passes.planning.hardware_file import parse_hardware
from support import ROOT


def fit(table):
    script = ROOT / "benchmarks" / "fit_hardware.py"
    return subprocess.run([sys.executable, script, table, "h100"], capture_output=True, text=True)


def test_the_fit_finds_the_shares_that_made_the_times(tmp_path):
    true = PRESETS["h100"]._replace(tuning=Tuning(products=0.5, memory=0.6))
    rows = ["id,hardware,step_seconds", "absent,a100,1"]
    for n in (4096, 8192, 16384):
        t = f"tensor<{n}x{n}xbf16>"
        for op in ("dot", "add"):
            body = f"%y = stablehlo.{op} %x, %x : ({t}, {t}) -> {t}\nreturn %y : {t}"
            text = f"func.func @main(%x: {t}) -> {t} {{\n{body}\n}}"
            (tmp_path / f"{op}{n}.mlir").write_text(text)
            rows.append(
                f"{op}{n},h100,{meshir.report(meshir.parse(text), hardware=true).time.step}"
            )
    (tmp_path / "runs.csv").write_text("\n".join(rows))
    found = parse_hardware(fit(tmp_path / "runs.csv").stdout).tuning
    assert (found.products, found.memory) == pytest.approx((0.5, 0.6), abs=0.02)
    assert found.runs == 6 and found.error < 0.03


def test_a_bad_row_is_located(tmp_path):
    (tmp_path / "runs.csv").write_text("id,hardware,step_seconds\nx,h100,-1")
    done = fit(tmp_path / "runs.csv")
    assert (done.returncode, done.stdout) == (1, "")
    assert "runs.csv:2: error: step_seconds must be positive" in done.stderr

"""Dialects of other packages. docs/extending.md, which is run as a test, covers `--load`."""

import os
import subprocess
import sys

PLUGIN = """
from meshir.ir import Dialect, Operation, PURE, Type

ACME = Dialect("acme", 'lanes: "<" integer ">"')

class Register(Type):
    lanes: int

    def spell(self):
        return f"!acme.register<{self.lanes}>"

ACME.add_type("register", "lanes", lambda parsed: Register(*parsed))

class Fence(Operation, dialect=ACME):
    __slots__ = ()
    syntax = "`now` attr-dict"
"""


def test_an_entry_point_brings_a_dialect(tmp_path):
    (tmp_path / "acme_dialect.py").write_text(PLUGIN)
    (info := tmp_path / "acme-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Name: acme\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[meshir.dialects]\nacme = acme_dialect\n")
    output = subprocess.check_output(
        [sys.executable, "-m", "meshir", "opt"],
        input="func.func @f(%r: !acme.register< 0x10 >) {\n acme.fence   now\n return\n}",
        env={**os.environ, "PYTHONPATH": str(tmp_path)},
        text=True,
    )
    assert "(%r: !acme.register<16>) {\n    acme.fence now\n" in output

"""The forms that jaxlib turns into text."""

import gzip
import io
import random
import sys

import numpy as np
import pytest

import meshir
from support import command, errors

jax = pytest.importorskip("jax")
X = np.arange(4, dtype=np.float32)
FUNCTION = jax.jit(lambda x: x * x + 1)


def bytecode():
    FUNCTION.lower(X).compiler_ir().operation.write_bytecode(file := io.BytesIO())
    return file.getvalue()


def portable():
    return jax.export.export(FUNCTION)(X).mlir_module_serialized


def exported():
    pytest.importorskip("flatbuffers")
    return jax.export.export(FUNCTION)(X).serialize(vjp_order=1)


def hlo():
    return FUNCTION.lower(X).as_text(dialect="hlo").encode()


@pytest.mark.parametrize("form", [bytecode, portable, exported, hlo])
def test_each_form_is_the_same_program(form):
    assert meshir.evaluate(meshir.parse(form()), X)[0].tolist() == [1, 2, 5, 10]


def test_a_command_reads_zipped_bytecode_with_its_locations(tmp_path):
    (path := tmp_path / "f.mlirbc.gz").write_bytes(gzip.compress(bytecode()))
    assert "test_converted.py" in command("opt", path, "--mlir-print-debuginfo").stdout


@pytest.mark.parametrize("form", [bytecode, portable, exported, hlo])
def test_damage_gets_a_message(form):
    data = bytes(form())
    kept = data.find(b"ML\xefR") + 40
    ((_, message),) = errors(data[:kept] + random.Random(0).randbytes(200).replace(b"\0", b" "))
    assert "jaxlib cannot convert it" in message


def test_without_jaxlib_the_message_says_what_to_install(tmp_path, monkeypatch):
    data = bytecode()
    (tmp_path / "jaxlib.py").write_text("raise ModuleNotFoundError(name='jaxlib')")
    monkeypatch.setattr(sys, "path", [str(tmp_path), *sys.path])
    assert errors(data) == [
        (1, "reading MLIR bytecode needs jaxlib; install it with `pip install 'meshir[xla]'`")
    ]

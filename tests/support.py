"""Helpers for tests: running commands and passes, and asking jaxlib what is right."""

import contextlib
import io
import re
from functools import cache
from pathlib import Path
from typing import NamedTuple

import pytest

import meshir
from meshir.cli.main import run_command

ROOT = Path(__file__).resolve().parent.parent


class Outcome(NamedTuple):
    status: int
    stdout: str
    stderr: str


def command(*arguments):
    """Run `meshir ARGUMENTS` in this process."""
    stdout, stderr = io.TextIOWrapper(io.BytesIO(), "utf-8"), io.StringIO()
    with contextlib.redirect_stdout(stdout), contextlib.redirect_stderr(stderr):
        try:
            status = run_command([str(argument) for argument in arguments])
        except SystemExit as stop:
            status = stop.code
    stdout.seek(0)
    return Outcome(status, stdout.read(), stderr.getvalue())


def transformed(text, passes):
    module = meshir.parse(text)
    meshir.run_passes(module, passes)
    return module


def errors(text):
    """The line and message of each error in `text`, which must be invalid."""
    with pytest.raises(meshir.Error) as caught:
        meshir.parse(text)
    return [(found.line, found.message) for found in caught.value.diagnostics]


@cache
def _jaxlib_context():
    pytest.importorskip("jaxlib")
    from jax._src.interpreters import mlir

    # From JAX 0.12, `make_ir_context` hands out a context several times.
    context = getattr(mlir, "_create_ir_context", mlir.make_ir_context)()
    context.enable_multithreading(False)
    return context


def jaxlib_text(text, passes="", generic=False):
    """What C++ MLIR prints for `text`, after comma-separated passes."""
    if "dense_resource" in text:  # a context renames a resource that it has seen before
        _jaxlib_context.cache_clear()
    context = _jaxlib_context()
    from jaxlib.mlir import ir, passmanager

    module = ir.Module.parse(text, context)
    for name in filter(None, passes.split(",")):
        try:
            manager = passmanager.PassManager.parse(f"builtin.module({name})", context)
        except ValueError:
            manager = passmanager.PassManager.parse(f"builtin.module(func.func({name}))", context)
        manager.run(module.operation)
    return module.operation.get_asm(print_generic_op_form=generic)


def jaxlib_error_line(text):
    """The line of jaxlib's first error in `text`, or None if it is valid."""
    context = _jaxlib_context()
    from jaxlib.mlir import ir

    try:
        ir.Module.parse(text, context)
    except ir.MLIRError as error:
        return int(re.search(r":(\d+):\d+", str(error.error_diagnostics[0].location))[1])
    return None


def assert_round_trips_like_jaxlib(text):
    """Both of jaxlib's forms come back byte for byte, and jaxlib reads ours as the same IR."""
    custom, generic = jaxlib_text(text), jaxlib_text(text, generic=True)
    assert meshir.parse(custom).to_text().strip() == custom.strip()
    module = meshir.parse(text)
    for printed in (
        module.to_text(),
        module.to_text(generic=True),
        meshir.parse(generic).to_text(),
    ):
        assert jaxlib_text(printed, generic=True) == generic

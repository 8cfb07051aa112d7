"""The MLIR text that a file stands for. jaxlib converts the forms that are not such text."""

from __future__ import annotations

import os
import re
import sys

from meshir.ir.diagnostics import Error
from meshir.ir.locations import FileLocation, Source
from meshir.parser.decoding import check_size, decode, unzipped

_BYTECODE = b"ML\xefR"
_FORMS = {"bytecode": "MLIR bytecode", "export": "a jax.export artifact", "hlo": "XLA's HLO text"}
_SECONDS, _SECONDS_PER_BYTE = 120, 1e-5  # after which jaxlib is taken to be stuck


def source_of(data: str | bytes, filename: str) -> Source:
    try:
        check_size(len(data))
        return Source(_text_of(data if isinstance(data, str) else unzipped(data)), filename)
    except Error as error:
        raise error.locate(FileLocation(filename, 1, 1)) from None


def _text_of(data: str | bytes) -> str:
    if isinstance(data, str):
        if re.match("ML[\udcef\xef\ufffd]R", data):
            raise Error.at(None, "this is MLIR bytecode read as text; give meshir the bytes")
    elif data.startswith(_BYTECODE):
        return _converted("bytecode", data)
    elif data[2:4] == b"\0\0" and _BYTECODE in data:  # a flatbuffer starts with a small offset
        return _converted("export", data)
    text = decode(data)
    if re.match(r"\s*+(?://.*+\s*+)*+(?:HloModule|ENTRY) ", text):
        return _converted("hlo", text.encode(errors="replace"))
    return text


def _converted(form: str, data: bytes) -> str:
    import subprocess

    from meshir.parser import converter

    problem = f"this is {_FORMS[form]}, but jaxlib cannot convert it"
    try:
        done = subprocess.run(
            [sys.executable, "-P", converter.__file__, form],
            input=data,
            capture_output=True,
            env={**os.environ, "PYTHONPATH": os.pathsep.join(map(str, sys.path))},
            timeout=_SECONDS + _SECONDS_PER_BYTE * len(data),
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise Error.at(None, f"{problem}: {error}") from None
    if done.returncode == 0:
        return decode(done.stdout)
    if done.returncode == converter.MISSING_PACKAGE:
        missing = done.stdout.decode().partition(".")[0]
        problem = f"reading {_FORMS[form]} needs {missing}"
        raise Error.at(None, f"{problem}; install it with `pip install 'meshir[xla]'`")
    fault = Error.at(None, f"{problem}: it is damaged, or comes from a newer JAX")
    if done.returncode == 1 and (said := done.stderr.decode(errors="replace").split()):
        fault.note(None, f"jaxlib says: {' '.join(said)[:400]}")
    raise fault

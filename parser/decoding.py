"""From a file as someone saved it to clean text."""

from __future__ import annotations

import codecs
import re
import zlib

from meshir.ir.diagnostics import Error
from meshir.ir.limits import MAX_INPUT_BYTES
from meshir.ir.locations import FileLocation

_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_BYTECODE = (
    "this is MLIR bytecode, and meshir reads text; in JAX use `lowered.as_text()` or "
    "`exported.mlir_module()`, or convert the file with `stablehlo-opt`"
)
_HLO = (
    "this is XLA's HLO text, and meshir reads StableHLO; in JAX use `lowered.as_text()` "
    'before compiling, without dialect="hlo"'
)


def decode(data: str | bytes, filename: str) -> str:
    """Text with `\\n` line ends. Bytes may be UTF-8, UTF-16 or UTF-32, and may be gzipped."""
    try:
        _check_size(len(data))
        text = data if isinstance(data, str) else _to_text(_unzipped(data))
        text = text.removeprefix("\ufeff")
        if "\r" in text:
            text = re.sub(r"\r+\n|\r", "\n", text)
        _check_is_mlir(text)
    except Error as error:
        raise error.locate(FileLocation(filename, 1, 1)) from None
    return text


def _check_size(size: int) -> None:
    if size > MAX_INPUT_BYTES:
        raise Error.at(None, f"the input is larger than the limit of {MAX_INPUT_BYTES >> 30} GiB")


def _unzipped(data: bytes) -> bytes:
    members: list[bytes] = []
    size = 0
    while data.startswith(b"\x1f\x8b"):
        stream = zlib.decompressobj(zlib.MAX_WBITS | 16)
        try:
            members.append(stream.decompress(data, MAX_INPUT_BYTES + 1 - size))
        except zlib.error:
            raise Error.at(None, "this gzip file is damaged") from None
        _check_size(size := size + len(members[-1]))
        if not stream.eof:
            raise Error.at(None, "this gzip file is cut short")
        data = stream.unused_data
    return b"".join(members) if members else data


def _to_text(data: bytes) -> str:
    encoding = next((name for mark, name in _BYTE_ORDER_MARKS if data.startswith(mark)), None)
    if encoding is None and len(data) >= 4:  # UTF-16 without a mark: ASCII has zero high bytes
        outline = "".join("x" if byte else "0" for byte in data[:4])
        encoding = {"x0x0": "utf-16-le", "0x0x": "utf-16-be"}.get(outline)
    if encoding is None:
        return data.decode("utf-8", "surrogateescape")
    try:
        return data.decode(encoding)
    except UnicodeDecodeError:
        raise Error.at(None, f"this looks like {encoding.upper()} text, but is damaged") from None


def _check_is_mlir(text: str) -> None:
    opening = text[:4096]
    if opening[:2] == "ML" and opening[2:4] in ("\udcefR", "\xefR", "\ufffdR"):
        raise Error.at(None, _BYTECODE)
    if opening.lstrip().startswith(("HloModule", "ENTRY ")):
        raise Error.at(None, _HLO)
    if "\0" in opening:
        raise Error.at(None, "this is a binary file, not MLIR text")
    if not text.isascii() and (lone := re.search("[\ud800-\udc7f\udd00-\udfff]", text)):
        raise Error.at(None, f"the text holds U+{ord(lone[0]):04X}, which is half of a character")

"""From a file as someone saved it to clean text, for every reader of text files."""

from __future__ import annotations

import io
import json
import re
from typing import BinaryIO

from meshir.ir.diagnostics import Error
from meshir.ir.limits import MAX_INPUT_BYTES
from meshir.ir.spelling import spell_bytes


def read_bounded(file: BinaryIO | io.BufferedIOBase, limit: int = MAX_INPUT_BYTES) -> bytes:
    """All of a stream, which may have no size to check beforehand."""
    chunks, size = [], 0
    while chunk := file.read(min(1 << 24, limit + 1)):
        chunks.append(chunk)
        check_size(size := size + len(chunk), limit)
    return b"".join(chunks)


def check_size(size: int, limit: int = MAX_INPUT_BYTES) -> None:
    if size > limit:
        raise Error.at(None, f"the input is larger than the limit of {spell_bytes(limit)}")


def unzipped(data: bytes, limit: int = MAX_INPUT_BYTES) -> bytes:
    if not data.startswith(b"\x1f\x8b"):
        return data
    import gzip
    import zlib

    try:
        with gzip.open(io.BytesIO(data)) as file:
            return read_bounded(file, limit)
    except (OSError, EOFError, zlib.error):
        raise Error.at(None, "this gzip file is damaged or cut short") from None


def decode(data: str | bytes) -> str:
    """Text with `\\n` line ends, from UTF-8, UTF-16 or UTF-32. Stray bytes in UTF-8 survive."""
    if isinstance(data, bytes):
        encoding = json.detect_encoding(data)
        try:
            data = data.decode(encoding, "surrogateescape" if "utf-8" in encoding else "strict")
        except UnicodeDecodeError:
            raise Error.at(None, f"this is a binary file, or damaged {encoding.upper()}") from None
    text = data.removeprefix("\ufeff")
    if "\0" in text[:4096]:
        raise Error.at(None, "this is a binary file, not text")
    if not text.isascii() and (lone := re.search("[\ud800-\udc7f\udd00-\udfff]", text)):
        raise Error.at(None, f"the text holds U+{ord(lone[0]):04X}, which is half of a character")
    return re.sub(r"\r+\n|\r", "\n", text) if "\r" in text else text

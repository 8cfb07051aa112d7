"""Files as people save them."""

import gzip

import pytest

import meshir
from meshir.passes.planning.hardware import load_hardware
from support import errors

CLEAN = """// Größe: 4 → 日本語
func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> attributes {a.note = "naïve"} {
  %y = stablehlo.negate %x : tensor<4xf32>
  return %y : tensor<4xf32>
}
"""
WINDOWS = CLEAN.replace("\n", "\r\n")
SAVED = {
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "byte-order mark in a str": "\ufeff" + CLEAN,
    "CRLF": WINDOWS,
    "CR": CLEAN.replace("\n", "\r"),
    "tabs": CLEAN.replace("  ", "\t").replace(" : ", "\t:\t"),
    "PowerShell": WINDOWS.encode("utf-16"),
    "UTF-16 big-endian without a mark": CLEAN.encode("utf-16-be"),
    "no final newline": CLEAN.rstrip(),
    "gzip": gzip.compress(CLEAN.encode()),
}


@pytest.mark.parametrize("data", SAVED.values(), ids=SAVED)
def test_reads_like_the_clean_file(data):
    assert meshir.parse(data).to_text() == meshir.parse(CLEAN).to_text()
    assert r'"na\C3\AFve"' in meshir.parse(data).to_text()


@pytest.mark.parametrize("data", ["", b"", "\n\n", "// only a comment", b"\xff\xfe"])
def test_an_empty_file_is_an_empty_module(data):
    assert meshir.parse(data).to_text() == "module {\n}\n"


def test_bytes_that_are_not_utf8_survive_in_strings():
    assert r'"caf\E9"' in meshir.parse(b'module attributes {a.b = "caf\xe9"} {} // \xe9').to_text()


@pytest.mark.parametrize(
    ("data", "line", "cause"),
    [
        (CLEAN.replace('"naïve"', "\u201cnaive\u201d"), 2, "curly quote"),
        (CLEAN.replace("negate %x", "negate\u00a0%x"), 3, "non-breaking space"),
        (CLEAN.replace("  %y", "\u00a0 %y"), 3, "non-breaking space"),
        (CLEAN.replace("return", "\u200breturn"), 4, "invisible character"),
        (b"\x93NUMPY\x01\x00v\x00", 1, "binary file"),
        (gzip.compress(CLEAN.encode())[:-12], 1, "cut short"),
        (CLEAN.rstrip("}\n"), 4, "ends before a '}'"),
    ],
)
def test_the_message_names_the_cause(data, line, cause):
    ((found_line, message),) = errors(data)
    assert cause in message
    assert found_line == line


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "utf-32", "latin-1"])
def test_a_hardware_file_reads_the_same_way(encoding, newline, pack, tmp_path):
    text = '# Größe\nbase = "h100"\nmemory = 1e9\n'.replace("\n", newline)
    (path := tmp_path / "pod.toml").write_bytes(pack(text.encode(encoding)))
    assert load_hardware(str(path)).memory == 1e9

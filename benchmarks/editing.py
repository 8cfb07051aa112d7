"""The language server."""

import json
import re
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from inputs import ROOT, Inputs
from measure import BIN, Bench, Row

FILE = {"uri": "file:///edited.mlir"}


class Editor:
    """The other end of `meshir lsp`."""

    def __init__(self, server: "subprocess.Popen[bytes]", text: str) -> None:
        self.server, self.version = server, 0
        self.published: list[Any] = []
        self.ask("initialize", {"capabilities": {}})
        opened = {**FILE, "languageId": "mlir", "version": 0, "text": text}
        self.send("textDocument/didOpen", {"textDocument": opened})
        self.diagnostics(0)

    def send(self, method: str, params: object, **more: object) -> None:
        assert self.server.stdin
        body = json.dumps({"jsonrpc": "2.0", "method": method, "params": params, **more}).encode()
        self.server.stdin.write(b"Content-Length: %d\r\n\r\n%b" % (len(body), body))
        self.server.stdin.flush()

    def receive(self) -> Any:
        assert self.server.stdout
        length, *_ = iter(self.server.stdout.readline, b"\r\n")
        message = json.loads(self.server.stdout.read(int(length.partition(b":")[2])))
        if "method" in message and message["params"].get("version") == self.version:
            self.published.append(message["params"]["diagnostics"])
        return message

    def diagnostics(self, index: int) -> Any:
        """Those of this version: first its errors, and then its findings."""
        while len(self.published) <= index:
            self.receive()
        return self.published[index]

    def ask(self, method: str, params: object) -> Any:
        self.send(method, params, id=1)
        return next(message for message in iter(self.receive, None) if "id" in message)["result"]

    def edit(self, text: str) -> Any:
        self.version, self.published = self.version + 1, []
        changed = {**FILE, "version": self.version}
        self.send(
            "textDocument/didChange", {"textDocument": changed, "contentChanges": [{"text": text}]}
        )
        return self.diagnostics(0)

    def hover(self, line: int, column: int) -> str:
        position = {"line": line, "character": column}
        found = self.ask("textDocument/hover", {"textDocument": FILE, "position": position})
        return str(found["contents"]["value"])

    def timed(self, what: str, steps: list[Callable[[], object]]) -> Row:
        """The wait in the editor; and on Linux the server's CPU time, which load changes less."""
        statistics_file = Path(f"/proc/{self.server.pid}/schedstat")

        def clocks() -> tuple[float, float]:
            used = statistics_file.read_text().split()[0] if statistics_file.exists() else "nan"
            return time.perf_counter() * 1e3, float(used) / 1e6

        spans = []
        for step in steps:
            start = clocks()
            assert step()
            spans.append([after - before for before, after in zip(start, clocks())])
        waits, work = zip(*spans)
        wait, cpu = (f"{statistics.median(x):.0f} ms, at most {max(x):.0f}" for x in (waits, work))
        return Row(what, wait, f"CPU: {cpu}")


def rows(bench: Bench, inputs: Inputs) -> Iterator[Row]:
    head, keyword, rest = (ROOT / "samples/transformer.mlir").read_text().partition("func.func")
    copies = range(300 // rest.count("\n") + 1)
    small = head + "".join(
        re.sub(r"@(?!mesh)\w+", rf"\g<0>{n or ''}", keyword + rest) for n in copies
    )
    yield from _editing(bench, f"{small.count(chr(10))} lines", small)
    yield from _editing(bench, "10k ops", inputs.large_model("10k").read_text())


def _editing(bench: Bench, size: str, text: str) -> Iterator[Row]:
    lines = text.split("\n")
    ops = [index for index, line in enumerate(lines) if " = stablehlo.dot_general %" in line]
    places = [(index, lines[index].index("general %") + 9) for index in ops[:: len(ops) // 20 + 1]]

    def with_typo(line: int, column: int) -> str:
        return "\n".join(
            [*lines[:line], f"{lines[line][:column]}z{lines[line][column:]}", *lines[line + 1 :]]
        )

    with subprocess.Popen(
        [BIN / "meshir", "lsp"], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as server:
        editor = Editor(server, text)
        typos = [with_typo(*place) for place in places[: max(bench.runs, 2)]]
        yield editor.timed(
            f"Errors after an edit, {size}", [partial(editor.edit, t) for t in typos]
        )
        assert not editor.edit(text)
        start = time.perf_counter()
        hovers: list[Callable[[], object]] = [partial(editor.hover, *place) for place in places]
        time.sleep(0.3)
        yield editor.timed(f"Hover while the analysis runs, {size}", hovers)
        editor.diagnostics(1)
        yield Row(
            f"First findings after the errors, {size}", f"{time.perf_counter() - start:.1f} s"
        )
        assert "each device holds" in editor.hover(*places[0])
        yield editor.timed(f"Hover with shardings, {size}", hovers)
        editor.ask("shutdown", None)
        editor.send("exit", None)

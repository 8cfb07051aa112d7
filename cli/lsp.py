"""`meshir lsp`: the language server."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from functools import partial
from importlib.util import find_spec

from meshir.cli.arguments import CommandParser
from meshir.cli.plugins import load_plugin
from meshir.ir.diagnostics import Error


def main(arguments: Sequence[str]) -> int:
    parser = CommandParser(
        "meshir lsp",
        "Serve an editor over standard input and output, by the Language Server Protocol.",
    )
    parser.add_settings()
    parser.add_argument(
        "--allow-unregistered-dialect",
        action="store_true",
        help="accept ops of unknown dialects in generic form",
    )
    parser.add_argument("--stdio", action="store_true", help="no effect; some editors pass it")
    options = parser.read(arguments)
    if not (find_spec("pygls") and find_spec("pygls.lsp.server")):
        raise Error.at(
            None,
            "the language server needs pygls; install it with `pip install 'meshir[lsp]'`",
        )
    from meshir.editor.server import Server

    # Else each process for the analysis would first run the script that started this one.
    sys.modules["__main__"].__spec__ = find_spec("meshir.__main__")
    # Whatever a plugin prints must not get between the protocol's messages.
    protocol = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    server = Server(partial(_load_plugins, options.load), options.allow_unregistered_dialect)
    server.start_io(sys.stdin.buffer, protocol)
    return 0


def _load_plugins(names: Sequence[str]) -> None:
    for name in names:
        load_plugin(name)

"""The entry points `meshir` and `meshir-opt`."""

from __future__ import annotations

import gc
import os
import sys
from collections.abc import Sequence
from importlib import import_module

from meshir import __version__
from meshir.cli.arguments import CommandParser, UsageError
from meshir.cli.plugins import load_plugin
from meshir.cli.terminal import say, show, show_diagnostics
from meshir.ir.diagnostics import Error, collect_diagnostics, did_you_mean
from meshir.ir.recursion import room_to_recurse
from meshir.ir.versions import using_shardy

# Each is a module here with `main(arguments) -> int`, which may raise `Error` or `UsageError`.
COMMANDS = {
    "opt": "parse, verify, run passes and print",
    "run": "run a program on NumPy, a simulated mesh or XLA",
    "check": "find sharded programs that are valid but wrong",
    "explain": "say why a value is sharded the way it is",
    "report": "show memory, flops and collectives per device",
    "lsp": "serve an editor: errors, shardings and fixes as you type",
    "shard": "find the shardings, and the mesh",
}


def main() -> int:
    return _as_process(sys.argv[1:])


def opt() -> int:
    return _as_process(["opt", *sys.argv[1:]])


def run_command(arguments: Sequence[str]) -> int:
    """Run `meshir` with these arguments, and give its exit status."""
    with room_to_recurse(), collect_diagnostics() as diagnostics:
        try:
            status = _dispatch(arguments)
        except Error as error:
            diagnostics += error.diagnostics
            status = 2 if isinstance(error, UsageError) else 1
        except MemoryError:
            diagnostics += Error.at(None, "out of memory").diagnostics
            status = 1
    show_diagnostics(diagnostics)
    return status


def _dispatch(arguments: Sequence[str]) -> int:
    command = arguments[0] if arguments else ""
    if command in COMMANDS:
        return _start(command, arguments[1:])
    if command in ("--version", "-version"):
        show(f"meshir {__version__}\n")
    elif command in ("-h", "--help", "-help", "help"):
        show(f"{_usage()}\n")
    elif command:
        problem = f"unknown command '{command}'{did_you_mean(command, COMMANDS)}"
        raise UsageError.at(None, problem).note(None, "see 'meshir --help'")
    else:
        say(_usage())
        return 2
    return 0


def _start(command: str, arguments: Sequence[str]) -> int:
    """Plugins come before the command reads its flags, since their passes are flags too."""
    parser = CommandParser(f"meshir {command}", "", add_help=False)
    parser.add_settings()
    settings, _ = parser.parse_known_args(list(map(parser.normalized, arguments)))
    with using_shardy(settings.shardy_version):
        for plugin in settings.load:
            load_plugin(plugin)
        return int(import_module(f"meshir.cli.{command}").main(arguments))


def _usage() -> str:
    rows = "\n".join(f"  {name:9}{summary}" for name, summary in COMMANDS.items())
    return f"usage: meshir COMMAND [--help] ...\n\ncommands:\n{rows}"


def _as_process(arguments: Sequence[str]) -> int:
    # Most of what a command allocates lives to the end, so looking for cycles rarely pays.
    gc.set_threshold(1_000_000)
    # Python has None for a closed stream. These fail on writing, which is reported like any fault.
    sys.stdout, sys.stderr = (
        stream or os.fdopen(os.open(os.devnull, os.O_RDONLY), "w")
        for stream in (sys.stdout, sys.stderr)
    )
    try:
        status = run_command(arguments)
    except KeyboardInterrupt:
        status = 130
    gc.freeze()  # spares the interpreter a collection of the whole IR on its way out
    return status

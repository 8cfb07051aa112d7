"""The entry points `meshir` and `meshir-opt`."""

from __future__ import annotations

import gc
import os
import sys
from collections.abc import Sequence
from importlib import import_module

from meshir import __version__
from meshir.cli.arguments import UsageError
from meshir.cli.terminal import show_diagnostics
from meshir.ir.diagnostics import Error, collect_diagnostics, did_you_mean

# Each is a module here with `main(arguments) -> int`, which may raise `Error` or `UsageError`.
COMMANDS = {
    "opt": "parse, verify, run passes and print",
    "run": "run a program on NumPy, a simulated mesh or XLA",
    "check": "find sharded programs that are valid but wrong",
    "explain": "say why a value is sharded the way it is",
    "report": "show memory, flops and collectives per device",
}


def main() -> int:
    return _as_process(sys.argv[1:])


def opt() -> int:
    return _as_process(["opt", *sys.argv[1:]])


def run_command(arguments: Sequence[str]) -> int:
    """Run `meshir` with these arguments, and give its exit status."""
    with collect_diagnostics() as diagnostics:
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
        status: int = import_module(f"meshir.cli.{command}").main(arguments[1:])
        return status
    if command in ("--version", "-version"):
        print(f"meshir {__version__}")
    elif command in ("-h", "--help", "-help", "help"):
        print(_usage())
    elif command:
        problem = f"unknown command '{command}'{did_you_mean(command, COMMANDS)}"
        raise UsageError.at(None, problem).note(None, "see 'meshir --help'")
    else:
        print(_usage(), file=sys.stderr)
        return 2
    return 0


def _usage() -> str:
    rows = "\n".join(f"  {name:9}{summary}" for name, summary in COMMANDS.items())
    return f"usage: meshir COMMAND [--help] ...\n\ncommands:\n{rows}"


def _as_process(arguments: Sequence[str]) -> int:
    # Most of what a command allocates lives to the end, so looking for cycles rarely pays.
    gc.set_threshold(1_000_000)
    try:
        status = run_command(arguments)
        sys.stdout.flush()
    except BrokenPipeError:
        # The reader has what it wanted. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = 0
    except KeyboardInterrupt:
        status = 130
    gc.freeze()  # spares the interpreter a collection of the whole IR on its way out
    return status

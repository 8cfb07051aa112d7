"""The argument parser that the commands share."""

from __future__ import annotations

import argparse
import math
import re
from collections.abc import Iterable, Sequence
from typing import NoReturn

from meshir import __version__
from meshir.cli.plugins import load_plugin
from meshir.ir.diagnostics import Error, did_you_mean


class UsageError(Error):
    """The command was called wrongly, which exits with status 2."""


def whole_number(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,18}", text):
        raise argparse.ArgumentTypeError(f"'{text}' must be a whole number, 0 or more")
    return int(text)


def byte_count(text: str) -> int:
    """An argument such as `4096`, `1.5GB` or `16MiB`. A bare prefix, as in `16M`, is binary."""
    found = re.fullmatch(
        r"([0-9]{1,20}(?:\.[0-9]+)?) ?(?:([kmgt])(i?b|i|)|b?)", text.strip().lower()
    )
    if found is None:
        raise argparse.ArgumentTypeError(
            f"'{text}' is no size; write one like 4096, 16MiB or 1.5GB"
        )
    number, prefix, suffix = found.groups()
    power = "kmgt".index(prefix) + 1 if prefix else 0
    return round(float(number) * math.pow(1000 if suffix == "b" else 1024, power))


class CommandParser(argparse.ArgumentParser):
    """Takes long flags with one dash too, as mlir-opt does, and suggests the nearest flag."""

    def __init__(self, command: str, description: str, epilog: str | None = None) -> None:
        super().__init__(command, description=description, epilog=epilog, allow_abbrev=False)
        self.add_argument("--version", action="version", version=f"meshir {__version__}")

    def add_input(self) -> None:
        """The file to read, which `files.read_module` takes."""
        self.add_argument("input", nargs="?", default="-", help="an .mlir file (default: stdin)")
        self.add_argument(
            "--allow-unregistered-dialect",
            action="store_true",
            help="carry along generic-form ops of unknown dialects",
        )
        self.add_argument(
            "--load",
            action="append",
            metavar="PYTHON",
            help="first run this .py file or import this module: it adds ops, passes or calls",
        )

    def is_flag(self, flag: str) -> bool:
        return flag in self._option_string_actions

    def with_two_dashes(self, argument: str) -> str:
        is_long = self.is_flag(f"-{argument.partition('=')[0]}") and argument[:2] != "--"
        return f"-{argument}" if is_long and argument[:1] == "-" else argument

    def other_flags(self) -> Iterable[str]:
        """Flags that are handled outside argparse, to suggest."""
        return ()

    def read(self, arguments: Sequence[str]) -> argparse.Namespace:
        # Plugins come first, since the passes that they define are flags too.
        for argument, following in zip(arguments, [*arguments[1:], ""]):
            flag, _, attached = argument.partition("=")
            if flag in ("--load", "-load") and (attached or following):
                load_plugin(attached or following)
        options, extra = self.parse_known_intermixed_args(
            list(map(self.with_two_dashes, arguments))
        )
        if flags := [word.partition("=")[0] for word in extra if word[:1] == "-" != word]:
            known = [*self._option_string_actions, *self.other_flags()]
            self.error(f"unknown flag '{flags[0]}'{did_you_mean(flags[0], known)}")
        if extra:
            self.error(f"unexpected argument '{extra[0]}'")
        return options

    def error(self, message: str) -> NoReturn:
        raise UsageError.at(None, message).note(None, f"see '{self.prog} --help'")

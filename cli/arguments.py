"""The argument parser that the commands share."""

from __future__ import annotations

import argparse
import math
import os
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NoReturn

from meshir import __version__
from meshir.cli.terminal import show
from meshir.ir.diagnostics import Error, did_you_mean
from meshir.ir.versions import DEFAULT_SHARDY_VERSION, SHARDY_VERSIONS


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


def axis_sizes(text: str) -> dict[str, int]:
    sizes: dict[str, int] = {}
    for item in text.split(","):
        name, _, size = map(str.strip, item.rpartition("="))
        if not name:
            raise argparse.ArgumentTypeError(f"'{item}' must be AXIS=SIZE, as in data=64,model=8")
        if name in sizes:
            raise argparse.ArgumentTypeError(f"axis '{name}' is given twice")
        if not size.isdigit() or not whole_number(size):
            raise argparse.ArgumentTypeError(
                f"the size in '{item}' must be a whole number, 1 or more"
            )
        sizes[name] = int(size)
    return sizes


class CommandParser(argparse.ArgumentParser):
    """Takes long flags with one dash too, as mlir-opt does, and suggests the nearest flag."""

    def __init__(
        self, command: str, description: str, epilog: str | None = None, add_help: bool = True
    ) -> None:
        self.flags: set[str] = set()  # but for those in groups
        super().__init__(
            command,
            description=description,
            epilog=epilog,
            formatter_class=partial(argparse.HelpFormatter, width=78),  # spares importing shutil
            allow_abbrev=False,
            add_help=add_help,
        )
        self.add_argument("--version", action="store_true", help="show the version and exit")

    def add_argument(self, *names: str, **settings: Any) -> argparse.Action:
        action = super().add_argument(*names, **settings)
        self.flags.update(action.option_strings)
        return action

    def add_input(self) -> None:
        """The file to read, and how to read it."""
        self.add_argument("input", nargs="?", default="-", help="an .mlir file (default: stdin)")
        self.add_argument(
            "--module", metavar="NAME", help="which of a file's modules, by name or number"
        )
        self.add_argument(
            "--allow-unregistered-dialect",
            action="store_true",
            help="carry along generic-form ops of unknown dialects",
        )
        self.add_settings()

    def add_settings(self) -> None:
        """The flags that `main` acts on before the command starts."""
        self.add_argument(
            "--shardy-version",
            choices=SHARDY_VERSIONS,
            help=f"follow the Shardy in this jaxlib (default: {DEFAULT_SHARDY_VERSION})",
        )
        self.add_argument(
            "--load",
            action="append",
            default=[],
            metavar="PYTHON",
            help="first run this .py file or import this module: it adds ops, passes or calls",
        )

    def normalized(self, argument: str) -> str:
        """The argument as argparse knows it."""
        flag = argument.partition("=")[0]
        is_long = f"-{flag}" in self.flags or flag[:2] not in self.flags  # unlike -oFILE
        return f"-{argument}" if is_long and re.fullmatch(r"-[a-z][\w-]+", flag) else argument

    def other_flags(self) -> Iterable[str]:
        """Flags that are handled outside argparse, to suggest."""
        return ()

    def read(self, arguments: Sequence[str]) -> argparse.Namespace:
        options, extra = self.parse_known_intermixed_args(list(map(self.normalized, arguments)))
        if options.version:
            show(f"meshir {__version__}\n")
            self.exit()
        if flags := [word.partition("=")[0] for word in extra if word[:1] == "-" != word]:
            known = [*re.findall(r"--[\w-]+", self.format_help()), *self.other_flags()]
            self.error(f"unknown flag '{flags[0]}'{did_you_mean(flags[0], known)}")
        if extra:
            self.error(f"unexpected argument '{extra[0]}'")
        return options

    def protect_inputs(
        self,
        options: argparse.Namespace,
        output: str | None,
        *others: str | None,
        in_place: bool = False,
    ) -> None:
        """Refuse an `output` that is a plugin, the program (unless `in_place`) or among `others`.

        Those are paths, or text with paths in it, such as `x=a.npy` or `fuse{hardware=pod.toml}`.
        """
        if output is None or output == "-" or not os.path.isfile(output):
            return
        paths = [*options.load] if in_place else [options.input, *options.load]
        for text in filter(None, others):
            values = re.findall(r"""=("[^"]*"|'[^']*'|[^\s,{}]+)""", text)
            paths += [text, text.partition("=")[2], *(value.strip("\"'") for value in values)]
        for path in paths:
            with suppress(OSError):
                if os.path.samestat(os.stat(0 if path == "-" else path), os.stat(output)):
                    self.error(f"the output would overwrite the input {output}")

    def print_help(self, file: object = None) -> None:
        if isinstance(self.formatter_class, partial):  # now take the terminal's width
            self.formatter_class, self.usage = argparse.HelpFormatter, None
        show(self.format_help())

    def error(self, message: str) -> NoReturn:
        raise UsageError.at(None, message).note(None, f"see '{self.prog} --help'")

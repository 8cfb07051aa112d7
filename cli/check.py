"""`meshir check`: find sharded programs that are valid but wrong."""

from __future__ import annotations

import json
from argparse import ArgumentTypeError, Namespace, RawDescriptionHelpFormatter
from collections.abc import Sequence

from meshir.advice.check.checker import LARGE, check, ignorable
from meshir.advice.check.findings import KINDS, Finding
from meshir.cli.arguments import CommandParser, byte_count
from meshir.cli.files import chosen_modules, read_source, write_text
from meshir.cli.progress import Progress
from meshir.cli.terminal import show_diagnostics
from meshir.ir.diagnostics import Error
from meshir.ir.spelling import spell_bytes
from meshir.parser import parse_source

JSON_VERSION = 1


def _parser() -> CommandParser:
    kinds = (f"  {kind.name:20}{kind.severity:9}{kind.summary}" for kind in KINDS.values())
    parser = CommandParser(
        "meshir check",
        "Verify a file, and find the mistakes that leave it valid.",
        "\n".join(["findings:", *kinds]),
    )
    parser.formatter_class = RawDescriptionHelpFormatter
    parser.add_input()
    parser.add_argument("--werror", action="store_true", help="exit with 1 on warnings too")
    parser.add_argument(
        "--ignore",
        action="extend",
        type=_finding_names,
        default=[],
        metavar="NAMES",
        help="leave out these findings, separated by commas",
    )
    parser.add_argument(
        "--large",
        type=byte_count,
        default=LARGE,
        metavar="SIZE",
        help=f"from which size a tensor is large (default: {spell_bytes(LARGE)})",
    )
    parser.add_argument("--json", action="store_true", help="write the findings to stdout as JSON")
    return parser


def main(arguments: Sequence[str]) -> int:
    options = _parser().read(arguments)
    findings = _findings(options)
    if options.json:
        document = {"version": JSON_VERSION, "findings": [found.to_json() for found in findings]}
        write_text("-", json.dumps(document, indent=2) + "\n")
    else:
        show_diagnostics(findings)
    return int(any(options.werror or found.severity == "error" for found in findings))


def _finding_names(text: str) -> set[str]:
    try:
        return ignorable(name.strip() for name in text.split(","))
    except Error as error:
        raise ArgumentTypeError(error.diagnostics[0].message) from None


def _findings(options: Namespace) -> list[Finding]:
    progress = Progress()
    try:
        source = read_source(options.input)
        with progress.stage("parse and verify"):
            module = parse_source(source, options.allow_unregistered_dialect)
    except Error as error:
        return [Finding.of("invalid", fault) for fault in error.diagnostics]
    with progress.stage("check"):
        return [
            finding
            for program in chosen_modules(module, options)
            for finding in check(
                program, ignore=options.ignore, large=options.large, observers=[progress]
            )
        ]

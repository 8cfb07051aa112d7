"""`meshir check`: find sharded programs that are valid but wrong."""

from __future__ import annotations

import json
from argparse import ArgumentTypeError, Namespace, RawDescriptionHelpFormatter
from collections.abc import Sequence

from meshir.advice.check.checker import ANY_HARDWARE, LARGE, check, ignorable
from meshir.advice.check.findings import KINDS, Finding, Findings
from meshir.cli.arguments import CommandParser, byte_count
from meshir.cli.files import chosen_modules, read_source, write_text
from meshir.cli.progress import Progress
from meshir.cli.terminal import show_diagnostics
from meshir.ir.diagnostics import Error
from meshir.ir.locations import TextLocation
from meshir.ir.spelling import spell_bytes
from meshir.parser import parse_source
from meshir.passes.planning.hardware import HARDWARE_HELP, load_hardware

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
    parser.add_argument(
        "--hardware",
        help=f"{HARDWARE_HELP}, to weigh costs on (default: what holds on any accelerator)",
    )
    parser.add_argument("--fix", metavar="OUT.mlir", help="write the program with all fixes made")
    parser.add_argument("--json", action="store_true", help="write the findings to stdout as JSON")
    return parser


def main(arguments: Sequence[str]) -> int:
    options = (parser := _parser()).read(arguments)
    parser.protect_inputs(options, options.fix, options.hardware)
    if options.fix == "-" and options.json:
        parser.error("--fix and --json cannot both write to standard output")
    findings, checked = _checked(options)
    if options.json:
        document = {"version": JSON_VERSION, "findings": [found.to_json() for found in findings]}
        write_text("-", json.dumps(document, indent=2) + "\n")
    else:
        show_diagnostics(findings)
    if options.fix and not any(found.name == "invalid" for found in findings):
        write_text(options.fix, "".join(map(_fixed_text, checked)))
    return int(any(options.werror or found.severity == "error" for found in findings))


def _finding_names(text: str) -> set[str]:
    try:
        return ignorable(name.strip() for name in text.split(","))
    except Error as error:
        raise ArgumentTypeError(error.diagnostics[0].message) from None


def _fixed_text(findings: Findings) -> str:
    """With locations only if the input has some of its own."""
    places = (op.location for op in findings.module.walk())
    is_located = any(isinstance(place, TextLocation) and place.origin for place in places)
    return findings.fixed().to_text(debug_info=is_located).rstrip("\n") + "\n"


def _checked(options: Namespace) -> tuple[list[Finding], list[Findings]]:
    """All findings, and those of each module."""
    progress = Progress()
    hardware = load_hardware(options.hardware) if options.hardware else ANY_HARDWARE
    try:
        source = read_source(options.input)
        with progress.stage("parse and verify"):
            module = parse_source(source, options.allow_unregistered_dialect)
    except Error as error:
        return [Finding.of("invalid", fault) for fault in error.diagnostics], []
    with progress.stage("check"):
        settings = {"ignore": options.ignore, "large": options.large, "hardware": hardware}
        programs = chosen_modules(module, options)
        checked = [check(program, **settings, observers=[progress]) for program in programs]
    return [finding for findings in checked for finding in findings], checked

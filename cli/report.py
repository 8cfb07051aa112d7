"""`meshir report`: memory, flops and collectives per device."""

from __future__ import annotations

import json
import os
from argparse import ArgumentTypeError, Namespace
from collections.abc import Sequence
from typing import NamedTuple

from meshir.advice.report.data import Report
from meshir.advice.report.measure import make_entry, report
from meshir.advice.report.mesh_sizes import with_mesh_sizes
from meshir.cli.arguments import CommandParser, byte_count, whole_number
from meshir.cli.files import chosen_module, read_source, write_text
from meshir.cli.progress import Progress
from meshir.cli.reporting.schema import comparison_json, report_json
from meshir.cli.reporting.tables import heading, report_tables
from meshir.cli.reporting.text import show_tables
from meshir.dialects.builtin import Module
from meshir.ir import diagnostics
from meshir.ir.diagnostics import Diagnostic, Error
from meshir.ir.locations import UNKNOWN_LOCATION, Source
from meshir.ir.spelling import spell_bytes
from meshir.parser import parse_source
from meshir.passes.planning.hardware import DEFAULT_HARDWARE, HARDWARE_HELP, Hardware, load_hardware
from meshir.passes.sharding.foreign.entry import with_sdy_shardings


class _Measured(NamedTuple):
    source: Source
    module: Module
    report: Report


def _parser() -> CommandParser:
    parser = CommandParser(
        "meshir report",
        "Show what a sharded program costs each device: memory, flops, collectives and time.",
        "BYTES is a number with an optional unit, as in 80GB or 1.5GiB.",
    )
    parser.add_input()
    add = parser.add_argument
    add("--entry", default="main", metavar="NAME", help="default: main")
    add("--mesh", type=_sizes, metavar="AXIS=SIZE,...", help="give mesh axes other sizes")
    add("--hardware", default=DEFAULT_HARDWARE, help=f"{HARDWARE_HELP} (default: %(default)s)")
    add("-p", "--passes", default="", help="run these on the device's program, then measure it")
    add("--against", metavar="FILE", help="show what has changed from this other program")
    add("--max-memory", type=byte_count, metavar="BYTES", help="fail if a device needs more")
    add("--max-traffic", type=byte_count, metavar="BYTES", help="fail if a device sends more")
    add("--top", type=whole_number, default=12, metavar="N", help="rows in a table; 0 for all")
    add("--json", action="store_true", help="print JSON in place of tables")
    add("--html", metavar="FILE", help="also write a self-contained page")
    return parser


def _sizes(text: str) -> dict[str, int]:
    sizes: dict[str, int] = {}
    for item in text.split(","):
        name, _, size = map(str.strip, item.rpartition("="))
        if not name:
            raise ArgumentTypeError(f"'{item}' must be AXIS=SIZE, as in data=64,model=8")
        if name in sizes:
            raise ArgumentTypeError(f"axis '{name}' is given twice")
        if not size.isdigit() or not whole_number(size):
            raise ArgumentTypeError(f"the size in '{item}' must be a whole number, 1 or more")
        sizes[name] = int(size)
    return sizes


def _read_options(arguments: Sequence[str]) -> Namespace:
    parser = _parser()
    options = parser.read(arguments)
    if options.input == options.against == "-":
        parser.error("only one of the two programs can come from standard input")
    if options.html == "-" and options.json:
        parser.error("--json and --html - cannot both go to standard output")
    parser.protect_inputs(options, options.html, options.against, options.hardware, options.passes)
    return options


def main(arguments: Sequence[str]) -> int:
    options, progress = _read_options(arguments), Progress()
    hardware = load_hardware(options.hardware)
    source, module, found = _measure(options.input, options, hardware, progress)
    baseline, other = None, ""
    if options.against is not None:
        other_source, _, baseline = _measure(options.against, options, hardware, progress)
        other = other_source.filename
    tables = report_tables(found, baseline, other)
    if options.html is not None:
        from meshir.cli.reporting.page import page

        with progress.stage("explaining every value"):
            make_entry(module, options.entry)
            text = page(source, module, found, tables, [progress])
        write_text(options.html, text)
    if options.json:
        document = report_json(found, source.filename)
        document["against"] = baseline and comparison_json(found, baseline, other)
        write_text("-", json.dumps(document, indent=2) + "\n")
    elif options.html != "-":
        shown = [table.shortened(options.top) for table in tables]
        show_tables(f"{source.filename}: {heading(found)}", shown)
    _check_limits(found, options)
    return 0


def _measure(path: str, options: Namespace, hardware: Hardware, progress: Progress) -> _Measured:
    source = read_source(path)
    with progress.stage(f"measuring {diagnostics.printable(os.path.basename(source.filename))}"):
        module = parse_source(source, options.allow_unregistered_dialect)
        module = with_sdy_shardings(chosen_module(module, options))
        if options.mesh:
            module = with_mesh_sizes(module, options.mesh)
        found = report(
            module,
            hardware=hardware,
            entry=options.entry,
            passes=options.passes,
            timeline=options.html is not None,
            observers=[progress],
        )
    return _Measured(source, module, found)


def _check_limits(found: Report, options: Namespace) -> None:
    limits = [
        ("--max-memory", options.max_memory, "needs", found.memory.peak),
        ("--max-traffic", options.max_traffic, "sends", found.traffic),
    ]
    faults = [
        Diagnostic(
            "error",
            UNKNOWN_LOCATION,
            f"each device {verb} {spell_bytes(used)}, which is {spell_bytes(used - limit)} more "
            f"than the {spell_bytes(limit)} of {flag}",
        )
        for flag, limit, verb, used in limits
        if limit is not None and used > limit
    ]
    if faults:
        raise Error(faults)
    if found.unknown and any(limit is not None for _, limit, _, _ in limits):
        doubt = f"the limits hold for what was counted, but {found.unknown[0]} is not known"
        diagnostics.report(Diagnostic("warning", UNKNOWN_LOCATION, doubt))

"""`meshir report`: memory, flops and collectives per device."""

from __future__ import annotations

import json
import os
import re
from argparse import ArgumentTypeError, Namespace
from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import NamedTuple

from meshir.advice.report.data import Report
from meshir.advice.report.measure import make_entry, report
from meshir.advice.report.mesh_sizes import with_mesh_sizes
from meshir.advice.report.tables import TOP, how_to_give, report_tables
from meshir.advice.report.verdict import heading, verdict
from meshir.cli.arguments import CommandParser, axis_sizes, byte_count, whole_number
from meshir.cli.files import chosen_module, read_source, write_text
from meshir.cli.progress import Progress
from meshir.cli.reporting.schema import comparison_json, report_json
from meshir.cli.reporting.text import show_report
from meshir.dialects.builtin import Module
from meshir.ir import diagnostics
from meshir.ir.diagnostics import Diagnostic, Error
from meshir.ir.locations import Source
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
    add("--mesh", type=axis_sizes, metavar="AXIS=SIZE,...", help="give mesh axes other sizes")
    add("--hardware", default=DEFAULT_HARDWARE, help=f"{HARDWARE_HELP} (default: %(default)s)")
    add("--partitioner", choices=("xla", "meshir"), default="xla", help="whose (default: xla)")
    add(
        "--attention",
        choices=("written", "fused"),
        default="written",
        help="cost attention as it is written (the default), or as a flash kernel",
    )
    add(
        "--trip-count",
        type=_trip_count,
        action="append",
        default=[],
        metavar="[LINE=]N",
        help="for the loop on that line, or for all whose count is not known",
    )
    add(
        "--flops",
        type=_flops,
        action="append",
        default=[],
        metavar="TARGET=N",
        help="of one run of a custom call on a device; a line may stand for the target",
    )
    add("--compile", action="store_true", help="also compile with jaxlib, and show XLA's figures")
    add("-p", "--passes", default="", help="run these on the device's program, then measure it")
    add("--against", metavar="FILE", help="show what has changed from this other program")
    add("--max-memory", type=byte_count, metavar="BYTES", help="fail if a device needs more")
    add("--max-traffic", type=byte_count, metavar="BYTES", help="fail if a device sends more")
    add("--top", type=whole_number, default=TOP, metavar="N", help="rows in a table; 0 for all")
    add("--json", action="store_true", help="print JSON in place of tables")
    add("--html", metavar="FILE", help="also write a self-contained page")
    return parser


def _trip_count(text: str) -> tuple[int | None, int]:
    line, equals, count = text.rpartition("=")
    return whole_number(line) if equals else None, whole_number(count)


def _flops(text: str) -> tuple[int | str, int]:
    if not (found := re.fullmatch(r"@?(.+)=([0-9]{1,24}(\.[0-9]+)?(e[0-9]{1,2})?)", text)):
        raise ArgumentTypeError(f"'{text}' must be TARGET=N or LINE=N, as in my_kernel=2e9")
    op = found[1]
    return whole_number(op) if op.isdecimal() else op, int(Decimal(found[2]))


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
    source, module, found = _measure(options, hardware, progress)
    baseline, other = None, ""
    if options.against is not None:
        other_source, _, baseline = _measure(_for_baseline(options), hardware, progress)
        other = other_source.filename
    tables = report_tables(found, baseline, other)
    if options.html is not None:
        from meshir.advice.check.checker import check
        from meshir.cli.reporting.page import page

        make_entry(module, options.entry)
        with progress.stage("check"):
            findings = check(module, hardware=hardware, observers=[progress])
        with progress.stage("explaining every value"):
            text = page(source, module, found, tables, findings, [progress])
        write_text(options.html, text)
    if options.json:
        document = report_json(found, source.filename)
        document["against"] = baseline and comparison_json(found, baseline, other)
        write_text("-", json.dumps(document, indent=2) + "\n")
    elif options.html != "-":
        shown = [table.shortened(options.top) for table in tables]
        show_report(f"{source.filename}: {heading(found)}", verdict(found), shown)
    if faults := list(_broken_limits(found, options)):
        raise Error(faults)
    return 0


def _for_baseline(options: Namespace) -> Namespace:
    """Lines and targets are those of the first file, and only that is compiled."""
    trip_count = [(line, count) for line, count in options.trip_count if line is None]
    own = {"input": options.against, "trip_count": trip_count, "flops": [], "compile": False}
    return Namespace(**vars(options) | own)


def _measure(options: Namespace, hardware: Hardware, progress: Progress) -> _Measured:
    source = read_source(options.input)
    with progress.stage(f"measuring {diagnostics.printable(os.path.basename(source.filename))}"):
        module = parse_source(source, options.allow_unregistered_dialect)
        module = with_sdy_shardings(chosen_module(module, options))
        if options.mesh:
            module = with_mesh_sizes(module, options.mesh)
        found = report(
            module,
            hardware=hardware,
            entry=options.entry,
            partitioner=options.partitioner,
            attention=options.attention,
            trip_count=dict(options.trip_count),
            flops=dict(options.flops),
            passes=options.passes,
            compile=options.compile,
            timeline=options.html is not None,
            observers=[progress],
        )
    return _Measured(source, module, found)


def _broken_limits(found: Report, options: Namespace) -> Iterator[Diagnostic]:
    """Those too that a part which was not counted could break."""
    for figure, limit, verb, used in (
        ("memory", options.max_memory, "needs", found.memory.peak),
        ("traffic", options.max_traffic, "sends", found.traffic),
    ):
        if limit is None:
            continue
        bound = f"the {spell_bytes(limit)} of --max-{figure}"
        gaps = [gap for gap in found.gaps if figure in gap.figures]
        if used > limit:
            excess = f"which is {spell_bytes(used - limit)} more than {bound}"
            yield Diagnostic("error", None, f"each device {verb} {spell_bytes(used)}, {excess}")
        elif gaps:
            doubt = f"each device {verb} at least {spell_bytes(used)}, and may exceed {bound}"
            fault = Diagnostic("error", None, doubt)
            for gap in gaps[:3]:
                fault.note(None, f"{gap.what} is not known{how_to_give(gap)}")
            yield fault

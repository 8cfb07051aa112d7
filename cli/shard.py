"""`meshir shard`: find the shardings, and the mesh."""

from __future__ import annotations

from argparse import ArgumentTypeError
from collections.abc import Sequence

from meshir.advice.search.plans.choosing import DEFAULT_EFFORT, shard
from meshir.cli.arguments import CommandParser, axis_sizes, byte_count, whole_number
from meshir.cli.files import chosen_module, read_source, write_text
from meshir.cli.progress import Progress
from meshir.cli.terminal import say
from meshir.parser import parse_source
from meshir.passes.planning.hardware import DEFAULT_HARDWARE, HARDWARE_HELP, load_hardware


def _parser() -> CommandParser:
    parser = CommandParser(
        "meshir shard",
        "Find the shardings with the shortest predicted step that fits in memory.",
        "BYTES is a number with an optional unit, as in 80GB or 1.5GiB.",
    )
    parser.add_input()
    add = parser.add_argument
    add("-o", "--output", default="-", metavar="FILE", help="default: stdout")
    add("--emit", choices=("mlir", "python"), default="mlir", help="the program, or JAX to paste")
    add("--entry", default="main", metavar="NAME", help="default: main")
    add("--mesh", type=axis_sizes, metavar="AXIS=SIZE,...", help="in place of the file's mesh")
    add("--devices", type=_positive, metavar="N", help="choose a mesh of so many devices")
    add("--hardware", default=DEFAULT_HARDWARE, help=f"{HARDWARE_HELP} (default: %(default)s)")
    add("--max-memory", type=byte_count, metavar="BYTES", help="default: the device's")
    add("--revise", action="store_true", help="drop the file's annotations first")
    add(
        "--effort",
        type=_positive,
        default=DEFAULT_EFFORT,
        metavar="N",
        help="the search may do N units of work (default: %(default)s)",
    )
    return parser


def _positive(text: str) -> int:
    if not text.isdecimal() or not whole_number(text):
        raise ArgumentTypeError(f"'{text}' must be a whole number, 1 or more")
    return int(text)


def main(arguments: Sequence[str]) -> int:
    parser, progress = _parser(), Progress()
    options = parser.read(arguments)
    if options.mesh and options.devices:
        parser.error("--mesh gives the mesh and --devices has it chosen; use one of them")
    if options.max_memory == 0:
        parser.error("--max-memory must be more than 0")
    parser.protect_inputs(options, options.output, options.hardware)
    hardware, source = load_hardware(options.hardware), read_source(options.input)
    with progress.stage("shard"):
        module = chosen_module(parse_source(source, options.allow_unregistered_dialect), options)
        plan = shard(
            module,
            mesh=options.mesh,
            devices=options.devices,
            hardware=hardware,
            max_memory=options.max_memory,
            revise=options.revise,
            effort=options.effort,
            entry=options.entry,
            stage=progress.stage,
        )
        is_located = "loc(" in source.text  # so that other commands still know the Python lines
        text = (
            plan.to_python() if options.emit == "python" else plan.module.to_text(False, is_located)
        )
    write_text(options.output, text)
    say(f"{source.filename}: {plan}")
    return 0

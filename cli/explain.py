"""`meshir explain`: say why a value is sharded the way it is."""

from __future__ import annotations

import sys
from collections.abc import Sequence

from meshir.advice.explain.query import answer
from meshir.advice.explain.view import ExplanationView
from meshir.cli.arguments import CommandParser
from meshir.cli.files import chosen_module, read_source, write_text
from meshir.cli.progress import Progress
from meshir.cli.terminal import uses_colour
from meshir.parser import parse_source
from meshir.passes.sharding.foreign.entry import with_sdy_shardings


def _parser() -> CommandParser:
    parser = CommandParser(
        "meshir explain",
        "Say where each axis of a value's sharding came from, why its other dimensions are whole, "
        "and which device holds which block.",
        "VALUE is a line of Python such as model.py:86, part of a parameter's name such as "
        "mlp/kernel, a name such as x or %x, or a line number in the file. To choose among "
        "values of one name, write @function:%x or %x:LINE. result0 is the entry's first result.",
    )
    parser.add_input()
    parser.add_argument("value", nargs="?", metavar="VALUE", help="a value's name, or a line")
    parser.add_argument(
        "--all", action="store_true", help="abbreviate nothing: every step, call and obstacle"
    )
    return parser


def main(arguments: Sequence[str]) -> int:
    parser = _parser()
    options = parser.read(arguments)
    if options.value is None:
        parser.error("give a file, or - for standard input, and then a value or a line number")
    source, progress = read_source(options.input), Progress()
    with progress.stage("parse and verify"):
        module = parse_source(source, options.allow_unregistered_dialect)
        module = with_sdy_shardings(chosen_module(module, options))
    with progress.stage("propagate"):
        found = answer(module, options.value, [progress])
    view = ExplanationView(found.stacks, options.all)
    if sys.stdout.isatty():
        view.show(found, uses_colour(sys.stdout))
    else:
        write_text("-", view.text(found) + "\n")
    return 0

"""`meshir explain`: say why a value is sharded the way it is."""

from __future__ import annotations

from collections.abc import Sequence

from meshir.cli.arguments import CommandParser
from meshir.cli.explain_view import ExplanationView
from meshir.cli.files import chosen_module, read_source
from meshir.cli.progress import Progress
from meshir.parser import parse_source
from meshir.passes.inspect.explainer import Explainer
from meshir.passes.inspect.names import ValueNames
from meshir.passes.sharding.foreign.entry import with_sdy_shardings


def _parser() -> CommandParser:
    parser = CommandParser(
        "meshir explain",
        "Say where each axis of a value's sharding came from, why its other dimensions are whole, "
        "and which device holds which block.",
        "VALUE is a name such as x, %x or JAX's params['w'], or a line number. To choose among "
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
        values = ValueNames(module).find(options.value)
        explainer = Explainer(module, [progress])
        explanations = [explainer.explain(value) for value in values]
    ExplanationView(options.all).show(explanations)
    return 0

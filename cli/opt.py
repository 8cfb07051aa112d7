"""`meshir opt`: parse, verify, run passes and print, with the habits of mlir-opt."""

from __future__ import annotations

import re
import sys
from argparse import Namespace
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from meshir.cli.arguments import CommandParser, UsageError
from meshir.cli.files import read_source, write_text
from meshir.cli.observers import IrDump, Statistics, Timing
from meshir.cli.progress import Progress
from meshir.cli.terminal import show_diagnostics
from meshir.ir.diagnostics import Diagnostic, Error, collect_diagnostics
from meshir.ir.locations import Source
from meshir.parser import parse_source
from meshir.passes.base import Pass
from meshir.passes.manager import Observer, PassManager
from meshir.passes.pipeline_text import PipelineError, parse_pipeline
from meshir.passes.registry import all_passes, find_pass, pass_names

_SPLIT_MARKER = "// -----"
_SWITCHES = {
    "--list-passes": "list the passes with their options",
    "--split-input-file": f"treat each part between '{_SPLIT_MARKER}' lines as a file of its own",
    "--verify-diagnostics": "check diagnostics against the file's expected-error comments",
    "--verify-each": "verify after every pass inside pipelines too",
    "--verify-values": "run the program around each pass, and fail if a result changes",
    "--strict": "reject manual axes that are unsorted or left out of in and out shardings",
    "--mlir-print-op-generic": "print the generic form",
    "--mlir-print-debuginfo": "print locations",
    "--mlir-print-ir-before-all": "print the module to stderr before each pass",
    "--mlir-print-ir-after-all": "print the module to stderr after each pass",
    "--mlir-timing": "show how long each stage took",
    "--mlir-pass-statistics": "count what each pass and pattern did",
}


class _OptParser(CommandParser):
    def __init__(self) -> None:
        super().__init__(
            "meshir opt",
            "Parse and verify MLIR, run passes on it, and print it.",
            'Every pass is also a flag, run in the order given: --cse, --NAME="option=value".',
        )
        self.add_input()
        self.add_argument("-o", dest="output", default="-", metavar="FILE", help="default: stdout")
        self.add_argument(
            "-p",
            "--pass-pipeline",
            action="append",
            default=[],
            metavar="PASSES",
            help="passes to run, as in 'cse,sdy-basic-propagate{conservative-propagation=true}'",
        )
        for switch, summary in _SWITCHES.items():
            self.add_argument(switch, action="store_true", help=summary)
        for when in ("before", "after"):
            self.add_argument(
                f"--mlir-print-ir-{when}",
                default="",
                metavar="PASSES",
                help=f"print the module to stderr {when} these passes",
            )

    def other_flags(self) -> Iterable[str]:
        return (f"--{name}" for name in pass_names())

    def with_two_dashes(self, argument: str) -> str:
        """A pass used as a flag becomes a pipeline, which keeps all of them in order."""
        argument = super().with_two_dashes(argument)
        flag, _, options = argument.partition("=")
        if flag[:1] == "-" != flag and not self.is_flag(flag) and find_pass(flag.lstrip("-")):
            return f"--pass-pipeline={flag.lstrip('-')}{{{options}}}"
        if re.fullmatch(r"-[op][a-z]*-[a-z-]+|-(opt|par|pip|pla)[a-z]+", flag):
            return f"-{argument}"  # a misspelt long flag, not -o or -p with its value attached
        return argument


def main(arguments: Sequence[str]) -> int:
    options = _OptParser().read(arguments)
    if options.list_passes:
        write_text("-", "".join(map(_describe, all_passes())))
        return 0
    try:
        passes = [found for text in options.pass_pipeline for found in parse_pipeline(text)]
    except PipelineError as error:
        raise UsageError(error.diagnostics) from None
    job = _Job(options, passes)
    with job.timing.stage("read"):
        source = read_source(options.input)
    outputs = [
        job.process(part) for part in (_split(source) if options.split_input_file else [source])
    ]
    # With --split-input-file the parts that worked are still shown, but no file is left behind.
    if not job.failed or options.output == "-":
        write_text(options.output, f"{_SPLIT_MARKER}\n".join(outputs))
    for report, is_wanted in (
        (job.statistics, options.mlir_pass_statistics),
        (job.timing, options.mlir_timing),
    ):
        if is_wanted:
            print(report, file=sys.stderr)
    return int(job.failed)


class _Job:
    def __init__(self, options: Namespace, passes: Sequence[Pass[Any]]) -> None:
        self.options = options
        self.passes = passes
        self.timing, self.statistics = Timing(), Statistics()
        self.failed = False
        self.progress = Progress()
        dumps = (value for name, value in vars(options).items() if name.startswith("mlir_print_ir"))
        self.progress.is_enabled &= not any(dumps)  # they go to the same stream

    def process(self, source: Source) -> str:
        """The output for one source, or "" after showing what is wrong with it."""
        diagnostics: list[Diagnostic]
        with collect_diagnostics() as diagnostics:
            try:
                with self.progress.stage("meshir opt"):
                    output = self._transform(source)
            except Error as error:
                output = ""
                diagnostics += error.diagnostics
                self.timing.abandon()
        if self.options.verify_diagnostics:
            from meshir.cli.expectations import mismatches

            diagnostics = mismatches(source, diagnostics)
        self.failed |= any(found.severity == "error" for found in diagnostics)
        show_diagnostics(diagnostics)
        return output

    def _transform(self, source: Source) -> str:
        options = self.options
        form = options.mlir_print_op_generic, options.mlir_print_debuginfo
        with self.timing.stage("parse and verify"), self.progress.stage("parse and verify"):
            module = parse_source(source, options.allow_unregistered_dialect)
            if options.strict:
                from meshir.dialects.sdy.strict import strict_faults

                if faults := strict_faults(module):
                    raise Error(faults)
        before = "*" if options.mlir_print_ir_before_all else options.mlir_print_ir_before
        after = "*" if options.mlir_print_ir_after_all else options.mlir_print_ir_after
        observers: list[Observer] = [IrDump(before.split(","), after.split(","), *form)]
        observers += [self.statistics, self.timing, self.progress]
        if options.verify_values:
            from meshir.cli.verify_values import VerifyValues

            observers.insert(0, VerifyValues())
        PassManager(observers, options.verify_each or options.verify_values).run(
            module, self.passes
        )
        with self.timing.stage("print"), self.progress.stage("print"):
            return module.to_text(*form)


def _split(source: Source) -> Iterator[Source]:
    line = 1
    for part in re.split(rf"(?m)^[ \t]*{_SPLIT_MARKER}-*[ \t]*$", source.text):
        yield Source(part, source.filename, line)
        line += part.count("\n")


def _describe(cls: type[Pass[Any]]) -> str:
    lines = [f"{cls.name}: {cls.summary()}"]
    lines += (f"    {found.usage(key)}: {found.help}" for key, found in cls.options.items())
    return "\n".join(lines) + "\n"

"""`meshir opt`: parse, verify, run passes and print, with the habits of mlir-opt."""

from __future__ import annotations

import re
from argparse import Namespace
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from meshir.cli.arguments import CommandParser, UsageError
from meshir.cli.files import chosen_modules, read_source, write_text
from meshir.cli.observers import IrDump, Statistics, Timing
from meshir.cli.progress import Progress
from meshir.cli.terminal import say, show_diagnostics
from meshir.ir.diagnostics import Diagnostic, Error, collect_diagnostics
from meshir.ir.locations import Source
from meshir.ir.operation import Operation
from meshir.parser import parse_source
from meshir.passes.base import Pass
from meshir.passes.manager import Observer, PassManager
from meshir.passes.modules import taken_apart
from meshir.passes.pipeline_text import PipelineError, parse_pipeline
from meshir.passes.registry import all_passes, find_pass, pass_names
from meshir.printer import to_text

_SPLIT_MARKER = "// -----"
_SWITCHES = {
    "--list-passes": "list the passes with their options",
    "--verify-each": "verify after every pass inside pipelines too",
    "--verify-values": "run the program around each pass, and fail if a result changes",
    "--strict": "reject short forms, and manual axes that are unsorted or left out of shardings",
    "--mlir-print-op-generic": "print the generic form",
    "--mlir-print-debuginfo": "print locations",
    "--mlir-print-local-scope": "print locations where they are used, without aliases",
    "--mlir-disable-threading": "does nothing: passes run on one thread",
    "--mlir-print-ir-before-all": "print the module to stderr before each pass",
    "--mlir-print-ir-after-all": "print the module to stderr after each pass",
    "--mlir-print-ir-after-change": "skip the dump after a pass that changed nothing",
    "--mlir-timing": "show how long each stage took",
    "--mlir-pass-statistics": "count what each pass and pattern did",
}
# What a flag means without `=VALUE`. Unlike in argparse, the next word is never its value.
_IMPLIED = {"--split-input-file": _SPLIT_MARKER, "--verify-diagnostics": "all"}
_TRUTH = {"true": True, "1": True, "false": False, "0": False}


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
        self.add_argument(
            "--split-input-file",
            metavar="[=MARKER]",
            help=f"treat each part between '{_SPLIT_MARKER}' lines as a file of its own",
        )
        self.add_argument(
            "--verify-diagnostics",
            choices=("all", "only-expected"),
            metavar="[=only-expected]",
            help="check diagnostics against the file's expected-error comments",
        )
        for when in ("before", "after"):
            self.add_argument(
                f"--mlir-print-ir-{when}",
                action="extend",
                type=lambda names: names.split(","),
                default=[],
                metavar="PASSES",
                help=f"print the module to stderr {when} these passes",
            )

    def other_flags(self) -> Iterable[str]:
        return (f"--{name}" for name in pass_names())

    def read(self, arguments: Sequence[str]) -> Namespace:
        """A switch may be given `=true` or `=false`, and its last mention counts."""
        kept: list[str] = []
        for argument in map(self.normalized, arguments):
            flag, _, value = argument.partition("=")
            is_switch = flag in _SWITCHES or flag == "--allow-unregistered-dialect"
            if is_switch and (is_on := _TRUTH.get(value.lower())) is not None:
                kept = [word for word in kept if word != flag] + [flag] * is_on
            else:
                kept.append(argument)
        return super().read(kept)

    def normalized(self, argument: str) -> str:
        """A pass used as a flag becomes a pipeline, which keeps all of them in order."""
        argument = super().normalized(argument)
        flag, _, options = argument.partition("=")
        if flag in _IMPLIED:
            return f"{flag}={options or _IMPLIED[flag]}"
        if flag[:1] == "-" != flag and flag not in self.flags and find_pass(flag.lstrip("-")):
            return f"--pass-pipeline={flag.lstrip('-')}{{{options}}}"
        if re.fullmatch(r"-[op][a-z]*-[a-z-]+|-(opt|par|pip|pla)[a-z]+", flag):
            return f"-{argument}"  # a misspelt long flag, not -o or -p with its value attached
        return argument


def main(arguments: Sequence[str]) -> int:
    parser = _OptParser()
    options = parser.read(arguments)
    with_options = (text for text in options.pass_pipeline if "=" in text)
    parser.protect_inputs(options, options.output, *with_options, in_place=options.module is None)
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
    marker = options.split_input_file
    outputs = [job.process(part) for part in (_split(source, marker) if marker else [source])]
    # With --split-input-file the parts that worked are still shown, but no file is left behind.
    if not job.failed or options.output == "-":
        write_text(options.output, f"{marker}\n".join(outputs))
    for report, is_wanted in (
        (job.statistics, options.mlir_pass_statistics),
        (job.timing, options.mlir_timing),
    ):
        if is_wanted:
            say(report)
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

            only_expected = self.options.verify_diagnostics == "only-expected"
            diagnostics = mismatches(source, diagnostics, only_expected)
        self.failed |= any(found.severity == "error" for found in diagnostics)
        show_diagnostics(diagnostics)
        return output

    def _transform(self, source: Source) -> str:
        options = self.options
        with self.timing.stage("parse and verify"), self.progress.stage("parse and verify"):
            module = parse_source(source, options.allow_unregistered_dialect, strict=options.strict)
            if options.module is not None:
                (module,) = chosen_modules(module, options)
            if options.strict:
                from meshir.dialects.sdy.strict import strict_faults

                if faults := strict_faults(module):
                    raise Error(faults)
        before = ["*"] if options.mlir_print_ir_before_all else options.mlir_print_ir_before
        after = ["*"] if options.mlir_print_ir_after_all else options.mlir_print_ir_after
        observers: list[Observer] = [
            IrDump(before, after, self._to_text, options.mlir_print_ir_after_change)
        ]
        observers += [self.statistics, self.timing, self.progress]
        if options.verify_values:
            from meshir.cli.verify_values import VerifyValues

            observers.insert(0, VerifyValues())
        manager = PassManager(observers, options.verify_each or options.verify_values)
        with taken_apart(module) as programs:
            for program in programs:
                manager.run(program, self.passes)
        with self.timing.stage("print"), self.progress.stage("print"):
            return self._to_text(module)

    def _to_text(self, module: Operation) -> str:
        options = self.options
        form = options.mlir_print_op_generic, options.mlir_print_debuginfo
        return to_text(module, *form, inline_locations=options.mlir_print_local_scope)


def _split(source: Source, marker: str) -> Iterator[Source]:
    """What follows a marker on its line stays, as a comment: it may hold an expectation."""
    line, comment = 1, ""
    for part in re.split(rf"(?m)^[ \t]*{re.escape(marker)}", source.text):
        yield Source(comment + part, source.filename, line)
        line, comment = line + part.count("\n"), "//"


def _describe(cls: type[Pass[Any]]) -> str:
    lines = [f"{cls.name}: {cls.summary()}"]
    lines += (f"    {found.usage(key)}: {found.help}" for key, found in cls.options.items())
    return "\n".join(lines) + "\n"

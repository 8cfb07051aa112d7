"""`meshir run`: run a program on NumPy, a simulated mesh or XLA."""

from __future__ import annotations

from argparse import ArgumentTypeError, BooleanOptionalAction, Namespace
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from meshir.cli.arguments import CommandParser, whole_number
from meshir.cli.files import chosen_module, output_file, read_module, write_text
from meshir.cli.run_inputs import add_input_flags, gather_inputs
from meshir.dialects.builtin import Module
from meshir.ir.arrays import Array, type_of
from meshir.ir.devices import check_device_limit, device_count
from meshir.ir.diagnostics import Diagnostic, Error, report
from meshir.ir.spelling import comma_separated, counted
from meshir.passes.analysis import Analyses
from meshir.passes.call_graph import CallGraph
from meshir.passes.sharding.foreign.entry import with_sdy_shardings
from meshir.runtime.array_files import write_array, write_arrays
from meshir.runtime.interpreter import Interpreter, find_entry
from meshir.runtime.shape_checks import has_static_shapes
from meshir.runtime.values import leaves

_MAX_JOBS = 1024


def _parser() -> CommandParser:
    parser = CommandParser(
        "meshir run",
        "Run a function, and print or save its results.",
        "ARG is the name or the position of an argument. Inputs that are not given are random.",
    )
    parser.add_input()
    parser.add_argument("--entry", default="main", metavar="NAME", help="default: main")
    add_input_flags(parser)
    parser.add_argument(
        "-o",
        dest="output",
        type=_output_path,
        default="-",
        metavar="FILE",
        help="save the results to an .npz file, or a single one to an .npy file",
    )
    parser.add_argument("--backend", choices=("numpy", "xla"), default="numpy")
    parser.add_argument(
        "--partition",
        action=BooleanOptionalAction,
        help="run the partitioned program (default: with --backend xla, if there is a mesh)",
    )
    parser.add_argument(
        "--compare",
        action="store_true",
        help="run both the partitioned and the whole program, and report how far they differ",
    )
    parser.add_argument(
        "--max-ops", type=whole_number, metavar="N", help="stop after running this many ops"
    )
    how = parser.add_mutually_exclusive_group()
    how.add_argument("--jobs", type=_job_count, metavar="N", help="run ready ops on N threads")
    how.add_argument(
        "--arena",
        action="store_true",
        help="keep every value where the file's memory plan, or else a new one, puts it",
    )
    return parser


def main(arguments: Sequence[str]) -> int:
    parser = _parser()
    options = parser.read(arguments)
    parser.protect_inputs(options, options.output, *options.files)
    if options.backend == "xla" and options.max_ops is not None:
        parser.error("--max-ops works only with --backend numpy")
    if options.backend == "xla" and (options.jobs or options.arena):
        parser.error(f"--{'jobs' if options.jobs else 'arena'} works only with --backend numpy")
    if options.compare and (options.jobs or options.arena or options.partition is False):
        parser.error("--compare cannot be combined with --jobs, --arena or --no-partition")
    module = chosen_module(read_module(options.input, options.allow_unregistered_dialect), options)
    module = with_sdy_shardings(module)
    check_device_limit(module)
    Analyses(module).get(CallGraph).check_expansion()  # such a run would never end
    inputs, drawn = gather_inputs(find_entry(module, options.entry), options)
    if options.compare:
        _compare(module, inputs, drawn, options)
        return 0
    if _is_to_be_partitioned(module, options):
        from meshir.passes.partition.comparing import partitioned

        module = partitioned(module, options.entry)
    _write(_run(module, inputs, options), options.output)
    return 0


def _is_to_be_partitioned(module: Module, options: Namespace) -> bool:
    if options.partition is not None or options.backend != "xla":
        return bool(options.partition)
    return device_count(module) > 1 and has_static_shapes(module)


def _compare(module: Module, inputs: Sequence[Any], drawn: list[int], options: Namespace) -> None:
    from meshir.passes.partition.comparing import compare_partitioned
    from meshir.runtime.xla import evaluate_with_xla

    results, comparison, divergence, blank, is_tested = compare_partitioned(
        module,
        *inputs,
        entry=options.entry,
        run=evaluate_with_xla if options.backend == "xla" else None,
        drawn=drawn,
        seed=options.seed or 0,
        max_ops=options.max_ops,
    )
    location = find_entry(module, options.entry).location
    if not is_tested:
        error = Error.at(location, comparison.problem)
        raise (
            error.note(None, "give inputs that suit the program, with -i or --value")
            if blank
            else error
        )
    write_text("-", f"largest difference: {comparison.largest_difference:.3g}\n")
    if options.output != "-":
        _write(_numbered("result", results), options.output)
    if options.backend == "numpy" and device_count(module) == 1:
        report(
            Diagnostic("warning", location, "there is no mesh of several devices to partition for")
        )
    if blank:
        problem = f"result {comma_separated(blank[:8])} had only NaN or infinities to compare"
        report(Diagnostic("warning", location, problem))
    if comparison.agrees:
        return
    problem = f"partitioned, {comparison.problem}"
    if divergence is None:
        error = Error.at(location, problem)
        raise error.note(None, "on the simulated mesh, no op differs by more than rounding")
    raise divergence.op.error(f"is the first to differ: {divergence.problem}").note(None, problem)


def _output_path(path: str) -> str:
    if path != "-" and not path.endswith((".npy", ".npz")):
        raise ArgumentTypeError(f"'{path}' must end in .npz or .npy")
    return path


def _job_count(text: str) -> int:
    if not text.isdecimal() or not 1 <= whole_number(text) <= _MAX_JOBS:
        raise ArgumentTypeError(f"'{text}' must be a number of threads from 1 to {_MAX_JOBS}")
    return int(text)


def _interpreter(module: Module, options: Namespace) -> Interpreter:
    settings = {"seed": options.seed or 0, "max_ops": options.max_ops}
    if options.jobs:
        from meshir.runtime.jobs import ThreadedInterpreter

        return ThreadedInterpreter(module, options.jobs, **settings)
    if options.arena:
        from meshir.passes.planning.memory.plan import ensure_plan
        from meshir.runtime.arena import ArenaInterpreter

        ensure_plan(find_entry(module, options.entry))
        return ArenaInterpreter(module, **settings)
    return Interpreter(module, **settings)


def _run(module: Module, inputs: Sequence[Any], options: Namespace) -> dict[str, Array]:
    """The results by name, and after them whatever the program sent to the host."""
    if options.backend == "xla":
        from meshir.runtime.xla import evaluate_with_xla

        return _numbered("result", evaluate_with_xla(module, *inputs, entry=options.entry))
    interpreter = _interpreter(module, options)
    named = _numbered("result", interpreter.run(*inputs, entry=options.entry))
    for channel, messages in interpreter.host.outgoing.items():
        stem = "outfeed" if channel is None else f"channel{channel}_"
        named |= _numbered(stem, [array for message in messages for array in message])
    return named


def _numbered(stem: str, values: Sequence[Any]) -> dict[str, Array]:
    return {f"{stem}{index}": array for index, array in enumerate(leaves(values))}


def _write(results: Mapping[str, Array], path: str) -> None:
    if path == "-":
        write_text(path, "".join(map(_shown, results, results.values())))
    elif path.endswith(".npz"):
        with output_file(path) as file:
            write_arrays(file, results)
    elif len(results) == 1:
        with output_file(path) as file:
            write_array(file, *results.values())
    else:
        problem = f"an .npy file holds one array, not {counted(len(results), 'result')}"
        raise Error.at(None, f"{problem}; save to an .npz file")


def _shown(name: str, array: Array) -> str:
    return f"{name}: {type_of(array)}\n{np.array2string(array, max_line_width=100)}\n"

"""Fusion: kernels beside XLA's, memory traffic, and time.

Both compilers get the same program, without shardings so that XLA does not partition it; one with
a manual computation keeps them. Each op that launches work counts once for each place where it
stands: a loop's condition and body once, and every branch. Constants, views, tuples, collectives
and XLA's copies do not count. Memory traffic is the cost model's, before and after `fuse`.

The count says how far each side fuses, not how fast it runs: XLA generates CPU code for its
kernels, while meshir's are a plan, which XLA inlines when it runs the module.
"""

import re
import time
from collections.abc import Iterator

from inputs import Inputs
from measure import Bench, Row

import meshir
from meshir.dialects import sdy
from meshir.ir import Operation
from meshir.passes.analysis import Analyses
from meshir.passes.planning.cost import CostModel
from meshir.runtime.inputs import random_inputs
from meshir.runtime.interpreter import find_entry
from meshir.runtime.xla import XlaProgram

_COMPUTATION = re.compile(r"^(ENTRY )?%?([\w.-]+) \(.*\{\n((?:.*\n)*?)\}", re.MULTILINE)
_INSTRUCTION = re.compile(r"^ +(?:ROOT )?\S+ = .*? ([a-z][\w-]*)\((.*)", re.MULTILINE)
_CALLED = re.compile(r"(?:body|condition|to_apply|_computations?)=(\{.*?\}|[%\w.-]+)")
_CONTROL_FLOW = {"while", "conditional", "call"}
_NO_KERNEL = re.compile(
    "parameter|constant|tuple|get-tuple-element|bitcast|copy|after-all|opt-barrier"
    "|(all|collective)-.*|reduce-scatter"
)


def rows(bench: Bench, inputs: Inputs) -> Iterator[Row]:
    totals = [0] * 5
    for path in inputs.small_models():
        module = _for_one_device(meshir.parse(path.read_text()))
        theirs = _xla_kernels(module)
        meshir.run_passes(module, "optimize")
        unfused, before = _kernels(module), _memory_traffic(module)
        meshir.run_passes(module, "fuse")
        figures = unfused, _kernels(module), theirs, before, _memory_traffic(module)
        totals = [total + figure for total, figure in zip(totals, figures)]
        yield _kernel_row(path.stem, *figures)
    yield _kernel_row("all of these", *totals)
    for path in inputs.large_models():
        module = meshir.parse(path.read_text())
        meshir.run_passes(module, "optimize,sdy-propagation-pipeline")
        count, before = len(module.walk()), _memory_traffic(module)
        start = time.process_time()
        meshir.run_passes(module, "fuse")
        seconds, saved = time.process_time() - start, 1 - _memory_traffic(module) / before
        what = f"`fuse`, {path.stem}, {count:,} ops once optimized and propagated"
        yield Row(what, f"{seconds:.2f} s, {saved:.0%} less memory traffic")


def _kernel_row(name: str, unfused: int, ours: int, theirs: int, before: int, after: int) -> Row:
    saved = 1 - after / before if before else 0
    figures = f"{ours} of {unfused}, {saved:.0%} less memory traffic"
    return Row(f"Kernels, {name}", figures, f"XLA: {theirs}", ours / theirs if theirs else None)


def _for_one_device(module: meshir.Module) -> meshir.Module:
    """Without shardings, so that XLA does not partition it. A manual computation needs its own."""
    ops = module.walk()
    if not any(isinstance(op, sdy.ManualComputation) for op in ops):
        for op in ops:
            if isinstance(op, sdy.IdentityOp):
                op.result.replace_uses(op.operands[0])
                op.erase()
        meshir.run_passes(module, "sdy-remove-sharding-groups,sdy-drop-sharding-and-mesh")
    return module


def _memory_traffic(module: meshir.Module) -> int:
    cost = Analyses(module).get(CostModel).of(find_entry(module, "main"))
    return cost.bytes_read + cost.bytes_written


def _kernels(module: meshir.Module) -> int:
    costs = Analyses(module).get(CostModel)

    def count(op: Operation) -> int:
        contents = costs.contents(op)
        if contents is None:
            return costs.of(op).launches
        regions = op.regions or [region for region, _ in contents.regions]
        return sum(count(inner) for region in regions for inner in region.block)

    return sum(map(count, find_entry(module, "main").body.block))


def _xla_kernels(module: meshir.Module) -> int:
    text = XlaProgram(module, random_inputs(find_entry(module, "main"))).compiled_text()
    found = _COMPUTATION.findall(text)
    bodies = {name: body for _, name, body in found}

    def count(body: str) -> int:
        total = 0
        for opcode, rest in _INSTRUCTION.findall(body):
            if opcode in _CONTROL_FLOW:
                names = re.findall(r"[\w.-]+", " ".join(_CALLED.findall(rest)))
                total += sum(count(bodies[name]) for name in names)
            else:
                total += not _NO_KERNEL.fullmatch(opcode)
        return total

    return count(next(body for is_entry, _, body in found if is_entry))

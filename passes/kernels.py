"""Fused kernels: the composites that `fuse` makes, and how other passes get the ops back."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Any

from meshir.dialects.builtin import Module
from meshir.dialects.func import Func
from meshir.dialects.stablehlo.calls import Composite
from meshir.ir.attributes import StringAttr
from meshir.ir.blocks import Block, ValueMap
from meshir.ir.effects import ANNOTATES
from meshir.ir.equality import structural_key
from meshir.ir.locations import (
    UNKNOWN_LOCATION,
    CallSiteLocation,
    FusedLocation,
    Location,
    TextLocation,
)
from meshir.ir.operation import Operation
from meshir.ir.rewriter import Rewriter
from meshir.ir.symbols import SymbolTable, referenced_symbols
from meshir.passes.analysis import Analyses
from meshir.passes.base import Pass, requires
from meshir.passes.call_graph import CallGraph
from meshir.passes.pipeline_text import parse_pipeline

KERNEL_PREFIX = "meshir."  # of the composite's name, and of its decomposition's
FUSE_OPTIONS = "meshir.fuse_options"  # on the module, if `fuse` did not run with its defaults


def is_kernel(op: Operation) -> bool:
    return isinstance(op, Composite) and op.composite_name.startswith(KERNEL_PREFIX)


def kernel_location(ops: Sequence[Operation]) -> Location:
    """Kernels share their decompositions, so each keeps the locations of its ops, last op first."""
    parts = tuple([op.location for op in reversed(ops)])
    is_unknown = all(part is UNKNOWN_LOCATION for part in parts)
    return UNKNOWN_LOCATION if is_unknown else FusedLocation(parts, None)


def between_unfuse_and_fuse(analyses: Analyses, passes: Iterable[Pass[Any]]) -> Iterator[Pass[Any]]:
    """For a pipeline that works on single ops, and may put reshards where a kernel was."""
    if not any(name.startswith(KERNEL_PREFIX) for name in analyses.get(SymbolTable).symbols):
        yield from passes
        return
    stored = analyses.module.attributes.get(FUSE_OPTIONS)
    options = stored.value if isinstance(stored, StringAttr) else ""
    if not re.fullmatch(r"[\w=, -]*", options):
        raise analyses.module.error(f"{FUSE_OPTIONS} must hold options of 'fuse', not {stored}")
    again = parse_pipeline(f"fuse{{{options}}}")
    yield Unfuse()
    yield from passes
    yield from again


class Unfuse(Pass[Module], name="unfuse", preserves=(SymbolTable,)):
    """Replaces each kernel that `fuse` made with its ops. Other composites stay."""

    symbols: SymbolTable = requires(SymbolTable)
    graph: CallGraph = requires(CallGraph)

    def run(self, root: Module, rewriter: Rewriter) -> None:
        self.graph.check_expansion()
        opened: dict[Func, None] = {}
        for function in self.graph.bottom_up:
            kernels = {
                op: callee
                for op, callee in self.graph.calls[function]
                if is_kernel(op) and len(callee.body.blocks) == 1
                if callee not in self.graph.recursive
            }
            for block in dict.fromkeys(op.block for op in kernels if op.block):
                _open_kernels(block, kernels)
            opened.update(dict.fromkeys(kernels.values()))
            self.statistics["kernels opened"] += len(kernels)
        needed = set(referenced_symbols(*{op.attributes for op in root.walk()}))
        for function in opened:
            if not function.is_public and function.sym_name not in needed:
                self.symbols.erase(function)
        root.set_attribute(FUSE_OPTIONS, None)


def _open_kernels(block: Block, kernels: dict[Operation, Func]) -> None:
    """An op that `fuse` copied into several kernels comes back once."""
    present: dict[Hashable, Operation] = {}
    for op in block:
        if op in kernels:
            _open(op, kernels[op], present)
        elif _is_shareable(op) and not op.is_unused:
            present.setdefault((op.location.exported(), structural_key(op)), op)
            present.setdefault((None, structural_key(op)), op)


def _open(kernel: Operation, function: Func, present: dict[Hashable, Operation]) -> None:
    assert kernel.block is not None
    *body, end = function.body.block
    mapping: ValueMap = dict(zip(function.arguments, kernel.operands))
    for op, location in zip(body, _locations(kernel, len(body))):
        copy = op.clone(mapping)
        same = copy
        if _is_shareable(copy):
            same = present.setdefault(
                (location and location.exported(), structural_key(copy)), copy
            )
        if same is copy:
            kernel.block.insert(copy, kernel)
            for inner in copy.walk():
                inner.location = location or _called(inner.location, kernel.location)
            for result in copy.results:
                result.name = None
        mapping.update(zip(op.results, same.results))
    for result, returned in zip(kernel.results, end.operands):
        value = mapping[returned]
        if value.op and len(value.op.results) == 1:
            value.name = value.name or result.authored_name
        result.replace_uses(value)
    kernel.erase()


def _is_shareable(op: Operation) -> bool:
    return bool(op.results) and op.own_effects() <= ANNOTATES and not (op.regions or op.callees())


def _locations(kernel: Operation, count: int) -> Sequence[Location | None]:
    """That of each op, if the kernel still has them: printing without debug info drops them."""
    location = kernel.location
    if isinstance(location, TextLocation):
        location = location.exported()
    is_whole = isinstance(location, FusedLocation) and len(location.parts) == count
    return location.children()[::-1] if is_whole else [None] * count


def _called(inner: Location, outer: Location) -> Location:
    return inner if outer is UNKNOWN_LOCATION else CallSiteLocation(inner, outer)

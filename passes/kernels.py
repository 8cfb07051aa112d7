"""Fused kernels: the composites that `fuse` makes, and how other passes get the ops back."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Any

from meshir.dialects.builtin import Module
from meshir.dialects.func import Func
from meshir.dialects.stablehlo.calls import Composite
from meshir.ir.attributes import StringAttr
from meshir.ir.blocks import Block
from meshir.ir.effects import ANNOTATES
from meshir.ir.equality import structural_key
from meshir.ir.locations import (
    UNKNOWN_LOCATION,
    FusedLocation,
    Location,
    TextLocation,
)
from meshir.ir.operation import Operation
from meshir.ir.rewriter import Rewriter
from meshir.ir.symbols import SymbolTable
from meshir.passes.analysis import Analyses
from meshir.passes.base import Pass
from meshir.passes.derivative_rules import custom_kind
from meshir.passes.inlining import Inliner, inline_call
from meshir.passes.pipeline_text import make_pass
from meshir.passes.registry import kernel_maker

KERNEL_PREFIX = "meshir."  # of the composite's name, and of its decomposition's
FUSE_OPTIONS = "meshir.fuse_options"  # on the module, if `fuse` did not run with its defaults
# Beside it, as TOML, the figures of a hardware file. `fuse{hardware=recorded}` reads them.
FUSE_HARDWARE, RECORDED = "meshir.fuse_hardware", "recorded"


def is_kernel(op: Operation) -> bool:
    is_ours = isinstance(op, Composite) and op.composite_name.startswith(KERNEL_PREFIX)
    return is_ours and not custom_kind(op)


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
    stored, hardware = map(analyses.module.attributes.get, (FUSE_OPTIONS, FUSE_HARDWARE))
    options = stored.value if isinstance(stored, StringAttr) else ""
    if not re.fullmatch(r"[\w=, -]*", options):
        raise analyses.module.error(f"{FUSE_OPTIONS} must hold options of 'fuse', not {stored}")
    again = make_pass(kernel_maker(), options)
    yield Unfuse()
    yield from passes
    analyses.module.set_attribute(FUSE_HARDWARE, hardware)
    yield again


class Unfuse(Inliner, name="unfuse"):
    """Replaces each kernel that `fuse` made with its ops. Other composites stay."""

    def run(self, root: Module, rewriter: Rewriter) -> None:
        self._origins: dict[Operation, Location | None] = {}  # of the ops that come back
        super().run(root, rewriter)
        for block in dict.fromkeys(op.block for op in self._origins if op.block):
            self._merge_copies(block)
        root.set_attributes(root.attributes.without((FUSE_OPTIONS, FUSE_HARDWARE)))

    def opens(self, call: Operation, callee: Func) -> bool:
        return is_kernel(call)

    def open(self, call: Operation, callee: Func) -> Sequence[Operation]:
        self.statistics["kernels opened"] += 1
        block, names = call.block, {result.authored_name for result in call.results}
        copies = inline_call(call, callee, keeps_shardings=False)
        ops = [op for op in copies if op.block is block]
        for op, location in zip(ops, _locations(call, len(ops))):
            self._origins[op] = location and location.exported()
            for inner in op.walk():
                inner.location = location or inner.location
            for result in op.results:  # the decomposition has the names of another kernel
                result.name = result.name if result.name in names and len(op.results) == 1 else None
        return copies

    def _merge_copies(self, block: Block) -> None:
        """An op that `fuse` copied into several kernels comes back once."""
        present: dict[Hashable, Operation] = {}
        for op in filter(_is_shareable, block):
            key = structural_key(op)
            if op not in self._origins:
                for origin in () if op.is_unused else (op.location.exported(), None):
                    present.setdefault((origin, key), op)
            elif (same := present.setdefault((self._origins[op], key), op)) is not op:
                for old, new in zip(op.results, same.results):
                    new.name = new.name or old.name
                    old.replace_uses(new)
                op.erase()


def _is_shareable(op: Operation) -> bool:
    return bool(op.results) and op.own_effects() <= ANNOTATES and not (op.regions or op.callees())


def _locations(kernel: Operation, count: int) -> Sequence[Location | None]:
    """That of each op, if the kernel still has them: printing without debug info drops them."""
    location = kernel.location
    if isinstance(location, TextLocation):
        location = location.exported()
    is_whole = isinstance(location, FusedLocation) and len(location.parts) == count
    return location.children()[::-1] if is_whole else [None] * count

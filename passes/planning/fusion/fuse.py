"""The `fuse` pass. `unfuse` is in passes/kernels.py, as other pipelines need it too."""

from __future__ import annotations

from collections.abc import Iterator

from meshir.dialects.builtin import Module
from meshir.dialects.func import Call, Func
from meshir.dialects.stablehlo import AsyncStart, Composite
from meshir.ir.attributes import StringAttr
from meshir.ir.blocks import Block
from meshir.ir.diagnostics import did_you_mean
from meshir.ir.rewriter import Rewriter
from meshir.ir.symbols import SymbolTable
from meshir.passes.base import Pass, option, requires
from meshir.passes.call_graph import CallGraph
from meshir.passes.effect_analysis import EffectAnalysis
from meshir.passes.kernels import FUSE_HARDWARE, FUSE_OPTIONS, KERNEL_PREFIX, RECORDED
from meshir.passes.manager import PassManager
from meshir.passes.optimize.inline import Inline
from meshir.passes.planning.cost import CostModel
from meshir.passes.planning.fusion import patterns  # noqa: F401
from meshir.passes.planning.fusion.groups import Limits
from meshir.passes.planning.fusion.horizontal import merge_siblings
from meshir.passes.planning.fusion.matching import PATTERNS, Matcher
from meshir.passes.planning.fusion.outline import Outliner
from meshir.passes.planning.fusion.traits import TraitTable
from meshir.passes.planning.fusion.vertical import Sweep
from meshir.passes.planning.hardware import (
    DEFAULT_HARDWARE,
    HARDWARE_HELP,
    PRESETS,
    Hardware,
    load_hardware,
)
from meshir.passes.planning.hardware_file import as_toml, parse_hardware


def _pattern_names(text: str) -> tuple[str, ...]:
    names = tuple(filter(None, text.split(",")))
    for name in names:
        if name not in PATTERNS and names not in (("all",), ("none",)):
            choices = f"expected all, none, or some of {', '.join(sorted(PATTERNS))}"
            raise ValueError(choices + did_you_mean(name, PATTERNS))
    return names


def _count(text: str) -> int:
    if not text.isdecimal():
        raise ValueError("expected a whole number that is not negative")
    return int(text)


class Fuse(Pass[Module], name="fuse"):
    """Groups ops into kernels, each a `stablehlo.composite`: by pattern, by cost, and sideways."""

    patterns: tuple[str, ...] = option(
        default=("all",), help="the patterns to look for: all, none, or names", parse=_pattern_names
    )
    by_cost: bool = option(default=True, help="fuse producers into their consumers")
    duplicate: bool = option(default=True, help="copy a cheap producer where that pays")
    horizontal: bool = option(default=True, help="merge like kernels that are independent")
    max_ops: int = option(default=64, help="the most ops in a kernel", parse=_count)
    max_scratch: int = option(
        default=128 << 10, help="the largest tile that a kernel may hold, in bytes", parse=_count
    )
    hardware: str = option(default=DEFAULT_HARDWARE, help=HARDWARE_HELP)
    inline: bool = option(default=True, help="inline calls first; JAX puts even ReLU behind one")
    symbols: SymbolTable = requires(SymbolTable)
    graph: CallGraph = requires(CallGraph)
    effects: EffectAnalysis = requires(EffectAnalysis)
    costs: CostModel = requires(CostModel)

    def run(self, root: Module, rewriter: Rewriter) -> None:
        hardware = self._hardware(root)
        limits = Limits(hardware, self.max_ops, self.max_scratch)
        if self.inline and any(
            isinstance(op, Call) for c in self.graph.calls.values() for op, _ in c
        ):
            PassManager().run(root, [Inline()])
            self.analyses.invalidate()
        table = TraitTable(root.walk(), self.symbols, self.effects, self.costs)
        wanted = [p for p in PATTERNS.values() if {"all", p.name}.intersection(self.patterns)]
        outliner = Outliner(self.symbols)
        for block in list(self._blocks()):
            matches = Matcher(block, table, limits).run(wanted)
            groups = Sweep(block, table, limits, self.by_cost, self.duplicate).run(matches)
            kernels = outliner.rewrite(
                block, merge_siblings(groups, limits) if self.horizontal else groups
            )
            self.statistics.update(kernel.composite_name for kernel in kernels)
        if self.statistics:
            root.set_attribute(FUSE_OPTIONS, self._chosen_options())
            figures = None if self.hardware in PRESETS else StringAttr(as_toml(hardware))
            root.set_attribute(FUSE_HARDWARE, figures)

    def _hardware(self, root: Module) -> Hardware:
        recorded = root.attributes.get(FUSE_HARDWARE)
        if self.hardware == RECORDED and isinstance(recorded, StringAttr):
            return parse_hardware(recorded.value, f"<{FUSE_HARDWARE}>")
        return load_hardware(self.hardware)

    def _blocks(self) -> Iterator[Block]:
        """Those that run on whole tensors, outer ones first. Combiners and the like stay as is."""
        calls = [call for calls in self.graph.calls.values() for call in calls]
        foreign = {callee for op, callee in calls if not isinstance(op, Call | Composite)}
        functions = [f for f in self.graph.calls if not _is_left_alone(f) and f not in foreign]
        blocks = [function.body.block for function in functions]
        for block in blocks:
            yield block
            nested = (
                op for op in block if op.regions and op.runs() and not isinstance(op, AsyncStart)
            )
            blocks += (region.block for op in nested for region in op.regions)

    def _chosen_options(self) -> StringAttr | None:
        """The options that differ from the defaults. No path of this machine goes into the IR."""
        chosen = [
            declared.spelled(key, RECORDED if key == "hardware" and value not in PRESETS else value)
            for key, declared in self.options.items()
            if (value := getattr(self, key)) != declared.default
        ]
        return StringAttr(" ".join(chosen)) if chosen else None


def _is_left_alone(function: Func) -> bool:
    return len(function.body.blocks) != 1 or function.sym_name.startswith(KERNEL_PREFIX)

"""What stands beside the prediction: meshir's own partitioner, and XLA itself."""

from __future__ import annotations

from collections.abc import Callable

from meshir.advice.report.data import Compiled, Report, Usage
from meshir.dialects.builtin import Module
from meshir.ir.diagnostics import Error, collect_diagnostics
from meshir.passes.partition.estimate import added_traffic
from meshir.passes.planning.work import Transfer

_NOTICEABLE = 0.1  # of a step, spent waiting for communication
_MUCH_LESS = 2 / 3


def traffic_of_partition(copy: Callable[[], Module], report: Report) -> int | None:
    """What `partition` would send, if that matters and is much less than in the report."""
    by_hand = sum(
        group.bytes_sent * cause.times
        for group in report.collectives
        for cause in group.causes
        if (cause.subject.op or "").endswith(group.kind)
    )
    most = _MUCH_LESS * report.traffic
    is_open = any("traffic" in gap.figures for gap in report.gaps)
    waiting = report.pace.seconds["communication"]
    if by_hand >= most or is_open or waiting < _NOTICEABLE * report.time.step:
        return None
    try:
        with collect_diagnostics():
            added = added_traffic(copy())
    except Error:  # a program that `partition` refuses has no better figure
        return None
    return added + by_hand if added is not None and added + by_hand <= most else None


def compiled_by_xla(module: Module, entry: str) -> Compiled:
    from meshir.runtime.xla import compile_with_xla  # on first use, as it loads NumPy

    version, memory, collectives = compile_with_xla(module, entry)
    by_kind: dict[str, Usage] = {}
    for (kind, group_size, payload), count in collectives.items():
        times, traffic = by_kind.get(kind, (0, 0))
        sent = Transfer(kind, (), group_size, payload).bytes_sent
        by_kind[kind] = Usage(times + count, traffic + count * sent)
    return Compiled(version, memory, by_kind)

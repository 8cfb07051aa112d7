"""`partition` beside XLA's own partitioning.

XLA compiles both the program as it is written and the partitioned one, for virtual devices. So the
bytes that a device sends and the bytes that it needs are counted in the same way on both sides.
"""

from collections.abc import Iterator

from inputs import Inputs
from measure import Bench, Row

import meshir
from meshir.advice.report.second_opinions import compiled_by_xla
from meshir.ir.spelling import spell_bytes


def rows(bench: Bench, inputs: Inputs) -> Iterator[Row]:
    for path in inputs.real_models():
        module = meshir.parse(path.read_text())
        theirs = compiled_by_xla(module, "main")
        meshir.run_passes(module, "partition")
        ours = compiled_by_xla(module, "main")
        yield _compared(f"Traffic of {path.stem}", ours.traffic, theirs.traffic)
        yield _compared(f"Peak memory of {path.stem}", ours.memory, theirs.memory)


def _compared(what: str, ours: int, theirs: int) -> Row:
    ratio = ours / theirs if theirs else None
    return Row(what, spell_bytes(ours), f"XLA: {spell_bytes(theirs)}", ratio)

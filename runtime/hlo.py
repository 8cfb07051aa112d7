"""Reading the collectives out of the text that XLA prints for a partitioned program."""

from __future__ import annotations

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

_KINDS = {"all_gather", "all_reduce", "all_to_all", "collective_permute", "reduce_scatter"}
_KINDS |= {"collective_broadcast", "ragged_all_to_all"}
_REARRANGING = {"bitcast", "convert", "copy", "reshape", "transpose"}
_COMPUTATION = re.compile(r"^(ENTRY )?%(\S+) [^\n]*\{\n(.*?)^\}", re.MULTILINE | re.DOTALL)
_INSTRUCTION = re.compile(r"%(\S+) = (.+?) ([a-z][a-z-]*)\(([^)\n]*)\)(.*)")
_ARRAY = re.compile(r"\b(pred|[a-z]+(\d+)\w*)\[([\d,]*)\]")


class HloCollective(NamedTuple):
    """`kind` is the StableHLO mnemonic, and `payload` the bytes of one device's operands."""

    kind: str
    group_size: int
    payload: int


class _Instruction(NamedTuple):
    name: str
    type: str
    opcode: str
    operands: str
    attributes: str

    @property
    def kind(self) -> str:
        return self.opcode.replace("-", "_")

    @property
    def elements(self) -> int:
        return sum(count for count, _ in _arrays(self.type))

    @property
    def bits(self) -> int:
        return sum(count * width for count, width in _arrays(self.type))

    @property
    def identity(self) -> tuple[str, str, int]:
        """Stays the same from one pass to the next, unlike the name."""
        return self.opcode, self.attribute(r"channel_id=(\d+)"), self.elements

    def attribute(self, pattern: str) -> str:
        found = re.search(pattern, self.attributes)
        return found[1] if found else ""


class HloProgram:
    """A module for so many `devices`, printed before fusion and with its trip counts."""

    def __init__(self, text: str, devices: int) -> None:
        self._devices = devices
        self._computations: dict[str, list[_Instruction]] = {}
        for is_entry, name, body in _COMPUTATION.findall(text):
            self._computations[name] = list(map(_Instruction._make, _INSTRUCTION.findall(body)))
            if is_entry:
                self._entry: str = name

    def collectives(self, typed_as: HloProgram | None = None) -> Counter[HloCollective]:
        """How often each runs: a loop of unknown length counts once, and so does one branch.

        Two habits of the CPU back end are undone. It widens narrow floats, whose types `typed_as`,
        an earlier stage, still has. And it leaves an all-reduce whose result is only sliced, which
        the others turn into a reduce-scatter.
        """
        earlier = (typed_as or self)._computations.values()
        bits = {op.identity: op.bits for ops in earlier for op in ops if op.kind in _KINDS}
        return self._run_by(self._entry, bits)

    def _run_by(
        self, name: str, bits: Mapping[tuple[str, str, int], int]
    ) -> Counter[HloCollective]:
        found: Counter[HloCollective] = Counter()
        readers = defaultdict(list)
        for op in self._computations[name]:
            for operand in re.findall(r"%([^\s,]+)", op.operands):
                readers[operand].append(op)
        for op in self._computations[name]:
            if op.kind in _KINDS:
                found.update(self._steps(op, bits.get(op.identity, op.bits) // 8, readers))
            elif op.opcode in ("call", "conditional", "while"):
                callees = re.findall(r"%([^\s,}]+)", op.attributes.partition("metadata=")[0])
                inner = [self._run_by(callee, bits) for callee in callees]
                if op.opcode == "conditional":
                    inner = [max(inner, key=lambda runs: sum(c.payload * runs[c] for c in runs))]
                trips = int(op.attribute(r'"known_trip_count":\{"n":"(\d+)"') or 1)
                for runs in inner:
                    found.update({collective: count * trips for collective, count in runs.items()})
        return found

    def _steps(
        self, op: _Instruction, size: int, readers: Mapping[str, list[_Instruction]]
    ) -> Iterator[HloCollective]:
        group = self._group_size(op)
        if op.kind == "all_gather":
            size //= group
        elif op.kind == "reduce_scatter":
            size *= group
        elif op.kind == "all_reduce" and (parts := math.gcd(group, _parts_read(op, readers))) > 1:
            yield HloCollective("reduce_scatter", parts, size)
            group, size = group // parts, size // parts
        if group > 1:
            yield HloCollective(op.kind, group, size)

    def _group_size(self, op: _Instruction) -> int:
        """Groups are written as lists, as the rows of an array, or as axes of a mesh."""
        if op.kind == "collective_permute":
            return 2
        if first := op.attribute(r"replica_groups=\{\{([\d,]+)"):
            return len(first.split(","))
        if row := op.attribute(r"replica_groups=\[\d+,(\d+)\]"):
            return int(row)
        if axes := op.attribute(r"replica_groups=mesh\[[^{]*\{([^}]*)"):
            return math.prod(
                int(part or op.attribute(rf"{re.escape(name)}=(\d+)"))
                for name, part in re.findall(r"('[^']*')(?::\(\d+\)(\d+))?", axes)
            )
        return self._devices


def _arrays(type: str) -> Iterator[tuple[int, int]]:
    """The elements, and the bits of each, of every array in a type."""
    for _, width, shape in _ARRAY.findall(type):
        yield math.prod(int(size) for size in shape.split(",") if size), int(width or 8)


def _parts_read(op: _Instruction, readers: Mapping[str, list[_Instruction]]) -> int:
    """`n` if all that is read of the result is one of `n` slices."""
    match readers[op.name]:
        case [only] if only.opcode in _REARRANGING:
            return _parts_read(only, readers)
        case [only] if only.opcode == "dynamic-slice" and only.elements:
            return op.elements // only.elements or 1
    return 1

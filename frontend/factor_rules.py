"""Sharding rules written like the subscripts of an einsum: `"...ij,jk->...ik"`."""

from __future__ import annotations

import re
from collections.abc import Hashable, Sequence

from meshir.frontend.symbolic import Shape, Size, same
from meshir.ir import FactorKind, Operation, RuleBuilder, ShardingRule, TensorType
from meshir.ir.diagnostics import Error
from meshir.ir.spelling import counted

Labels = tuple[Hashable, ...]  # the axes of `...` have negative numbers as labels
_TERM = re.compile(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*")


class FactorRule:
    """A letter that both sides have can be split. One that the results lack can if it is `summed`.

    No other letter can, nor those in `whole`.
    """

    def __init__(self, text: str, summed: str, whole: str) -> None:
        inputs, arrow, outputs = "".join(text.split()).partition("->")
        self.text, self.summed, self.whole = text, summed, whole
        self.inputs, self.outputs = inputs.split(","), outputs.split(",")
        for term in self.inputs + self.outputs:
            letters = term.replace("...", "")
            if not arrow or not _TERM.fullmatch(term) or len(set(letters)) < len(letters):
                problem = "must look like '...ij,jk->...ik', with no letter twice in one term"
                raise Error.at(None, f"the sharding rule '{text}' {problem}")
        for letter in summed + whole:
            if letter not in inputs or (letter in summed and letter in outputs):
                rule = "be in an operand" + " and in no result" * (letter in summed)
                raise Error.at(None, f"the marked letter '{letter}' must {rule} of '{text}'")

    def _labels(self, terms: Sequence[str], shapes: Sequence[Shape], noun: str) -> list[Labels]:
        if len(terms) != len(shapes):
            found = f"{counted(len(terms), noun)}, but there are {len(shapes)}"
            raise Error.at(None, f"the sharding rule '{self.text}' has {found}")
        labels = []
        for index, (term, shape) in enumerate(zip(terms, shapes)):
            before, dots, after = term.partition("...")
            hidden = len(shape) - len(before + after)
            if hidden < 0 or (hidden and not dots):
                problem = f"'{term}' does not fit {noun} {index}, of shape {shape}"
                raise Error.at(None, f"in the sharding rule '{self.text}', {problem}")
            labels.append((*before, *range(-hidden, 0), *after))
        return labels

    def _sizes(self, labels: Sequence[Labels], shapes: Sequence[Shape]) -> dict[Hashable, Size]:
        sizes: dict[Hashable, Size] = {}
        for label, size in (pair for term in zip(labels, shapes) for pair in zip(*term)):
            if not same(known := sizes.setdefault(label, size), size):
                name = label if isinstance(label, str) else "..."
                problem = f"'{name}' has the sizes {known} and {size}"
                raise Error.at(None, f"in the sharding rule '{self.text}', {problem}")
        return sizes

    def check(self, inputs: Sequence[Shape], outputs: Sequence[Shape]) -> None:
        ins, outs = self._labels(self.inputs, inputs, "operand"), self._result_labels(outputs)
        self._sizes(ins + outs, [*inputs, *outputs])

    def _result_labels(self, shapes: Sequence[Shape]) -> list[Labels]:
        return self._labels(self.outputs, shapes, "result") if shapes else []

    def result_shapes(self, inputs: Sequence[Shape]) -> list[Shape]:
        sizes = self._sizes(self._labels(self.inputs, inputs, "operand"), inputs)
        hidden = range(-sum(isinstance(label, int) for label in sizes), 0)
        shapes = []
        for before, dots, after in (term.partition("...") for term in self.outputs):
            if unknown := set(before + after) - sizes.keys():
                problem = f"no operand has '{min(unknown)}', so the primitive needs infer="
                raise Error.at(None, f"in the sharding rule '{self.text}', {problem}")
            shapes.append(tuple(sizes[x] for x in (*before, *(hidden if dots else ()), *after)))
        return shapes

    def for_op(self, op: Operation) -> ShardingRule:
        inputs, outputs = (
            [type.shape for type in types if isinstance(type, TensorType)]
            for types in (op.operand_types, op.result_types)
        )
        ins, outs = self._labels(self.inputs, inputs, "operand"), self._result_labels(outputs)
        rule = RuleBuilder(op)
        for label, size in self._sizes(ins + outs, inputs + outputs).items():
            dims = [[x.index(label) if label in x else None for x in side] for side in (ins, outs)]
            is_through = all(any(label in x for x in side) for side in (ins, outs))
            if label in [*self.summed]:
                kind = FactorKind.REDUCTION
            elif is_through and label not in [*self.whole]:
                kind = FactorKind.PLAIN
            else:
                kind = FactorKind.NEED_REPLICATION
            rule.add(int(size), dims[0], dims[1], kind)
        return rule.build()

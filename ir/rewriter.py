"""Edits to the IR, which someone can listen to."""

from __future__ import annotations

from collections.abc import Sequence

from meshir.ir.builder import Builder
from meshir.ir.edits import EDITS
from meshir.ir.operation import Operation
from meshir.ir.values import Value

Replacement = Operation | Value | Sequence[Value]


def replacement_values(replacement: Replacement) -> Sequence[Value]:
    if isinstance(replacement, Operation):
        return replacement.results
    return (replacement,) if isinstance(replacement, Value) else replacement


class Rewriter:
    """Edits the IR and notices whether anything changes, so that no pass keeps a flag.

    A subclass hears through the `on_*` methods of each edit that is made through it.
    """

    def __init__(self) -> None:
        self._edits_before = EDITS.count

    @property
    def has_changed(self) -> bool:
        """Since it was made. What ops, values and blocks do by their own methods counts too."""
        return EDITS.count != self._edits_before

    def before(self, op: Operation) -> Builder:
        """A builder that inserts before `op`, with its location."""
        assert op.block is not None
        return Builder(op.block, op, op.location, self.on_insert)

    def replace(self, op: Operation, replacement: Replacement) -> None:
        """Erase `op` in favour of other values. New ops among them take its place and names."""
        values = replacement_values(replacement)
        makers = [replacement] if isinstance(replacement, Operation) else [v.op for v in values]
        new = dict.fromkeys(maker for maker in makers if maker is not None and maker.block is None)
        for maker in new:
            self.before(op).insert(maker)
        for old, value in zip(op.results, values, strict=True):
            if value.name is None and value.op in new:
                value.name = old.authored_name
            self.replace_uses(old, value)
        self.erase(op)

    def replace_uses(self, old: Value, new: Value) -> None:
        users = old.users
        old.replace_uses(new)
        for user in users:
            self.on_change(user)

    def erase(self, op: Operation) -> None:
        self.on_erase(op)
        op.erase()

    def on_insert(self, op: Operation) -> None:
        pass

    def on_change(self, op: Operation) -> None:
        pass

    def on_erase(self, op: Operation) -> None:
        """Called while `op` is still in place."""

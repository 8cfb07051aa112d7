"""A count of the edits to all IR, by which a `Rewriter` notices those made past it.

An edit to another module, or on another thread, can only make it report a change too many.
"""


class _Edits:
    __slots__ = ("count",)

    def __init__(self) -> None:
        self.count = 0


EDITS = _Edits()

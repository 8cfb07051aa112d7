"""Values with operators, so that a derivative reads as its formula."""

from __future__ import annotations

from meshir.dialects import stablehlo as hlo
from meshir.dialects.stablehlo.building import full_like
from meshir.ir.values import Value


class Term:
    """A number stands for a constant like the other side. The ops made are in no block yet."""

    __slots__ = ("value",)

    def __init__(self, value: Value) -> None:
        self.value = value

    def like(self, other: Term | float) -> Term:
        return other if isinstance(other, Term) else Term(full_like(self.value, other))

    def __neg__(self) -> Term:
        return hlo.Negate.at(self)

    def __add__(self, other: Term | float) -> Term:
        return hlo.Add.at(self, other)

    def __sub__(self, other: Term | float) -> Term:
        return hlo.Subtract.at(self, other)

    def __rsub__(self, other: float) -> Term:
        return self.like(other) - self

    def __mul__(self, other: Term | float) -> Term:
        return hlo.Multiply.at(self, other)

    def __truediv__(self, other: Term | float) -> Term:
        return hlo.Divide.at(self, other)

    def __and__(self, other: Term) -> Term:
        return hlo.And.at(self, other)

    def __or__(self, other: Term) -> Term:
        return hlo.Or.at(self, other)

    def __invert__(self) -> Term:
        return hlo.Not.at(self)

    def __lt__(self, other: Term | float) -> Term:
        return self._compare(other, "LT")

    def __ge__(self, other: Term | float) -> Term:
        return self._compare(other, "GE")

    def equals(self, other: Term | float) -> Term:
        return self._compare(other, "EQ")

    def _compare(self, other: Term | float, direction: str) -> Term:
        return Term(hlo.Compare(self.value, self.like(other).value, direction).result)

    def where(self, condition: Term, otherwise: Term | float = 0) -> Term:
        """This where `condition` holds."""
        return hlo.Select.at(condition, self, self.like(otherwise))

    def nonzero(self) -> Term:
        """This with ones in place of zeros, to divide by."""
        return self.like(1).where(self.equals(0), self)

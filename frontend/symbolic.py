"""Symbolic sizes: polynomials in named dimensions, each of which is at least 1."""

from __future__ import annotations

import ast
import math
import operator
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias, TypeGuard

import numpy as np

from meshir.frontend.dispatch import call_ufunc
from meshir.frontend.places import fault, here
from meshir.ir.diagnostics import Error

Size: TypeAlias = "int | Dim"
Shape: TypeAlias = tuple[Size, ...]
ShapeLike: TypeAlias = "Size | Sequence[Size]"
Bounds = tuple[float, float]


class Undecidable(Error):
    """A comparison of sizes whose outcome depends on the values of the symbols."""


class _Applied(NamedTuple):
    """An operation that leaves the polynomials: floor_divide, remainder, minimum or maximum."""

    ufunc: str
    left: Size
    right: Size

    def __str__(self) -> str:
        if sign := {"floor_divide": "//", "remainder": "%"}.get(self.ufunc):
            left, right = (f"({x})" if " " in str(x) or "*" in str(x) else x for x in self[1:])
            return f"({left} {sign} {right})"
        return f"{self.ufunc[:3]}({self.left}, {self.right})"


_Atom = str | _Applied
_Monomial = tuple[_Atom, ...]
_Terms = Iterable[tuple[_Monomial, int]]


def _arithmetic(
    exact: Callable[[Size, Size], Size] | None, ufunc: np.ufunc
) -> tuple[Callable[[Dim, Size], Size], Callable[[Dim, Size], Size]]:
    """An operator and its reflection. With anything but a size, the outcome is a traced value."""

    def apply(left: object, right: object) -> Any:
        if exact and is_size(left) and is_size(right):
            return exact(as_size(left), as_size(right))
        result = call_ufunc(ufunc, "__call__", (left, right), {})
        if not hasattr(left, "dtype") and not hasattr(right, "dtype"):
            return result.weakened()
        return result

    return apply, lambda right, left: apply(left, right)


def _comparison(
    sign: str, holds: Callable[[float, float], bool], ufunc: np.ufunc
) -> Callable[[Dim, object], bool]:
    def compare(left: Dim, right: object) -> Any:
        if not is_size(right):
            is_numeric = hasattr(right, "dtype") or isinstance(right, float)
            return (
                call_ufunc(ufunc, "__call__", (left, right), {}) if is_numeric else NotImplemented
            )
        low, high = bounds(left - as_size(right))
        outcomes = {holds(difference, 0) for difference in (low, high, min(max(0, low), high))}
        if len(outcomes) > 1:
            known = "all that is known of a symbolic dimension is that it is at least 1"
            raise Undecidable.at(here(), f"cannot decide whether {left} {sign} {right}: {known}")
        return outcomes.pop()

    return compare


def _terms(size: Size) -> _Terms:
    return size.terms if isinstance(size, Dim) else [((), size)]


def _polynomial(terms: _Terms) -> Size:
    sums: Counter[_Monomial] = Counter()
    for monomial, coefficient in terms:
        sums[tuple(sorted(monomial, key=str))] += coefficient
    kept = sorted(((m, c) for m, c in sums.items() if c), key=lambda t: (-len(t[0]), str(t[0])))
    return Dim(tuple(kept)) if kept and kept[0][0] else sums[()]


def _add(left: Size, right: Size) -> Size:
    return _polynomial([*_terms(left), *_terms(right)])


def _multiply(left: Size, right: Size) -> Size:
    return _polynomial((m + n, c * d) for m, c in _terms(left) for n, d in _terms(right))


def _divide(left: Size, right: Size) -> tuple[Size, Size]:
    """The quotient and the remainder."""
    if same(right, 0):
        raise fault(f"the size {left} is divided by zero")
    (lead, scale), *_ = _terms(right)
    quotient: Size = 0
    while term := _divisible_term(left, lead, scale):
        quotient, left = quotient + term[0], left - term[0] * right
    if isinstance(left, int) and isinstance(right, int):
        return quotient + left // right, left % right
    if bounds(left)[0] >= 0 and bounds(right - left)[0] > 0:
        return quotient, left
    return quotient + _applied("floor_divide", left, right), _applied("remainder", left, right)


def _divisible_term(size: Size, lead: _Monomial, scale: int) -> list[Size]:
    for monomial, coefficient in _terms(size):
        if coefficient and coefficient % scale == 0 and Counter(lead) <= Counter(monomial):
            rest = tuple((Counter(monomial) - Counter(lead)).elements())
            return [_polynomial([(rest, coefficient // scale)])]
    return []


def _applied(ufunc: str, left: Size, right: Size) -> Size:
    return _polynomial([((_Applied(ufunc, left, right),), 1)])


class Dim:
    """A size that is not a plain number. Among arrays it acts like a Python int."""

    def __init__(self, terms: tuple[tuple[_Monomial, int], ...]) -> None:
        self.terms = terms

    __add__, __radd__ = _arithmetic(_add, np.add)
    __sub__, __rsub__ = _arithmetic(lambda a, b: _add(a, _multiply(b, -1)), np.subtract)
    __mul__, __rmul__ = _arithmetic(_multiply, np.multiply)
    __floordiv__, __rfloordiv__ = _arithmetic(lambda a, b: _divide(a, b)[0], np.floor_divide)
    __mod__, __rmod__ = _arithmetic(lambda a, b: _divide(a, b)[1], np.remainder)
    __truediv__, __rtruediv__ = _arithmetic(None, np.true_divide)
    _traced_power, __rpow__ = _arithmetic(None, np.power)
    __eq__ = _comparison("==", operator.eq, np.equal)
    __ne__ = _comparison("!=", operator.ne, np.not_equal)
    __lt__ = _comparison("<", operator.lt, np.less)
    __le__ = _comparison("<=", operator.le, np.less_equal)
    __gt__ = _comparison(">", operator.gt, np.greater)
    __ge__ = _comparison(">=", operator.ge, np.greater_equal)

    def __pow__(self, exponent: Any) -> Size:
        if isinstance(exponent, int) and exponent >= 0:
            return product([self] * exponent)
        exponent = float(exponent) if isinstance(exponent, int) else exponent
        return self._traced_power(exponent)

    def __neg__(self) -> Size:
        return _multiply(self, -1)

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __hash__(self) -> int:
        return hash(self._text)

    def __index__(self) -> int:
        raise fault(
            f"the symbolic size {self} is used where Python needs a number; to make an array of "
            "that size, name a traced one, as in np.zeros(shape, like=x)"
        )

    def __array_ufunc__(
        self, ufunc: np.ufunc, method: str, *inputs: object, **options: object
    ) -> object:
        exact = _EXACT.get(ufunc.__name__)
        if exact and method == "__call__" and not options and all(map(is_size, inputs)):
            return exact(*map(as_size, inputs))
        return call_ufunc(ufunc, method, inputs, options)

    @cached_property
    def symbols(self) -> frozenset[str]:
        atoms = [atom for monomial, _ in self.terms for atom in monomial]
        inner = [x for atom in atoms if isinstance(atom, _Applied) for x in atom[1:]]
        named = frozenset(atom for atom in atoms if isinstance(atom, str))
        return named.union(*(x.symbols for x in inner if isinstance(x, Dim)))

    def linear_in(self, symbol: str) -> tuple[int, Size] | None:
        """`(a, b)` if this is `a * symbol + b`, with `a` above 0 and `b` free of the symbol."""
        scale = dict(self.terms).get((symbol,), 0)
        rest = self - scale * symbol_named(symbol)
        is_free = not isinstance(rest, Dim) or symbol not in rest.symbols
        return (scale, rest) if scale > 0 and is_free else None

    def evaluate(self, values: Mapping[str, object]) -> Any:
        """The size, given numbers or traced values for its symbols."""

        def value_of(x: _Atom | Size) -> Any:
            if isinstance(x, _Applied):
                return getattr(np, x.ufunc)(value_of(x.left), value_of(x.right))
            return (
                x.evaluate(values) if isinstance(x, Dim) else values[x] if isinstance(x, str) else x
            )

        total = None
        for monomial, coefficient in self.terms:
            first, *rest = [*map(value_of, monomial), *[coefficient] * (coefficient != 1)] or [1]
            term = math.prod(rest, start=first)
            total = term if total is None else total + term
        return total

    @cached_property
    def _text(self) -> str:
        parts = []
        for monomial, coefficient in self.terms:
            factors = [abs(coefficient)] * (abs(coefficient) != 1 or not monomial) + [*monomial]
            parts.append(("- " if coefficient < 0 else "+ ") + "*".join(map(str, factors)))
        text = " ".join(parts)
        return text[2:] if text[0] == "+" else f"-{text[2:]}"

    def __repr__(self) -> str:
        return self._text


def symbol_named(name: str) -> Dim:
    return Dim((((name,), 1),))


def is_size(value: object) -> TypeGuard[Size]:
    return isinstance(value, int | np.integer | Dim)


def as_size(value: Any) -> Size:
    return value if isinstance(value, Dim) else operator.index(value)


def as_shape(sizes: object) -> Shape:
    return tuple(map(as_size, sizes if np.iterable(sizes) else [sizes]))


def is_static(sizes: Iterable[Size]) -> bool:
    return Dim not in map(type, sizes)


def same(left: Size | Shape, right: Size | Shape) -> bool:
    """Whether two sizes, or two shapes, are equal whatever the symbols stand for."""
    try:
        return left == right
    except Undecidable:
        return False


def product(sizes: Iterable[Size]) -> Size:
    return math.prod(sizes)


def least(left: Size, right: Size) -> Size:
    low, high = bounds(left - right)
    return left if high <= 0 else right if low >= 0 else _applied("minimum", left, right)


def greatest(left: Size, right: Size) -> Size:
    low, high = bounds(left - right)
    return left if low >= 0 else right if high <= 0 else _applied("maximum", left, right)


def bounds(size: Size) -> Bounds:
    """Limits that the size cannot pass. They need not be tight."""
    if not isinstance(size, Dim):
        return size, size
    found = [_bounds_by_terms(size)]
    for monomial, scale in size.terms:
        if len(monomial) == 1 and isinstance(atom := monomial[0], _Applied):
            rest = size - scale * _polynomial([(monomial, 1)])
            found.append(_bounds_by_cases(atom, scale, rest))
    return max(low for low, _ in found), min(high for _, high in found)


def _bounds_by_terms(size: Dim) -> Bounds:
    """Counting each atom from its least value makes every monomial non-negative."""
    limits = {atom: _atom_bounds(atom) for monomial, _ in size.terms for atom in monomial}
    if any(low == -math.inf for low, _ in limits.values()):
        return -math.inf, math.inf
    shifted: Size = 0
    for monomial, coefficient in size.terms:
        factors = (_polynomial([((atom,), 1), ((), int(limits[atom][0]))]) for atom in monomial)
        shifted += coefficient * product(factors)
    low = high = 0.0
    for monomial, coefficient in _terms(shifted):
        spans = [limits[atom][1] - limits[atom][0] for atom in monomial]
        ends = (0 if monomial else coefficient, 0 if 0 in spans else coefficient * math.prod(spans))
        low, high = low + min(ends), high + max(ends)
    return low, high


def _bounds_by_cases(atom: _Applied, scale: int, rest: Size) -> Bounds:
    """Bounds of `scale * atom + rest`, from what the atom is made of."""
    ufunc, left, right = atom
    if ufunc in ("minimum", "maximum"):
        pick = min if (ufunc == "minimum") == (scale > 0) else max
        low, high = map(pick, bounds(scale * left + rest), bounds(scale * right + rest))
        return low, high
    if ufunc == "floor_divide" and isinstance(right, int) and right > 0:
        low, high = bounds(scale * (left - left % right) + right * rest)
        return -_floor(-low / right), _floor(high / right)
    return -math.inf, math.inf


def _atom_bounds(atom: _Atom) -> Bounds:
    if isinstance(atom, str):
        return 1, math.inf
    (low, high), (other_low, other_high) = bounds(atom.left), bounds(atom.right)
    if atom.ufunc in ("minimum", "maximum"):
        pick = min if atom.ufunc == "minimum" else max
        return pick(low, other_low), pick(high, other_high)
    if other_low <= 0:
        return -math.inf, math.inf
    if atom.ufunc == "remainder":
        return 0, other_high - 1
    return _floor(low / (other_high if low >= 0 else other_low)), max(_floor(high / other_low), 0)


def _floor(number: float) -> float:
    return math.floor(number) if math.isfinite(number) else number


_EXACT: dict[str, Callable[[Size, Size], Size]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "floor_divide": operator.floordiv,
    "remainder": operator.mod,
    "minimum": least,
    "maximum": greatest,
}
_OPERATORS: dict[type, Callable[[Size, Size], Size]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
}


def parse_size(text: str) -> Size:
    """`"batch"`, `"2*n + 1"`."""

    def read(node: ast.expr) -> Size:
        match node:
            case ast.Name(name):
                return symbol_named(name)
            case ast.Constant(int(number)):
                return number
            case ast.BinOp(left, sign, right) if type(sign) in _OPERATORS:
                return _OPERATORS[type(sign)](read(left), read(right))
        raise SyntaxError

    try:
        return as_size(read(ast.parse(text.strip(), mode="eval").body))
    except (SyntaxError, ValueError):
        raise fault(f"a size is made of names, integers, +, - and *, but got {text!r}") from None

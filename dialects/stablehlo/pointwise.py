"""The families of elementwise ops. Class keywords give what sets each op apart."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from meshir.dialects.stablehlo import building as build
from meshir.dialects.stablehlo.accuracy import RESULT_ACCURACY, ResultAccuracy
from meshir.dialects.stablehlo.base import (
    TENSOR,
    HloOp,
    StableHloOp,
    bounded_tensor,
    bounds_of,
    is_complex,
    is_quantized,
    same_elements,
    types_agree,
)
from meshir.dialects.stablehlo.constant import ConstantLike
from meshir.dialects.stablehlo.numerics import Kernel, element_of, widened
from meshir.dialects.stablehlo.quantization import quantize
from meshir.dialects.stablehlo.terms import Term
from meshir.ir.arrays import Array, DType, np
from meshir.ir.builder import Builder
from meshir.ir.constraints import Constraint
from meshir.ir.dense import DenseElements, Scalar
from meshir.ir.derivatives import Derivatives, Derived
from meshir.ir.fields import attribute, operand
from meshir.ir.operation import Operation
from meshir.ir.sharding_rule import ShardingRule, pointwise_rule
from meshir.ir.types import (
    DYNAMIC,
    I1,
    TensorType,
    Type,
    UnrankedTensorType,
    element_type_of,
    is_static_tensor,
)
from meshir.ir.values import Value

Identity = Callable[[Type], Scalar | None]
Partial = Callable[..., Term | None]  # from a tangent, the operands and the result; None is zero
Folded = Value | DenseElements | None


def common_type(op: Operation, values: Sequence[Value], what: str = "operands") -> Type:
    """The most specific type that all of `values` can have at once."""
    merged = values[0].type
    for count, value in enumerate(values):
        if value.type is merged:
            continue
        if not types_agree(merged, value.type):
            other = values[0].type if count == 1 else merged
            same = same_elements(element_type_of(other), value.element_type)
            aspect = "shape" if same else "element type"
            raise op.error(f"{what} must have the same {aspect}, but are {other} and {value.type}")
        merged = _refined(merged, value.type)
    return merged


def _refined(a: Type, b: Type) -> Type:
    if not (isinstance(a, TensorType) and isinstance(b, TensorType)):
        return a if isinstance(a, TensorType) else b
    pairs = zip(bounds_of(a), bounds_of(b))
    bounds = [max(pair) if DYNAMIC in pair else min(pair) for pair in pairs]
    return bounded_tensor(map(max, a.shape, b.shape), a.element_type, bounds)


def with_elements(type: Type, element: Type) -> Type:
    """A tensor of the same shape, or of as unknown a rank, with other elements."""
    if isinstance(type, TensorType):
        return type.with_element_type(element)
    return UnrankedTensorType(element)


def is_splat_of(value: Value, scalar: Scalar | None) -> bool:
    """Whether `value` is a constant whose elements all have the bits of `scalar`."""
    constant = value.constant
    if constant is None or scalar is None or is_quantized(value.element_type):
        return False
    return constant is DenseElements.splat(constant.type, scalar)


def flat(*_: Term) -> None:
    """The partial derivative of a function that is constant between its steps."""


class Pointwise(HloOp, abstract=True):
    """An op of StableHLO or CHLO that works on each position by itself.

    `on` is the element types that it takes. It is computed by the NumPy function named `ufunc`, or
    by a `kernel`. `to` gives the element type of the result, where that is not the operands'.

    `dx`, `dy` and `dz` multiply a tangent by the partial derivative for each operand in turn.
    The Jacobian is diagonal, so they serve for cotangents as well.
    """

    __slots__ = ()
    elements: ClassVar[Constraint | None] = None
    ufunc_name: ClassVar[str] = ""
    kernel: ClassVar[staticmethod[..., Array]]
    result_element: ClassVar[staticmethod[[Type], Type]] = staticmethod(lambda element: element)
    partials: ClassVar[tuple[Partial | None, ...]] = (None, None, None)
    derives_dynamic_shapes = True

    def __init_subclass__(
        cls,
        *,
        on: Constraint | None = None,
        ufunc: str = "",
        kernel: Kernel | None = None,
        to: Callable[[Type], Type] | None = None,
        dx: Partial | None = None,
        dy: Partial | None = None,
        dz: Partial | None = None,
        **options: Any,
    ) -> None:
        super().__init_subclass__(**options)
        cls.elements = on or cls.elements
        if ufunc or kernel:
            cls.ufunc_name = ufunc
            cls.kernel = staticmethod(kernel or widened(lambda *xs: getattr(np, ufunc)(*xs)))
        if to:
            cls.result_element = staticmethod(to)
        if dx or dy:
            cls.partials = dx, dy, dz

    @classmethod
    def at(cls, first: Term, *others: Term | float) -> Term:
        """This op in a formula."""
        return Term(cls(first.value, *(first.like(other).value for other in others)).result)

    @property
    def is_elementwise(self) -> bool:
        return True

    def verify(self) -> None:
        for value in self.operands:
            if self.elements and not self.elements.accepts(value.element_type):
                raise self.error(f"takes {self.elements.description}, but is given {value.type}")

    def infer(self) -> Type | None:
        type = common_type(self, self.operands)
        return with_elements(type, self.result_element(element_type_of(type)))

    def evaluate(self, *operands: Any, **_: Any) -> Array:
        result, element = np.asarray(self.kernel(*operands)), self.results[0].element_type
        return quantize(result, element) if is_quantized(element) else result

    def flops(self) -> int | None:
        type = self.result.type
        return math.prod(type.shape) if is_static_tensor(type) else None

    def jvp(self, emit: Builder, tangents: Derivatives) -> Derived:
        terms = self._times_partials(tangents)
        return None if terms is None else [build.total(terms)]

    def vjp(self, emit: Builder, cotangents: Derivatives, wanted: Sequence[bool]) -> Derived:
        if any(x.element_type is not self.result.element_type for x in self.operands):
            return None
        return self._times_partials([cotangents[0] if wants else None for wants in wanted])

    def _times_partials(self, factors: Derivatives) -> Derivatives | None:
        """Each factor times the partial derivative for its operand; None if one is not known."""
        primals, products = [Term(value) for value in (*self.operands, self.result)], []
        for factor, partial in zip(factors, self.partials):
            if factor and not partial:
                return None
            product = partial(Term(factor), *primals) if factor and partial else None
            products.append(product.value if product else None)
        return products


class Elementwise(Pointwise, StableHloOp, abstract=True):
    """StableHLO's pointwise ops. Shardings pass through them, unlike through CHLO's."""

    __slots__ = ()

    def sharding_rule(self) -> ShardingRule | None:
        return pointwise_rule(self)


class Unary(Elementwise, abstract=True):
    __slots__ = ()
    x: Value = operand(TENSOR)
    syntax = "$x attr-dict `:` custom<SameType>"


class Involution(Unary, abstract=True):
    """Applying it twice changes nothing."""

    __slots__ = ()

    def fold(self) -> Folded:
        inner = self.x.op
        if isinstance(inner, type(self)) and not is_quantized(self.x.element_type):
            return self.unchanged(inner.x)
        return None


class Rounding(Unary, dx=flat, abstract=True):
    """It gives whole numbers, and leaves them as they are."""

    __slots__ = ()

    def fold(self) -> Folded:
        is_whole = isinstance(self.x.op, Rounding) and not is_quantized(self.x.element_type)
        return self.unchanged(self.x) if is_whole else None


class Approximated(Unary, abstract=True):
    """A function whose accuracy is up to the implementation, unless the op asks for one."""

    __slots__ = ()
    result_accuracy: ResultAccuracy | None = attribute(RESULT_ACCURACY, default=None)

    def verify(self) -> None:
        super().verify()
        if fault := self.result_accuracy and self.result_accuracy.fault():
            raise self.error(f"result_accuracy: {fault}")


class Binary(Elementwise, abstract=True):
    """`neutral` gives, for an element type, the `rhs` that leaves every `lhs` as it is."""

    __slots__ = ()
    lhs: Value = operand(TENSOR)
    rhs: Value = operand(TENSOR)
    syntax = "$lhs `,` $rhs attr-dict `:` custom<SameType>"
    neutral: ClassVar[staticmethod[[Type], Scalar | None]] = staticmethod(lambda element: None)

    def __init_subclass__(cls, *, neutral: Identity | None = None, **options: Any) -> None:
        super().__init_subclass__(**options)
        if neutral:
            cls.neutral = staticmethod(neutral)

    @classmethod
    def identity(cls, element: Type) -> Scalar | None:
        """The value that changes nothing on either side. For a sum of floats that is -0.0."""
        return cls.neutral(element) if cls.is_commutative else None

    @classmethod
    def ufunc(cls, dtype: DType) -> np.ufunc | None:
        """The ufunc that is this op on `dtype`, but for which of -0 and +0 is the maximum.

        Pass `dtype=` to its `reduce`, or NumPy widens small integers.
        """
        element = element_of(dtype)
        if not cls.ufunc_name or (element.bit_width < 8 and element is not I1):
            return None
        found: np.ufunc = getattr(np, cls.ufunc_name)
        return found

    def fold(self) -> Folded:
        lhs, rhs = self.operands
        is_constant = isinstance(lhs.op, ConstantLike) or isinstance(rhs.op, ConstantLike)
        return self.fold_with_constant() if is_constant else None

    def fold_with_constant(self) -> Folded:
        neutral = self.neutral(self.lhs.element_type)
        if is_splat_of(self.rhs, neutral):
            return self.unchanged(self.lhs)
        if self.is_commutative and is_splat_of(self.lhs, neutral):
            return self.unchanged(self.rhs)
        return None


class Monoid(Binary, abstract=True):
    """Commutative, and associative up to rounding: what a reduction may apply in any order.

    `absorbing` gives, for an element type, the operand that is the result whatever the other is.
    """

    __slots__ = ()
    is_commutative = True
    is_idempotent: ClassVar[bool] = False
    absorbing: ClassVar[staticmethod[[Type], Scalar | None]] = staticmethod(lambda element: None)

    def __init_subclass__(cls, *, absorbing: Identity | None = None, **options: Any) -> None:
        super().__init_subclass__(**options)
        if absorbing:
            cls.absorbing = staticmethod(absorbing)

    def fold(self) -> Folded:
        if self.is_idempotent and self.lhs is self.rhs:
            return self.unchanged(self.lhs)
        return super().fold()

    def fold_with_constant(self) -> Folded:
        absorbing = self.absorbing(self.lhs.element_type)
        for value in self.operands:
            if is_splat_of(value, absorbing):
                return self.unchanged(value)
        return super().fold_with_constant()


class Lattice(Monoid, abstract=True):
    """A monoid in which combining a value with itself gives that value."""

    __slots__ = ()
    is_idempotent = True


class Extreme(Lattice, abstract=True):
    """It picks one of its operands by their order."""

    __slots__ = ()

    def differs_on_xla(self, operands: Sequence[Array]) -> bool:
        return is_complex(self.lhs.element_type)

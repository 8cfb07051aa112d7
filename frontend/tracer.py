"""`Tracer`: what stands for an array while a function is traced."""

from __future__ import annotations

import dis
import operator
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache
from types import EllipsisType, FrameType
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from meshir.frontend.aliasing import Alias, view
from meshir.frontend.dispatch import FUNCTIONS, call_function, call_ufunc, fitted, stored
from meshir.frontend.places import fault
from meshir.frontend.scope import Scope, current_scope
from meshir.frontend.symbolic import Dim, Shape, Size, is_size, product
from meshir.ir import DYNAMIC, TensorType, Type, Value
from meshir.ir.arrays import Array, DType, dtype_of, element_type_for
from meshir.ir.diagnostics import Error
from meshir.ir.spelling import comma_separated

if TYPE_CHECKING:
    from meshir.frontend.functions.indexing import Updates

Operand: TypeAlias = "Tracer | Dim | complex | np.generic | Array | Sequence[Operand]"
Index: TypeAlias = "Operand | slice | EllipsisType | tuple[Index, ...] | None"
DTypeOption: TypeAlias = DTypeLike | None
Axes: TypeAlias = int | Sequence[int] | None
Operator: TypeAlias = "Callable[[Tracer, Operand], Tracer]"

_LOGICAL = (np.bitwise_and, np.bitwise_or, np.bitwise_xor)
_PYTHON_NUMBERS = (bool, int, float, complex, Dim)
_MOST_SOURCES = 3


@lru_cache(maxsize=64)
def element_type(dtype: DType) -> Type:
    try:
        return element_type_for(dtype)
    except Error as error:
        raise fault(error.diagnostics[0].message) from None


def tensor_type(shape: Shape, dtype: DType) -> TensorType:
    sizes = tuple([DYNAMIC if isinstance(size, Dim) else size for size in shape])
    return TensorType(sizes, element_type(dtype), None)


def describe(shape: Shape, dtype: DType) -> str:
    return f"{dtype.name}[{comma_separated(shape)}]"


def is_weak(x: object) -> bool:
    """Whether `x` is a Python number, traced or not, which yields to the dtype of an array."""
    return x.weak if isinstance(x, Tracer) else type(x) in _PYTHON_NUMBERS


def _operator(ufunc: np.ufunc, reflected: bool = False) -> Callable[..., Tracer]:
    def apply(x: Tracer, *others: object) -> Any:
        if others and (others[0] is None or isinstance(others[0], str)):
            return NotImplemented
        operands = (*others, x) if reflected else (x, *others)
        if not x.weak or not all(map(is_weak, others)):
            return call_ufunc(ufunc, "__call__", operands, {})
        if x.dtype.kind == "b" and ufunc not in _LOGICAL:  # to Python, True + True is 2
            return apply(x.astype(int).weakened(), *others)
        return call_ufunc(ufunc, "__call__", operands, {}).weakened()

    return apply


def _operators(ufunc: np.ufunc) -> tuple[Operator, Operator, Operator]:
    """`x + y`, its reflection, and `x += y`, which NumPy too does without mutation on scalars."""
    forward = _operator(ufunc)

    def augmented(x: Tracer, y: Operand) -> Tracer:
        return stored(forward(x, y), x) if x.shape else forward(x, y)

    return forward, _operator(ufunc, reflected=True), augmented


class _Probe:
    """Counts the references that `array += x` holds to an array that has only that one name."""

    def __array_ufunc__(
        self, ufunc: np.ufunc, method: str, *inputs: object, **options: object
    ) -> int:
        return sys.getrefcount(inputs[0])

    def count(self) -> int:
        array: Any = np.zeros(1)
        array += self
        return int(array)


_SOLE_REFERENCES = _Probe().count()


def _is_rebinding(array: object, references: int, frame: FrameType) -> bool:
    """Whether `frame` runs `array += x`, and no other name or view could see the array change."""
    is_operator = dis.opname[frame.f_code.co_code[frame.f_lasti]] == "BINARY_OP"
    is_whole = isinstance(array, np.ndarray) and array.base is None
    return is_operator and is_whole and references <= _SOLE_REFERENCES


def _method(function: object) -> Callable[..., Tracer]:
    return lambda x, *rest, **options: x.__array_function__(function, (), (x, *rest), options)


class _Computed:
    """An attribute such as `x.T`."""

    def __init__(self, function: object) -> None:
        self._compute = _method(function)

    def __get__(self, x: Tracer, owner: type) -> Tracer:
        if x is None:
            raise AttributeError("only a tracer has this attribute")
        return self._compute(x)


def _needs_value(use: str, advice: str) -> Callable[..., NoReturn]:
    def refuse(x: Tracer, *_: object, **__: object) -> NoReturn:
        raise x.error(f"a traced {x.describe()} has no value yet, so it cannot {use}; {advice}")

    return refuse


class Tracer:
    """It has the shape and dtype of an array. Computing with it adds ops to the current scope."""

    __slots__ = ("scope", "value", "_shape", "_dtype", "weak", "alias")

    def __init__(
        self, scope: Scope, value: Value, shape: Shape | None = None, weak: bool = False
    ) -> None:
        self.scope = scope
        self.value = value
        self._shape: Shape = value.shape if shape is None else shape
        self._dtype = dtype_of(value.element_type)
        self.weak = weak
        self.alias: Alias | None = None

    def weakened(self, weak: bool = True) -> Tracer:
        if self.alias is not None:
            self.alias.check(self)
        return Tracer(self.scope, self.value, self.shape, weak)

    def detached(self) -> Tracer:
        """A copy that belongs to the current scope, and can be changed on its own."""
        scope = current_scope(self)
        return Tracer(scope, scope.use(self), self.shape, self.weak)

    def describe(self) -> str:
        return describe(self.shape, self.dtype)

    def error(self, message: str) -> Error:
        """An error at the user's line, with notes on where this value came from."""
        error = fault(message)
        if self.value.op is not None:
            error.note(self.value.location, "the value is computed here")
        for source in _sources(self.value)[:_MOST_SOURCES]:
            verb = "is" if source is self.value else "depends on"
            name = f"the argument '{source.name}'" if source.name else "an argument"
            error.note(source.location, f"it {verb} {name} of this function")
        return error

    def __repr__(self) -> str:
        return f"Traced<{self.describe()}>"

    def __array_function__(
        self,
        function: object,
        types: object,
        arguments: Sequence[object],
        options: Mapping[str, object],
    ) -> Any:
        current_scope(self)  # refuses a tracer that has leaked
        return call_function(function, arguments, options)

    def __array_ufunc__(
        self, ufunc: np.ufunc, method: str, *inputs: Any, **options: object
    ) -> object:
        if "out" in options:
            references = sys.getrefcount(inputs[0])
            if _is_rebinding(inputs[0], references, sys._getframe(1)):
                return fitted(call_ufunc(ufunc, method, inputs, {}), inputs[0])
        return call_ufunc(ufunc, method, inputs, options)

    __bool__ = _needs_value("decide a branch", "use meshir.cond, meshir.while_loop or np.where")
    __index__ = __int__ = item = tolist = _needs_value(
        "become a Python number",
        "use NumPy functions on it and meshir.scan for a loop, or close over a fixed number",
    )
    __float__ = __complex__ = _needs_value(
        "become a Python number",
        "use np in place of math, and store it in an array made with like=x",
    )
    __array__ = _needs_value(
        "become a NumPy array",
        "join traced values with np.stack, convert one with x.astype, and make an array that it "
        "indexes or is stored in with like=x, as in np.asarray(table, like=x)[x]",
    )

    __add__, __radd__, __iadd__ = _operators(np.add)
    __sub__, __rsub__, __isub__ = _operators(np.subtract)
    __mul__, __rmul__, __imul__ = _operators(np.multiply)
    __truediv__, __rtruediv__, __itruediv__ = _operators(np.true_divide)
    __floordiv__, __rfloordiv__, __ifloordiv__ = _operators(np.floor_divide)
    __mod__, __rmod__, __imod__ = _operators(np.remainder)
    __pow__, __rpow__, __ipow__ = _operators(np.power)
    __matmul__, __rmatmul__, __imatmul__ = _operators(np.matmul)
    __and__, __rand__, __iand__ = _operators(np.bitwise_and)
    __or__, __ror__, __ior__ = _operators(np.bitwise_or)
    __xor__, __rxor__, __ixor__ = _operators(np.bitwise_xor)
    __lshift__, __rlshift__, __ilshift__ = _operators(np.left_shift)
    __rshift__, __rrshift__, __irshift__ = _operators(np.right_shift)
    __neg__, __pos__ = _operator(np.negative), _operator(np.positive)
    __abs__, __invert__ = _operator(np.absolute), _operator(np.invert)
    __lt__, __le__ = _operator(np.less), _operator(np.less_equal)
    __gt__, __ge__ = _operator(np.greater), _operator(np.greater_equal)
    __eq__, __ne__ = _operator(np.equal), _operator(np.not_equal)  # type: ignore[assignment]

    # fmt: off
    all, any, argmax, argmin = map(_method, (np.all, np.any, np.argmax, np.argmin))
    sum, prod, max, min, mean = map(_method, (np.sum, np.prod, np.max, np.min, np.mean))
    var, std, cumsum, cumprod = map(_method, (np.var, np.std, np.cumsum, np.cumprod))
    argsort, clip, round, dot = map(_method, (np.argsort, np.clip, np.round, np.dot))
    ravel, squeeze, take = map(_method, (np.ravel, np.squeeze, np.take))
    swapaxes, repeat, copy, astype = map(_method, (np.swapaxes, np.repeat, np.copy, np.astype))
    diagonal, trace, nonzero = map(_method, (np.diagonal, np.trace, np.nonzero))
    searchsorted, view = _method(np.searchsorted), _method(np.ndarray.view)
    __getitem__, __setitem__ = _method(operator.getitem), _method(operator.setitem)
    T, mT, real, imag = map(_Computed, (np.transpose, np.matrix_transpose, np.real, np.imag))
    # fmt: on

    @property
    def shape(self) -> Shape:
        return self._shape

    @shape.setter
    def shape(self, shape: Shape) -> None:
        raise fault("the shape of a traced array cannot be set; write x = x.reshape(shape)")

    @property
    def dtype(self) -> DType:
        return self._dtype

    @dtype.setter
    def dtype(self, dtype: DType) -> None:
        raise fault("the dtype of a traced array cannot be set; write x = x.view(dtype)")

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Size:
        return product(self.shape)

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> Size:
        return self.size * self.itemsize

    @property
    def at(self) -> Updates:
        """`x.at[index].set(y)` is a copy of `x` with those elements replaced."""
        updates: Updates = FUNCTIONS["at"](self)
        return updates

    def reshape(self, *shape: Size | Sequence[Size], **options: object) -> Tracer:
        return _method(np.reshape)(self, _packed(shape), **options)

    def transpose(self, *axes: Axes) -> Tracer:
        return _method(np.transpose)(self, _packed(axes) if axes else None)

    def __format__(self, format: str) -> str:
        return self.item() if format else repr(self)

    def flatten(self, order: str = "C") -> Tracer:
        return self.ravel(order).copy()

    def sort(self, axis: int = -1, **options: object) -> None:
        stored(_method(np.sort)(self, axis, **options), self)

    def fill(self, value: Operand) -> None:
        self[...] = value

    def conjugate(self) -> Tracer:
        return _operator(np.conjugate)(self) if self.dtype.kind == "c" else view(self, self)

    conj = conjugate

    def __divmod__(self, other: Operand) -> tuple[Tracer, Tracer]:
        return self // other, self % other

    def __rdivmod__(self, other: Operand) -> tuple[Tracer, Tracer]:
        return self.__rfloordiv__(other), self.__rmod__(other)

    def __round__(self, digits: int | None = None) -> Tracer:
        if digits is None and not self.shape:
            return self.round().astype(int).weakened()
        return self.round(digits or 0).weakened(self.weak)

    def __copy__(self) -> Tracer:
        return self.copy()

    def __deepcopy__(self, memo: object) -> Tracer:
        return self.copy()

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError(f"a traced {self.describe()} has no length")
        return operator.index(self.shape[0])

    def __iter__(self) -> Iterator[Tracer]:
        return (self[index] for index in range(len(self)))


def _packed(arguments: tuple[object, ...]) -> object:
    """Methods take `(2, 3)` also as two arguments."""
    return arguments[0] if len(arguments) == 1 and not is_size(arguments[0]) else arguments


def _sources(value: Value) -> list[Value]:
    """The block arguments that a value is computed from."""
    pending, seen = [value], {value}
    for current in pending:
        fresh = dict.fromkeys(x for x in (current.op.operands if current.op else ()))
        pending += (x for x in fresh if x not in seen)
        seen.update(fresh)
    return [found for found in pending if found.op is None and found.block is not None]

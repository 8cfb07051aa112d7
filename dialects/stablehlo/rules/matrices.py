"""Rules of dots, triangular solves, Cholesky factors and Fourier transforms."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence

from meshir.dialects import stablehlo as hlo
from meshir.dialects.stablehlo import building as build
from meshir.dialects.stablehlo.base import is_complex
from meshir.dialects.stablehlo.dims import DimPairs
from meshir.dialects.stablehlo.terms import Term
from meshir.ir.derivatives import Batch, Derivatives, shifted
from meshir.ir.types import ComplexType, Type
from meshir.ir.values import Value


def _dot(op: hlo.Contraction, lhs: Value, rhs: Value, *pairs: DimPairs) -> Value:
    """A dot with the precision and the result elements of `op`."""
    new = hlo.DotGeneral.of(lhs, rhs, pairs[0], pairs[1], op.result.element_type)
    new.set_attribute("precision_config", op.attributes.get("precision_config"))
    if (lhs.element_type, rhs.element_type) == (op.lhs.element_type, op.rhs.element_type):
        new.set_attribute("algorithm", op.attributes.get("algorithm"))
    return new.result


def dot_cotangent(op: hlo.Contraction, cotangent: Value, side: int) -> Value:
    """Of the lhs (side 0) or the rhs: the cotangent, contracted with the other side."""
    numbers, own, other = op.numbers, op.operands[side], op.operands[1 - side]
    own_free, other_free = numbers.free(side, own.rank), numbers.free(1 - side, other.rank)
    batch = range(len(numbers.batching[0]))
    start = len(batch) + (0 if side else len(own_free))
    theirs = range(start, start + len(other_free))
    pairs = sorted(zip(numbers.contracting[1 - side], numbers.contracting[side]))
    summed = [dim for _, dim in pairs]
    other, paired = build.convert(other, cotangent.element_type), numbers.batching[1 - side]
    # In this order of operands, a plain matrix product needs no transpose afterwards.
    if side:
        product = _dot(op, other, cotangent, (other_free, theirs), (paired, batch))
        places = (*numbers.batching[side], *summed, *own_free)
    else:
        product = _dot(op, cotangent, other, (theirs, other_free), (batch, paired))
        places = (*numbers.batching[side], *own_free, *summed)
    return build.convert(build.untranspose(product, places), own.element_type)


def batched_dot(op: hlo.Contraction, batch: Batch) -> Value:
    """The batch is one more batching dimension, or else a free one of the side that has it."""
    numbers, (lhs, rhs) = op.numbers, batch.operands
    contracting, batching = (
        [shifted(dims) if is_mapped else dims for dims, is_mapped in zip(pair, batch.is_mapped)]
        for pair in (numbers.contracting, numbers.batching)
    )
    if all(batch.is_mapped):
        return _dot(op, lhs, rhs, contracting, [(0, *dims) for dims in batching])
    place = len(batching[0]) + (0 if batch.is_mapped[0] else len(numbers.free(0, lhs.rank)))
    return build.move_dim(_dot(op, lhs, rhs, contracting, batching), place, 0)


def einsum_as_dot(equation: str, operands: Sequence[Value], element: Type) -> Value | None:
    """None unless the equation names its output, and has no ellipsis or diagonal."""
    *terms, output = re.split(",|->", equation.replace(" ", ""))
    if "->" not in equation or "." in equation or not set(output) <= set("".join(terms)):
        return None
    ranks = [x.rank for x in operands]
    if list(map(len, terms)) != ranks or any(len(set(t)) < len(t) for t in (*terms, output)):
        return None
    x, letters = build.convert(operands[0], element), terms[0]
    if len(operands) == 2:
        shared = [letter for letter in terms[0] if letter in terms[1]]
        summed, kept = ([c for c in shared if (c in output) == keeps] for keeps in (False, True))
        contracting, batching = ([list(map(t.index, cs)) for t in terms] for cs in (summed, kept))
        x = hlo.DotGeneral.of(x, build.convert(operands[1], element), contracting, batching).result
        letters = "".join(kept + [letter for letter in "".join(terms) if letter not in shared])
    x = build.sum_over(x, (dim for dim, letter in enumerate(letters) if letter not in output))
    return build.untranspose(x, [output.index(letter) for letter in letters if letter in output])


def _swapped(a: Value) -> Value:
    return build.move_dim(a, a.rank - 1, a.rank - 2)


def _matmul(a: Value, b: Value) -> Value:
    batch, highest = range(a.rank - 2), ("HIGHEST", "HIGHEST")
    contracting = [a.rank - 1], [b.rank - 2]
    return hlo.DotGeneral.of(a, b, contracting, (batch, batch), precision_config=highest).result


def _part(a: Value, relation: str) -> Value:
    """The elements whose row is in that relation to their column, with zeros for the rest."""
    row, column = (build.iota(a.shape, dim) for dim in (a.rank - 2, a.rank - 1))
    return build.masked(hlo.Compare(row, column, relation).result, a)


def cholesky_jvp(op: hlo.Cholesky, tangent: Value) -> Value:
    """From A = L L*, dL = L half(inv(L) dA inv(L*)), where `half` is what its adjoint completes."""
    factor, tangent = (x if op.lower else _swapped(x) for x in (op.result, tangent))
    factor, below, diagonal = _part(factor, "GE"), _part(tangent, "GT"), _part(tangent, "EQ")
    if is_complex(diagonal.element_type):
        diagonal = build.convert(hlo.Real(diagonal).result, diagonal.element_type)
    change = (Term(below) + Term(build.conjugate(_swapped(below))) + Term(diagonal)).value
    for left_side, form in ((False, "ADJOINT"), (True, "NO_TRANSPOSE")):
        change = hlo.TriangularSolve(factor, change, left_side, True, False, form).result
    half = Term(_part(change, "GT")) + Term(_part(change, "EQ")) / 2
    result = _matmul(factor, half.value)
    return result if op.lower else _swapped(result)


def solve_jvp(op: hlo.TriangularSolve, tangents: Derivatives) -> Value:
    """From A x = b, A dx = db - dA x."""
    da, db = tangents
    if da:
        da = _part(da, ("G" if op.lower else "L") + ("T" if op.unit_diagonal else "E"))
        da = da if op.transpose_a == "NO_TRANSPOSE" else _swapped(da)
        da = build.conjugate(da) if op.transpose_a == "ADJOINT" else da
        moved = _matmul(da, op.result) if op.left_side else _matmul(op.result, da)
        db = (Term(db) - Term(moved) if db else -Term(moved)).value
    return op.rebuild([op.a, build.sole([db])]).result


def solve_cotangent(op: hlo.TriangularSolve, cotangent: Value) -> Value:
    """Of `b`: a solve with the transposed matrix."""
    a = build.conjugate(op.a) if op.transpose_a == "ADJOINT" else op.a
    form = "TRANSPOSE" if op.transpose_a == "NO_TRANSPOSE" else "NO_TRANSPOSE"
    return op.rebuild([a, cotangent], transpose_a=form).result


def fft_cotangent(op: hlo.Fft, cotangent: Value) -> Value:
    """The matrix of a transform is symmetric; a real one only leaves out or doubles a half."""
    lengths, last = op.fft_length, op.x.rank - 1
    if op.fft_type in ("FFT", "IFFT"):
        return op.rebuild([cotangent]).result
    if op.fft_type == "RFFT":
        missing = (0, op.x.shape[last] - cotangent.shape[last], 0)
        whole = build.pad(cotangent, [*[(0, 0, 0)] * last, missing])
        return hlo.Real(hlo.Fft(whole, "FFT", lengths).result).result
    # Every frequency but the first and, at an even length, the last also stands for its mirror.
    counts = [1 if 2 * k % lengths[-1] == 0 else 2 for k in range(op.x.shape[last])]
    element = ComplexType(cotangent.element_type)
    weights = build.vector(element, [count / math.prod(lengths) for count in counts])
    spectrum = build.conjugate(hlo.Fft(cotangent, "RFFT", lengths).result)
    return hlo.Multiply(spectrum, build.broadcast(weights, op.x.shape, [last])).result

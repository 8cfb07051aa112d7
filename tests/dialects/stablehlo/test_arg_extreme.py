"""The search for `argmax` and `argmin` gives just what folding their combiner does."""

import ml_dtypes
import numpy as np
import pytest

import meshir
from meshir.dialects import stablehlo as hlo
from meshir.dialects.stablehlo import arg_extreme
from meshir.ir.arrays import type_of

PROGRAM = """
func.func @main(%v: {values}, %n: {indices}, %v0: {V}, %n0: {I}) -> ({kept}) {{
  %0:2 = stablehlo.reduce(%v init: %v0), (%n init: %n0) across dimensions = {dims}
    : ({values}, {indices}, {V}, {I}) -> ({kept})
  reducer(%x: {V}, %y: {V}) (%i: {I}, %j: {I}) {{
    %better = stablehlo.compare {direction}, %x, %y : ({V}, {V}) -> tensor<i1>
    %is_nan = stablehlo.compare NE, %x, %x : ({V}, {V}) -> tensor<i1>
    %wins = stablehlo.or %better, %is_nan : tensor<i1>
    %tie = stablehlo.compare EQ, %x, %y : ({V}, {V}) -> tensor<i1>
    %earlier = stablehlo.compare LT, %i, %j : ({I}, {I}) -> tensor<i1>
    %first = stablehlo.and %tie, %earlier : tensor<i1>
    %keeps = stablehlo.or %wins, %first : tensor<i1>
    %value = stablehlo.select %wins, %x, %y : tensor<i1>, {V}
    %index = stablehlo.select %keeps, %i, %j : tensor<i1>, {I}
    stablehlo.return %value, %index : {V}, {I}
  }}
  return %0#0, %0#1 : {kept}
}}"""
SHAPE = (40, 5)
IOTA = np.broadcast_to(np.arange(5, dtype=np.int32), SHAPE)


def text_for(values, dims, direction):
    types = type_of(values), type_of(IOTA)
    shape = [size for dim, size in enumerate(SHAPE) if dim not in dims]
    return PROGRAM.format(
        values=types[0],
        indices=types[1],
        V=types[0].with_shape(()),
        I=types[1].with_shape(()),
        kept=", ".join(str(type.with_shape(shape)) for type in types),
        dims=dims,
        direction=direction,
    )


def search(text, values, indices):
    (op,) = (op for op in meshir.parse(text).walk() if isinstance(op, hlo.Reduce))
    return arg_extreme.arg_extreme(op.body, values, indices)


@pytest.mark.parametrize("direction", ["GT", "LT"])
@pytest.mark.parametrize("dims", [[1], [0], [0, 1]])
@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16, np.int8, np.bool_])
def test_ties_zeros_and_nan_come_out_as_in_the_fold(dtype, dims, direction, monkeypatch):
    rng = np.random.default_rng(0)
    choices = [0, 1] if dtype in (np.int8, np.bool_) else [0.0, -0.0] * 3 + [1, -1, np.nan]
    values = rng.choice(choices, SHAPE).astype(dtype)
    text = text_for(values, dims, direction)
    assert search(text, values, IOTA) is not None
    module = meshir.parse(text)
    numbered = np.arange(values.size, dtype=np.int32).reshape(SHAPE)
    cases = [
        (values, indices, np.array(start).astype(dtype), np.int32(2))
        for indices in (IOTA, numbered, rng.permuted(numbered))
        for start in (-1, 0, 1)
    ]

    def outcomes():
        return [[x.tobytes() for x in meshir.evaluate(module, *case)] for case in cases]

    searched = outcomes()
    monkeypatch.setattr(arg_extreme, "arg_extreme", lambda *_: None)
    assert searched == outcomes()


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("GT, %x, %y", "GE, %x, %y"),
        ("GT, %x, %y", "GT, %x, %y, TOTALORDER"),
        ("LT, %i, %j", "LT, %j, %i"),
        ("NE, %x, %x", "NE, %y, %y"),
        ("%keeps, %i, %j", "%keeps, %j, %i"),
        ("%wins, %x, %y", "%better, %x, %y"),
    ],
)
def test_other_combiners_are_left_to_the_fold(old, new):
    values = np.zeros(SHAPE, np.float32)
    assert search(text_for(values, [1], "GT").replace(old, new), values, IOTA) is None

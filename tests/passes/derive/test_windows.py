"""The rules of convolutions and pooling, on random geometries."""

import random

import pytest
from derive_checks import check_batching, check_derivatives

from meshir.dialects import stablehlo as hlo
from meshir.dialects.builtin import Module
from meshir.dialects.func import Func, Return
from meshir.ir import Block, Builder, TensorType
from meshir.ir.types import F64

SEEDS = range(25)


def check(shapes, build):
    module, block = Module.empty(), Block(TensorType(tuple(shape), F64) for shape in shapes)
    Builder(block).insert(Return(build(*block.arguments).results))
    main = module.body.block.append(Func.around("main", block, "public"))
    for chosen in ([0], [1], [0, 1]):
        check_derivatives(module, main, chosen)
        check_batching(module, main, chosen, size=2)


def factors(rng, count):
    return tuple(rng.choice([1, 1, 2, 3]) for _ in range(count))


def padding(rng, count):
    return tuple((rng.randint(-1, 3), rng.randint(-1, 3)) for _ in range(count))


@pytest.mark.parametrize("seed", SEEDS)
def test_convolutions(seed):
    rng = random.Random(seed)
    rank, groups = rng.randint(0, 2), rng.choice([(1, 1), (2, 1), (1, 3)])
    digits, inputs = "01"[:rank], rng.randint(1, 2)
    layouts = ["".join(rng.sample(letters + digits, rank + 2)) for letters in ("bf", "io", "bf")]
    x = {"b": 2 * groups[1], "f": inputs * groups[0]} | {d: rng.randint(2, 6) for d in digits}
    w = {"i": inputs, "o": 6} | {d: rng.randint(1, 3) for d in digits}
    window = {
        name: factors(rng, rank) for name in ("window_strides", "lhs_dilation", "rhs_dilation")
    }
    window |= {
        "padding": padding(rng, rank),
        "window_reversal": [rng.random() < 0.3 for _ in digits],
    }
    numbers = hlo.ConvDimensionNumbers.of(*layouts)
    shapes = map(x.get, layouts[0]), map(w.get, layouts[1])
    check(shapes, lambda *values: hlo.Convolution.of(*values, numbers, *groups, **window))


@pytest.mark.parametrize("seed", SEEDS)
def test_pooling(seed):
    rng = random.Random(seed)
    rank, combine = rng.randint(1, 2), rng.choice([hlo.Add, hlo.Maximum, hlo.Minimum])
    names = ("window_strides", "base_dilations", "window_dilations")[: rng.choice([1, 3])]
    window = {name: factors(rng, rank) for name in names} | {"padding": padding(rng, rank)}
    shape, sizes = ([rng.randint(*limits) for _ in range(rank)] for limits in ((2, 7), (1, 4)))
    check((shape, ()), lambda *values: hlo.ReduceWindow.of(combine, *values, sizes, **window))

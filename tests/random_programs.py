"""Seeded random programs, full of the chains and edge cases that rewrite rules look for.

`python random_programs.py SEED` prints one.
"""

import math
import random
import sys

import numpy as np

from meshir.dialects import stablehlo as hlo
from meshir.dialects.builtin import Module
from meshir.dialects.func import Call, Func, Return
from meshir.ir.arrays import dtype_of, from_array
from meshir.ir.blocks import Block, Region
from meshir.ir.builder import Builder
from meshir.ir.types import BF16, F16, F32, F64, I1, I8, I32, UI8, UI32, FloatType, TensorType

ELEMENTS = (F32, F32, F32, I32, I32, I8, UI8, UI32, BF16, F16, F64, I1)
SIZES = (1, 1, 2, 3, 4)
INDEX = TensorType((), I32)


def awkward_numbers(element):
    if isinstance(element, FloatType):
        return [0.0, -0.0, 1.0, -1.0, 2.0, 0.5, 300.0, 1 + 2**-9, math.inf, -math.inf, math.nan]
    if element is I1:
        return [False, True]
    top = 1 << (element.width - 1)
    return [element.wrap(number) for number in (0, 1, -1, 2, 3, top, top - 1, 200)]


def awkward_array(rng, type):
    """Mostly small whole numbers, whose sums do not depend on the order."""
    numbers = awkward_numbers(type.element_type)
    pool = numbers if rng.random() < 0.5 else numbers[:5]
    values = rng.choices(pool, k=type.element_count)
    return np.array(values, dtype_of(type.element_type)).reshape(type.shape)


def awkward_inputs(module, seed):
    rng = random.Random(seed)
    return [awkward_array(rng, argument.type) for argument in module.body.block.last.arguments]


class Generator:
    """Each step adds ops that start from a recent value, and gives a result or None."""

    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.functions = []
        self.main = Block()
        self.emit = Builder(self.main)
        self.values = []
        self.is_isolated = False
        self.depth = 0

    def program(self):
        shape = tuple(self.rng.choices(SIZES, k=self.rng.randint(1, 3)))
        self.values.append(self.fresh(TensorType(shape, self.rng.choice(ELEMENTS))))
        self.grow(self.rng.randint(8, 30))
        results = [value for value in self.values if not value.uses and self.rng.random() < 0.9]
        self.emit.insert(Return(results or self.values[-1:]))
        top = Block()
        for function in (*self.functions, Func.around("main", self.main, None)):
            top.append(function)
        return str(Module.create(regions=[Region(top)]))

    def grow(self, count):
        steps = [self.unary, self.binary, self.binary, self.convert, self.choose, self.reduce]
        steps += [self.reshape, self.transpose, self.broadcast, self.slice, self.concatenate]
        steps += [self.pad, self.reverse, self.dynamic_slice, self.dot, self.repeat]
        steps += [self.loop, self.branch, self.call] * (self.depth < 2)
        # A program that keeps to a few kinds of step has long chains of them.
        steps = self.rng.sample(steps, self.rng.randint(2, 8))
        for _ in range(count):
            start = self.rng.choice(self.values[-self.rng.choice((1, 1, 4)) :])
            result = self.rng.choice(steps)(start)
            if result is not None:
                self.values.append(result)

    def fresh(self, type):
        if not self.is_isolated and self.rng.random() < 0.6:
            return self.main.add_argument(type)
        return self.constant(type)

    def constant(self, type):
        kind = self.rng.random()
        if kind < 0.1 and type.rank and type.element_type is not I1:
            return self.emit(hlo.Iota(self.rng.randrange(type.rank), type))
        if kind < 0.3:
            return self.emit(hlo.Constant(from_array(awkward_array(self.rng, type))))
        scalar = hlo.Constant(from_array(awkward_array(self.rng, type.with_shape(()))))
        return self.emit(hlo.BroadcastInDim(scalar.result, (), type))

    def like(self, type):
        peers = [value for value in self.values[-6:] if value.type is type]
        kind = self.rng.random()
        if peers and kind < 0.5:
            return self.rng.choice(peers)
        return self.constant(type) if kind < 0.8 else self.fresh(type)

    def unary(self, x):
        element = x.element_type
        choices = [hlo.Negate, hlo.Abs, hlo.Floor] if isinstance(element, FloatType) else [hlo.Not]
        choices += [hlo.Negate, hlo.Abs] * (element in (I8, I32))
        return self.emit(self.rng.choice(choices)(x))

    def binary(self, x):
        choices = [hlo.Add, hlo.Multiply, hlo.Maximum, hlo.Minimum]
        if not isinstance(x.element_type, FloatType):
            choices += [hlo.And, hlo.Or, hlo.Xor]
        if x.element_type is not I1:
            choices += [hlo.Add, hlo.Subtract, hlo.Subtract, hlo.Divide]
        if x.op and type(x.op) in choices:
            choices += [type(x.op)] * 3
        shared = [value for value in x.op.operands if value.type is x.type] if x.op else []
        other = self.rng.choice([*shared, self.like(x.type), self.like(x.type)])
        return self.emit(self.rng.choice(choices)(*self.rng.sample([x, other], 2)))

    def convert(self, x):
        return self.emit(hlo.Convert(x, x.type.with_element_type(self.rng.choice(ELEMENTS))))

    def predicate(self, x):
        direction = self.rng.choice(("EQ", "NE", "LT", "LE", "GT", "GE"))
        flag = self.emit(hlo.Compare(x, self.like(x.type), direction))
        return self.emit(hlo.Not(flag)) if self.rng.random() < 0.3 else flag

    def choose(self, x):
        is_nested = isinstance(x.op, hlo.Select) and self.rng.random() < 0.5
        flag = x.op.pred if is_nested else self.predicate(x)
        return self.emit(hlo.Select(flag, *self.rng.sample([x, self.like(x.type)], 2)))

    def repeat(self, x):
        return self.emit.insert(x.op.clone()).results[x.index] if x.op else None

    def reshape(self, x):
        shape = [size for size in x.shape if size != 1]
        if self.rng.random() < 0.4:
            left, shape = math.prod(shape), []
            while left > 1:
                shape.append(self.rng.choice([n for n in range(2, left + 1) if left % n == 0]))
                left //= shape[-1]
        for _ in range(self.rng.randrange(3)):
            shape.insert(self.rng.randint(0, len(shape)), 1)
        return self.emit(hlo.Reshape(x, x.type.with_shape(shape)))

    def transpose(self, x):
        return self.emit(hlo.Transpose(x, tuple(self.rng.sample(range(x.rank), x.rank))))

    def broadcast(self, x):
        if x.type.element_count > 32 or x.rank > 4:
            return None
        shape = self.rng.choices(SIZES, k=x.rank + self.rng.randrange(2))
        dims = self.rng.sample(range(len(shape)), x.rank)
        dims = dims if self.rng.random() < 0.2 else sorted(dims)
        for dim, size in zip(dims, x.shape):
            shape[dim] = shape[dim] if size == 1 else size
        return self.emit(hlo.BroadcastInDim(x, tuple(dims), x.type.with_shape(shape)))

    def reverse(self, x):
        return self.emit(hlo.Reverse(x, self.some_dims(x)))

    def some_dims(self, x):
        return tuple(dim for dim in range(x.rank) if self.rng.random() < 0.4)

    def slice(self, x):
        starts = [self.rng.choice((0, self.rng.randrange(size))) for size in x.shape]
        limits = [self.rng.choice((n, self.rng.randint(s + 1, n))) for s, n in zip(starts, x.shape)]
        strides = self.rng.choices((1, 1, 1, 2, 3), k=x.rank)
        return self.emit(hlo.Slice(x, tuple(starts), tuple(limits), tuple(strides)))

    def concatenate(self, x):
        if not x.rank or x.type.element_count > 48:
            return None
        dim = self.rng.randrange(x.rank)
        parts = [x, self.like(x.type)]
        if x.shape[dim] > 1 and self.rng.random() < 0.4:
            cut, ones = self.rng.randrange(1, x.shape[dim]), (1,) * x.rank
            head = tuple(cut if d == dim else size for d, size in enumerate(x.shape))
            tail = tuple(cut * (d == dim) for d in range(x.rank))
            parts = [hlo.Slice(x, (0,) * x.rank, head, ones), hlo.Slice(x, tail, x.shape, ones)]
            parts = [self.emit(part) for part in parts]
        return self.emit(hlo.Concatenate(self.rng.sample(parts, 2), dim))

    def pad(self, x):
        if x.type.element_count > 32:
            return None
        lows = tuple(self.rng.choice((0, 0, 1, -(size > 1))) for size in x.shape)
        highs, gaps = (tuple(self.rng.choices((0, 0, 0, 1), k=x.rank)) for _ in range(2))
        is_again = isinstance(x.op, hlo.Pad)
        value = x.op.padding_value if is_again else self.like(x.type.with_shape(()))
        return self.emit(hlo.Pad(x, value, lows, highs, gaps))

    def dynamic_slice(self, x):
        starts = [self.like(INDEX) for _ in x.shape]
        sizes = tuple(self.rng.randint(1, size) for size in x.shape)
        if self.rng.random() < 0.4:
            x = self.emit(hlo.DynamicUpdateSlice(x, self.like(x.type.with_shape(sizes)), starts))
        return self.emit(hlo.DynamicSlice(x, starts, sizes))

    def reduce(self, x):
        cls = self.rng.choice((hlo.Add, hlo.Add, hlo.Maximum))
        if isinstance(x.element_type, FloatType) and cls is hlo.Add:
            x = self.whole(x)
        start = 0 if cls is hlo.Add else cls.identity(x.element_type)
        initial = hlo.Constant.splat(x.type.with_shape(()), start).result
        return self.emit(hlo.Reduce.of(cls, x, initial, self.some_dims(x)))

    def whole(self, x):
        """Small whole floats, so that the order of a sum changes nothing."""
        if x.op and isinstance(x.op, hlo.Transpose | hlo.Reshape):
            return self.emit(x.op.rebuild([self.whole(x.op.x)], [x.type.with_element_type(F32)]))
        small = hlo.Convert(x, x.type.with_element_type(I8)).result
        return self.emit(hlo.Convert(small, x.type.with_element_type(F32)))

    def dot(self, x):
        if not x.rank or x.type.element_count > 48:
            return None
        x = x if x.element_type is I32 else self.whole(x)
        summed, *others = self.rng.sample(range(x.rank), x.rank)
        batch = others[: self.rng.randint(0, len(others))]
        shape = [x.shape[dim] for dim in (summed, *batch)] + [self.rng.choice(SIZES)]
        y = self.fresh(x.type.with_shape(shape).with_element_type(I32))
        y = y if x.element_type is I32 else self.whole(y)
        paired = list(range(1, len(batch) + 1))
        product = self.emit(hlo.DotGeneral.of(x, y, ([summed], [0]), (batch, paired)))
        return self.transpose(product) if self.rng.random() < 0.5 else product

    def nested(self, block, visible, types, is_isolated=False):
        """Fill `block`, and give values of these types from it."""
        outer = self.emit, self.values, self.is_isolated
        self.emit, self.values = Builder(block), list(visible)
        self.is_isolated |= is_isolated
        self.depth += 1
        self.grow(self.rng.randint(0, 5))
        results = [self.like(type) for type in types]
        self.depth -= 1
        self.emit, self.values, self.is_isolated = outer
        return results

    def loop(self, x):
        initial = [self.emit(hlo.Constant.splat(INDEX, 0)), x, self.like(x.type)]
        cond, body = (Block(value.type for value in initial) for _ in range(2))
        limit = hlo.Constant.splat(INDEX, self.rng.randrange(3)).result
        Builder(cond).insert(hlo.Return([hlo.Compare(cond.arguments[0], limit, "LT").result]))
        count = hlo.Add(body.arguments[0], hlo.Constant.splat(INDEX, 1).result).result
        results = self.nested(body, [*self.values[-2:], *body.arguments[1:]], [x.type] * 2)
        Builder(body).insert(hlo.Return([count, *results]))
        loop = self.emit.insert(hlo.While(initial, Region(cond), Region(body)))
        return self.rng.choice(loop.results[1:])

    def branch(self, x):
        blocks = [Block() for _ in range(self.rng.randint(1, 3))]
        for block in blocks:
            block.append(hlo.Return(self.nested(block, [*self.values[-2:], x], [x.type] * 2)))
        regions = [Region(block) for block in blocks]
        if len(blocks) == 2:
            choice = hlo.If(self.like(TensorType((), I1)), *regions)
        else:
            choice = hlo.Case(self.like(INDEX), regions)
        return self.rng.choice(self.emit.insert(choice).results)

    def call(self, x):
        arguments, block, types = [self.like(x.type), x], Block([x.type] * 2), [x.type] * 2
        block.append(Return(self.nested(block, block.arguments, types, is_isolated=True)))
        function = Func.around(f"f{len(self.functions)}", block)
        function.update(no_inline=self.rng.random() < 0.4)
        self.functions.append(function)
        return self.rng.choice(self.emit.insert(Call(function.sym_name, arguments, types)).results)


def random_program(seed):
    return Generator(seed).program()


if __name__ == "__main__":
    print(random_program(int(sys.argv[1])))

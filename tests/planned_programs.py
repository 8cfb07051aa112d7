"""Random programs in which values are shared, passed through regions and calls, and donated.

All values are 4x4 integers, so that any of them fits anywhere and results compare exactly.
"""

import random

import numpy as np

import meshir
from meshir.runtime.interpreter import Interpreter, find_entry

T, SCALAR, ROWS = "tensor<4x4xi32>", "tensor<i32>", "tensor<2x4xi32>"
SHARDINGS = ['<@mesh, [{"x"}, {}]>', '<@mesh, [{}, {"x"}]>', "<@mesh, [{}, {}]>"]


def types(count):
    return ", ".join([T] * count)


class Program:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.count = 0
        self.functions = []
        self.has_effects = True
        arguments = [self.name() for _ in range(4)]
        body = self.block(arguments, 14, 0, "return", 3)
        aliased = self.random.sample(range(3), 3)
        marks = [self.marks(aliased) for _ in arguments]
        signature = ", ".join(f"{name}: {T} {{{mark}}}" for name, mark in zip(arguments, marks))
        self.text = "\n".join(
            [
                'sdy.mesh @mesh = <["x"=2]>',
                f"func.func @main({signature}) -> ({types(3)}) {{\n{body}\n}}",
                *(text for _, text in self.functions),
            ]
        )

    def marks(self, aliased):
        marks = []
        if (kind := self.random.random()) < 0.4 and aliased:
            marks.append(f"tf.aliasing_output = {aliased.pop()} : i32")
        elif kind < 0.8:
            marks.append("jax.buffer_donor = true")
        if self.random.random() < 0.25:
            marks.append(f"sdy.sharding = #sdy.sharding{self.random.choice(SHARDINGS)}")
        return ", ".join(marks)

    def name(self):
        self.count += 1
        return f"%v{self.count}"

    def pick(self, values, count):
        return [self.random.choice(values[-self.random.choice([3, 99]) :]) for _ in range(count)]

    def block(self, values, length, depth, end, count, first=""):
        values, lines = list(values), []
        kinds = (
            [self.arithmetic] * 5 + [self.movement] * 4 + [self.kernel, self.manual, self.effect]
        )
        kinds += [self.loop, self.loop, self.branches, self.call, self.named] * (depth < 2)
        for _ in range(self.random.randint(0, length)):
            result = self.name()
            line, results = self.random.choice(kinds)(result, values, depth + 1)
            lines.append(line)
            values += [result] if results == 1 else [f"{result}#{i}" for i in range(results)]
        returned = ", ".join(self.pick(values, count))
        lines.append(f"{end} {first}{returned} : {f'{SCALAR}, ' * bool(first)}{types(count)}")
        return "\n".join(lines)

    def arithmetic(self, r, values, depth):
        a, b = self.pick(values, 2)
        sharding = f"{{sdy.sharding = #sdy.sharding_per_value<[{self.random.choice(SHARDINGS)}]>}}"
        op = self.random.choice(["add", "subtract", "xor"])
        return f"{r} = stablehlo.{op} {a}, {b} {sharding * (self.random.random() < 0.2)} : {T}", 1

    def movement(self, r, values, depth):
        a, b = self.pick(values, 2)
        forms = [
            f"{r} = stablehlo.transpose {a}, dims = [1, 0] : ({T}) -> {T}",
            f"{r} = stablehlo.dot_general {a}, {b}, contracting_dims = [1] x [0] : ({T}, {T}) -> {T}",
            f"{r} = stablehlo.optimization_barrier {a} : {T}",
            f"{r} = stablehlo.constant dense<{self.count}> : {T}",
            f"{r} = stablehlo.constant dense<{np.arange(16).reshape(4, 4).tolist()}> : {T}",
            f"{r} = sdy.reshard {a} {self.random.choice(SHARDINGS)} : {T}",
            f"""{r}_flat = stablehlo.reshape {a} : ({T}) -> tensor<16xi32>
                {r} = stablehlo.reshape {r}_flat : (tensor<16xi32>) -> {T}""",
            f"""{r}_pair = stablehlo.tuple {a}, {b} : tuple<{T}, {T}>
                {r} = stablehlo.get_tuple_element {r}_pair[1] : (tuple<{T}, {T}>) -> {T}""",
            f"""{r}_at = stablehlo.constant dense<1> : {SCALAR}
                {r}_rows = stablehlo.slice {b} [0:2, 0:4] : ({T}) -> {ROWS}
                {r} = stablehlo.dynamic_update_slice {a}, {r}_rows, {r}_at, {r}_at : ({T}, {ROWS}, {SCALAR}, {SCALAR}) -> {T}""",
        ]
        return self.random.choice(forms), 1

    def effect(self, r, values, depth):
        if not self.has_effects:
            return self.arithmetic(r, values, depth)
        (a,) = self.pick(values, 1)
        return (
            f"""{r}_in = stablehlo.create_token : !stablehlo.token
            {r}_out = "stablehlo.outfeed"({a}, {r}_in) : ({T}, !stablehlo.token) -> !stablehlo.token
            {r} = stablehlo.negate {a} : {T}"""
        ), 1

    def loop(self, r, values, depth):
        carried = [self.name() for _ in range(3)]
        bindings = ", ".join(map("{} = {}".format, carried, self.pick(values, 3)))
        body = self.block(
            [*self.pick(values, 1), *carried], 5, depth, "stablehlo.return", 3, f"{r}_next, "
        )
        return (
            f"""{r}_zero = stablehlo.constant dense<0> : {SCALAR}
            {r}_count, {r}:3 = stablehlo.while({r}_i = {r}_zero, {bindings}) : {SCALAR}, {types(3)}
            cond {{
              {r}_end = stablehlo.constant dense<{self.random.choice([0, 2, 3])}> : {SCALAR}
              {r}_more = stablehlo.compare LT, {r}_i, {r}_end : ({SCALAR}, {SCALAR}) -> tensor<i1>
              stablehlo.return {r}_more : tensor<i1>
            }} do {{
              {r}_one = stablehlo.constant dense<1> : {SCALAR}
              {r}_next = stablehlo.add {r}_i, {r}_one : {SCALAR}
              {body}
            }}"""
        ), 3

    def branches(self, r, values, depth):
        bodies = ", ".join(
            f"{{{self.block(values, 3, depth, 'stablehlo.return', 2)}}}" for _ in range(3)
        )
        return (
            f"""{r}_which = stablehlo.constant dense<{self.random.randrange(3)}> : {SCALAR}
            {r}:2 = "stablehlo.case"({r}_which) ({bodies}) : ({SCALAR}) -> ({types(2)})"""
        ), 2

    def function(self, depth):
        a, b, name = self.name(), self.name(), f"@f{self.count}"
        body = self.block([a, b], 4, depth, "return", 2)
        text = f"func.func private {name}({a}: {T}, {b}: {T}) -> ({types(2)}) {{\n{body}\n}}"
        self.functions.append((name, text))
        return name

    def call(self, r, values, depth):
        is_new = not self.functions or self.random.random() < 0.5
        name = self.function(depth) if is_new else self.random.choice(self.functions)[0]
        operands = ", ".join(self.pick(values, 2))
        return f"{r}:2 = func.call {name}({operands}) : ({types(2)}) -> ({types(2)})", 2

    def kernel(self, r, values, depth):
        if depth > 2:
            return self.arithmetic(r, values, depth)
        outer, self.has_effects = self.has_effects, False
        name, self.has_effects = self.function(2), outer
        operands = ", ".join(self.pick(values, 2))
        return (
            f'{r}:2 = stablehlo.composite "meshir.test" {operands} {{decomposition = {name}}} : ({types(2)}) -> ({types(2)})'
        ), 2

    def named(self, r, values, depth):
        (a,), inner = self.pick(values, 1), self.name()
        body = self.block([inner], 3, depth, "sdy.return", 2)
        return (
            f'{r}:2 = sdy.named_computation<"part">({a}) ({inner}: {T}) {{{body}}} : ({T}) -> ({types(2)})',
            2,
        )

    def manual(self, r, values, depth):
        (a,), rows = self.pick(values, 1), SHARDINGS[0]
        return (
            f"""{r} = sdy.manual_computation({a}) in_shardings=[{rows}] out_shardings=[{rows}] manual_axes={{"x"}} ({r}_own: {ROWS}) {{
              {r}_other = "stablehlo.collective_permute"({r}_own) {{source_target_pairs = dense<[[0, 1], [1, 0]]> : tensor<2x2xi64>, channel_handle = #stablehlo.channel_handle<handle = 1, type = 0>}} : ({ROWS}) -> {ROWS}
              {r}_twice = stablehlo.add {r}_own, {r}_own : {ROWS}
              {r}_mixed = stablehlo.subtract {r}_twice, {r}_other : {ROWS}
              sdy.return {r}_mixed : {ROWS}
            }} : ({T}) -> {T}"""
        ), 1


def random_module(seed):
    return meshir.parse(Program(seed).text)


def behaviour(module, interpreter=Interpreter):
    """The results on fixed inputs, and what was sent to the host, as lists."""
    generator = np.random.default_rng(0)
    inputs = [generator.integers(-99, 99, a.shape, np.int32) for a in find_entry(module).arguments]
    machine = interpreter(module)
    results = machine.run(*inputs)
    return [
        array.tolist() for array in (*results, *(sent for (sent,) in machine.host.outgoing[None]))
    ]

"""Seeded random programs that put every construct that propagation knows into conflict."""

import math
import random
from typing import NamedTuple

MESHES = [
    {"x": 2, "y": 2, "z": 4},
    {"x": 4, "y": 2},
    {"x": 2, "y": 6},
    {"x": 8, "y": 2, "z": 1},
    {"x": 2, "y": 2, "z": 2},
]
SHAPES = [(8, 8), (8, 8), (8, 8), (16, 8), (8, 16), (12, 8), (64,), (4, 4, 8)]


def tensor(shape, element="f32"):
    return f"tensor<{''.join(f'{size}x' for size in shape)}{element}>"


class Value(NamedTuple):
    name: str
    shape: tuple


def names(values):
    return ", ".join(value.name for value in values)


def types(values):
    return ", ".join(tensor(value.shape) for value in values)


def parameters(values):
    return ", ".join(f"{value.name}: {tensor(value.shape)}" for value in values)


class Program:
    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        self.mesh = rng.choice(MESHES)
        optional = ("priorities", "sub-axes", "unreduced", "replicated", "meshes", "groups", "dead")
        self.features = {feature for feature in optional if rng.random() < 0.3}
        self.functions = []
        self.callees = []
        self.count = 0

    def chance(self, probability, feature=None):
        return feature in (None, *self.features) and self.rng.random() < probability

    def value(self, shape):
        self.count += 1
        return Value(f"%v{self.count}", tuple(shape))

    def axes(self, bound):
        """The free axes in mesh order, some of them cut down to a sub-axis."""
        for name, size in self.mesh.items():
            if name not in bound:
                cut = size > 2 and self.chance(0.4, "sub-axes")
                pieces = [":(1)2", f":(2){size // 2}", f":(1){size // 2}", f":({size // 2})2"]
                yield f'"{name}"' + (self.rng.choice(pieces) if cut else "")

    def sharding(self, shape, bound, leading=None):
        """`leading` maps dimensions to the manual axes that come first in them."""
        dims = [[] for _ in shape]
        lists = {"replicated": [], "unreduced": []}
        for axis in self.axes(bound):
            label = self.rng.choice(list(lists))
            if self.chance(0.2, label):
                lists[label].append(axis)
            elif self.chance(0.55):
                dim = self.rng.choice(dims)
                dim.insert(self.rng.randint(0, len(dim)), axis)
        for dim, axis in (leading or {}).items():
            dims[dim].insert(0, f'"{axis}"')
        mesh = (
            "@other" if leading is None and not bound and self.chance(0.15, "meshes") else "@mesh"
        )
        open_share = self.rng.choice([0, 0.5, 1])
        rest = "".join(f", {label}={{{', '.join(axes)}}}" for label, axes in lists.items() if axes)
        return f"<{mesh}, [{', '.join(self.dim(axes, open_share) for axes in dims)}]{rest}>"

    def dim(self, axes, open_share):
        items = axes + ["?"] * self.chance(open_share)
        priority = f"p{self.rng.randrange(3)}" if items and self.chance(0.5, "priorities") else ""
        return f"{{{', '.join(items)}}}{priority}"

    def annotated(self, shape, probability, bound=()):
        if not self.chance(probability):
            return tensor(shape)
        return f"{tensor(shape)} {{sdy.sharding = #sdy.sharding{self.sharding(shape, bound)}}}"

    def function(self, name, shapes, depth, bound=()):
        arguments = [self.value(shape) for shape in shapes]
        body = Body(self, arguments, depth, bound).fill(
            self.rng.randint(*(1, 4) if depth else (4, 12))
        )
        results = body.results()
        share = 0.15 if depth else 0.55
        inputs = ", ".join(f"{v.name}: {self.annotated(v.shape, share, bound)}" for v in arguments)
        outputs = ", ".join(self.annotated(v.shape, share / 2, bound) for v in results)
        header = f"func.func {'private ' * bool(depth)}@{name}({inputs}) -> ({outputs})"
        self.functions.append(f"{header} {body.text('return', results)}")
        return [value.shape for value in results]

    def text(self):
        self.function("main", self.rng.choices(SHAPES, k=self.rng.randint(2, 5)), 0)
        self.rng.shuffle(self.functions)
        axes = ", ".join(f'"{name}"={size}' for name, size in self.mesh.items())
        order = list(reversed(range(math.prod(self.mesh.values()))))
        meshes = [f"sdy.mesh @mesh = <[{axes}]>"]
        if "meshes" in self.features:
            meshes.append(
                f"sdy.mesh @other = <[{axes}]{f', device_ids={order}' * self.chance(0.7)}>"
            )
        return "\n".join([*meshes, *self.functions, ""])


class Body:
    def __init__(self, program, visible, depth, bound):
        self.program, self.rng = program, program.rng
        self.values, self.depth, self.bound = list(visible), depth, bound
        self.lines, self.unused, self.groups = [], [], {}

    def fill(self, count):
        steps = [self.unary, self.binary, self.binary, self.binary, self.constrain, self.constrain]
        steps += [self.dot, self.reshape, self.transpose, self.constant, self.barrier, self.sort]
        steps += [self.spread, self.update, self.join, self.order]
        if "groups" in self.program.features:
            steps += [self.group] * 3
        if self.depth < 2:
            steps += [self.call, self.call, self.loop, self.case, self.manual]
        for _ in range(count):
            self.rng.choice(steps)(self.use(self.rng.choice(self.values[-5:])))
        return self

    def use(self, value):
        self.unused = [found for found in self.unused if found != value]
        return value

    def like(self, shape):
        peers = [value for value in self.values if value.shape == shape]
        return self.use(self.rng.choice(peers)) if peers else self.splat(shape)

    def results(self):
        live = [value for value in self.unused if not self.program.chance(0.3, "dead")]
        return live + self.values[-1:] * (not live or self.program.chance(0.1))

    def text(self, terminator, values):
        lines = "\n".join([*self.lines, f"{terminator} {names(values)} : {types(values)}"])
        return "{\n  " + lines.replace("\n", "\n  ") + "\n}"

    def define(self, text, *shapes):
        results = [self.program.value(shape) for shape in shapes]
        self.lines.append(f"{names(results)} = {text}")
        self.values += results
        self.unused += results
        return results[0]

    def op(self, name, operands, shape, rest=""):
        if self.program.chance(0.08):
            sharding = self.program.sharding(shape, self.bound)
            rest += f" {{sdy.sharding = #sdy.sharding_per_value<[{sharding}]>}}"
        signature = f"({types(operands)}) -> {tensor(shape)}"
        return self.use_all(operands).define(f"{name} {names(operands)}{rest} : {signature}", shape)

    def use_all(self, values):
        for value in values:
            self.use(value)
        return self

    def scalar(self, literal, element):
        name = self.program.value(()).name
        self.lines.append(f"{name} = stablehlo.constant dense<{literal}> : tensor<{element}>")
        return name

    def splat(self, shape):
        made = self.rng.choice(["stablehlo.constant dense<1.0>", "stablehlo.iota dim = 0"])
        return self.use(self.define(f"{made} : {tensor(shape)}", shape))

    def unary(self, a):
        self.op("stablehlo.negate", [a], a.shape)

    def binary(self, a):
        self.op("stablehlo.add", self.rng.sample([a, self.like(a.shape)], 2), a.shape)

    def constant(self, a):
        self.op("stablehlo.multiply", [a, self.splat(a.shape)], a.shape)

    def constrain(self, a):
        for _ in range(self.rng.choice([1, 1, 1, 2])):
            name = "reshard" if self.program.chance(0.1) else "sharding_constraint"
            sharding = self.program.sharding(a.shape, self.bound)
            a = self.use_all([a]).define(f"sdy.{name} {a.name} {sharding} : {types([a])}", a.shape)

    def dot(self, a):
        b = self.like((a.shape[-1], self.rng.choice([8, 8, 16])))
        dims = f", contracting_dims = [{len(a.shape) - 1}] x [0]"
        self.op("stablehlo.dot_general", [a, b], (*a.shape[:-1], b.shape[1]), dims)

    def reshape(self, a):
        size = math.prod(a.shape)
        first = self.rng.choice([n for n in (1, 2, 3, 4, 6, 8, 16) if size % n == 0])
        shapes = [shape for shape in SHAPES if math.prod(shape) == size]
        self.op("stablehlo.reshape", [a], self.rng.choice([*shapes, (first, size // first)]))

    def transpose(self, a):
        dims = list(reversed(range(len(a.shape))))
        self.op("stablehlo.transpose", [a], a.shape[::-1], f", dims = {dims}")

    def spread(self, a):
        """A reduction of the first dimension, and a broadcast back to the old shape."""
        zero, rest = self.scalar(0.0, "f32"), a.shape[1:]
        reduce = f"stablehlo.reduce({a.name} init: {zero}) applies stablehlo.add across dimensions"
        total = self.define(f"{reduce} = [0] : ({types([a])}, tensor<f32>) -> {tensor(rest)}", rest)
        if not rest:
            self.values.remove(total)
        self.op(
            "stablehlo.broadcast_in_dim", [total], a.shape, f", dims = {[*range(1, len(a.shape))]}"
        )

    def update(self, a):
        sizes = (max(a.shape[0] // 2, 1), *a.shape[1:])
        starts = ", ".join([self.scalar(0, "i32")] * len(sizes))
        indices = ", ".join(["tensor<i32>"] * len(sizes))
        signature = f"({types([a])}, {indices}) -> {tensor(sizes)}"
        text = f"stablehlo.dynamic_slice {a.name}, {starts}, sizes = {list(sizes)} : {signature}"
        pair = [self.like(a.shape), self.use(self.define(text, sizes))]
        signature = f"({types(pair)}, {indices}) -> {types([a])}"
        self.define(
            f"stablehlo.dynamic_update_slice {names(pair)}, {starts} : {signature}", a.shape
        )

    def join(self, a):
        if a.shape[0] <= 8:
            shape = (2 * a.shape[0], *a.shape[1:])
            self.op("stablehlo.concatenate", [a, self.like(a.shape)], shape, ", dim = 0")

    def sort(self, a):
        pair, keys = [a, self.like(a.shape)], [self.program.value(()) for _ in range(5)]
        less = f"stablehlo.compare LT, {names(keys[:2])} : ({types(keys[:2])}) -> tensor<i1>"
        body = f"^bb0({parameters(keys[:4])}):\n  {keys[4].name} = {less}"
        body += f"\n  stablehlo.return {keys[4].name} : tensor<i1>"
        text = f'"stablehlo.sort"({names(pair)}) <{{dimension = 0 : i64}}> ({{\n{body}\n}})'
        self.define(f"{text} : ({types(pair)}) -> ({types(pair)})", a.shape, a.shape)

    def barrier(self, a):
        direction = self.rng.choice(["FORWARD", "BACKWARD", "NONE"])
        text = f"sdy.propagation_barrier {a.name} allowed_direction={direction} : {types([a])}"
        self.define(text, a.shape)

    def order(self, a):
        pair = [a, self.like(a.shape)]
        self.define(
            f"stablehlo.optimization_barrier {names(pair)} : {types(pair)}", a.shape, a.shape
        )

    def group(self, a):
        number = self.groups.setdefault((a.shape, self.rng.randrange(2)), self.program.value(()))
        for member in (a, self.like(a.shape)):
            self.lines.append(
                f"sdy.sharding_group {member.name} group_id={number.name[2:]} : {types([a])}"
            )

    def call(self, a):
        program = self.program
        known = [found for found in program.callees if found[1:3] == (a.shape, self.bound)]
        if known and program.chance(0.6):
            name, _, _, shapes = self.rng.choice(known)
        else:
            name = f"f{program.value(()).name[2:]}"
            shapes = program.function(name, [a.shape] * 2, self.depth + 1, self.bound)
            program.callees.append((name, a.shape, self.bound, shapes))
        pair, outputs = [a, self.like(a.shape)], ", ".join(map(tensor, shapes))
        self.define(f"func.call @{name}({names(pair)}) : ({types(pair)}) -> ({outputs})", *shapes)

    def nested(self, arguments, shapes):
        body = Body(self.program, self.values + arguments, self.depth + 1, self.bound)
        body.fill(self.rng.randint(1, 3))
        return body.text("stablehlo.return", [body.like(shape) for shape in shapes])

    def loop(self, a):
        initial = [a, self.like(a.shape)]
        carried = [self.program.value(a.shape) for _ in initial]
        bindings = ", ".join(f"{new.name} = {old.name}" for new, old in zip(carried, initial))
        condition = Body(self.program, carried, 2, self.bound).fill(self.rng.choice([0, 0, 1]))
        stop = Value(condition.scalar("false", "i1"), ())
        test = condition.text("stablehlo.return", [stop]).replace(
            ": tensor<f32>\n}", ": tensor<i1>\n}"
        )
        body = self.nested(carried, [a.shape] * 2)
        text = f"stablehlo.while({bindings}) : {types(initial)} cond {test} do {body}"
        self.define(text, a.shape, a.shape)

    def case(self, a):
        index, branches = self.scalar(0, "i32"), [self.nested([], [a.shape]) for _ in range(2)]
        text = f'"stablehlo.case"({index}) ({", ".join(branches)})'
        self.define(f"{text} : (tensor<i32>) -> {types([a])}", a.shape)

    def manual(self, a):
        program = self.program
        free = [name for name in program.mesh if name not in self.bound]
        if not free:
            return
        axis, dim = self.rng.choice(free), self.rng.randrange(len(a.shape))
        leading = {dim: axis} if a.shape[dim] % program.mesh[axis] == 0 else {}
        local = [n // program.mesh[axis] if i in leading else n for i, n in enumerate(a.shape)]
        operands, bound = [a, self.like(a.shape)], (*self.bound, axis)
        arguments = [program.value(local) for _ in operands]
        body = Body(program, arguments, self.depth + 1, bound).fill(self.rng.randint(1, 3))
        first, second, out = (program.sharding(a.shape, bound, leading) for _ in range(3))
        self.define(
            f"sdy.manual_computation({names(operands)}) in_shardings=[{first}, {second}] "
            f'out_shardings=[{out}] manual_axes={{"{axis}"}} ({parameters(arguments)}) '
            f"{body.text('sdy.return', [body.like(tuple(local))])} "
            f": ({types(operands)}) -> {types([a])}",
            a.shape,
        )


def random_program(seed):
    return Program(seed).text()

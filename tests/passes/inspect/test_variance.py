"""The variance analysis, held against what the simulated mesh computes."""

import random
from collections import defaultdict

import numpy as np
import pytest

import meshir
from meshir.dialects.sdy import ManualComputation
from meshir.dialects.stablehlo.process_groups import groups_along
from meshir.ir.sharding import AxisRef, Mesh
from meshir.ir.symbols import SymbolTable
from meshir.passes.inspect.agreement import Agreements
from meshir.passes.inspect.variance import Variance
from meshir.runtime.interpreter import Interpreter

T, S, U = "tensor<4xi32>", "tensor<i32>", "tensor<ui32>"
CHANNEL = "channel_handle = #stablehlo.channel_handle<handle = 1, type = 1>"
ADD = f"({{ ^bb0(%p: {S}, %q: {S}): %r = stablehlo.add %p, %q : {S}\n stablehlo.return %r : {S} }})"
AXES = ("a", "b", "c")


def table(rows):
    return f"dense<{[list(row) for row in rows]}> : tensor<{len(rows)}x{len(rows[0])}xi64>"


class Program:
    """A manual computation on 2x2x2 devices. Every value on the way is a tensor<4xi32>."""

    def __init__(self, seed, with_control):
        self.random = random.Random(seed)
        ids = self.random.sample(range(8), 8) if seed % 2 else []
        self.mesh = Mesh(tuple((name, 2) for name in AXES), tuple(ids))
        self.steps = [self.mix, self.all_reduce, self.all_reduce, self.all_gather, self.index]
        self.steps += [self.reduce_scatter, self.all_to_all, self.permute, self.broadcast]
        self.control = [self.loop, self.branch, self.call, self.nested] * with_control
        self.manual = AXES[: 2 if with_control else 3]
        self.lines, self.functions, self.count = [], [], 0

    def text(self):
        splits = [self.random.sample(self.manual, self.random.randint(0, 2)) for _ in range(2)]
        self.types = [f"tensor<{4 << len(axes)}xi32>" for axes in splits]
        result = self.block(["%x", "%y"], depth=0, length=6)
        specs = ", ".join(f"<@m, [{quoted(axes)}]>" for axes in splits)
        functions, body = "\n".join(self.functions), "\n".join(self.lines)
        return f"""sdy.mesh @m = {self.mesh.spell_body()}
            {functions}
            func.func @main(%gx: {self.types[0]}, %gy: {self.types[1]}) -> {T} {{
              %out = sdy.manual_computation(%gx, %gy) in_shardings=[{specs}] out_shardings=[<@m, [{{}}]>]
                  manual_axes={quoted(self.manual)} (%x: {T}, %y: {T}) {{
                {body}
                sdy.return {result} : {T}
              }} : ({", ".join(self.types)}) -> {T}
              return %out : {T}
            }}"""

    def block(self, values, depth, length=2, steps=None):
        values = list(values)
        for _ in range(length):
            x, y = values[-1], self.random.choice(values)
            step = self.random.choice(steps or self.steps + self.control * (depth == 0))
            values.append(step(x, y))
        return values[-1]

    def name(self):
        self.count += 1
        return f"%v{self.count}"

    def emit(self, text):
        self.lines.append(f"{(name := self.name())} = {text}")
        return name

    def constant(self, number, type=S):
        return self.emit(f"stablehlo.constant dense<{number}> : {type}")

    def groups(self, count=1):
        if self.random.random() < 0.2:
            ids = self.random.sample(range(8), 8)
            return [ids[at : at + 2**count] for at in range(0, 8, 2**count)]
        return groups_along(self.mesh, tuple(map(AxisRef, self.random.sample(self.manual, count))))

    def collective(self, name, x, attributes, result=T, region=""):
        return self.emit(
            f'"stablehlo.{name}"({x}) <{{{CHANNEL}, {attributes}}}> {region} : ({T}) -> {result}'
        )

    def mix(self, x, y):
        """Scrambles, so that no two different histories give equal tensors."""
        product = self.emit(f"stablehlo.multiply {x}, {self.constant(1103515245, T)} : {T}")
        high = self.emit(f"stablehlo.shift_right_logical {product}, {self.constant(13, T)} : {T}")
        scrambled = self.emit(f"stablehlo.xor {product}, {high} : {T}")
        return self.emit(f"stablehlo.add {scrambled}, {y} : {T}")

    def all_reduce(self, x, y):
        groups = table(self.groups(self.random.randint(1, 2)))
        return self.collective(
            "all_reduce",
            self.mix(x, x),
            f"replica_groups = {groups}, use_global_device_ids",
            region=ADD,
        )

    def all_gather(self, x, y):
        attributes = (
            f"all_gather_dim = 0, replica_groups = {table(self.groups())}, use_global_device_ids"
        )
        whole = self.collective("all_gather", x, attributes, "tensor<8xi32>")
        return self.mix(
            *(
                self.emit(f"stablehlo.slice {whole} [{at}:{at + 4}] : (tensor<8xi32>) -> {T}")
                for at in (0, 4)
            )
        )

    def reduce_scatter(self, x, y):
        attributes = (
            f"scatter_dimension = 0, replica_groups = {table(self.groups())}, use_global_device_ids"
        )
        half = self.collective(
            "reduce_scatter", self.mix(x, self.iota()), attributes, "tensor<2xi32>", ADD
        )
        return self.emit(
            f"stablehlo.concatenate {half}, {half}, dim = 0 : (tensor<2xi32>, tensor<2xi32>) -> {T}"
        )

    def all_to_all(self, x, y):
        attributes = f"split_dimension = 0, concat_dimension = 0, split_count = 2, replica_groups = {table(self.groups())}"
        return self.collective("all_to_all", self.mix(x, self.iota()), attributes)

    def permute(self, x, y):
        pairs = [pair for a, b in self.groups() for pair in ((a, b), (b, a))]
        kept = pairs[:: self.random.choice([1, 1, 2])]
        return self.mix(
            self.collective("collective_permute", x, f"source_target_pairs = {table(kept)}"), y
        )

    def broadcast(self, x, y):
        return self.collective(
            "collective_broadcast", x, f"replica_groups = {table(self.groups())}"
        )

    def iota(self):
        return self.emit(f"stablehlo.iota dim = 0 : {T}")

    def device_bit(self):
        device, stride = self.emit(f"stablehlo.partition_id : {U}"), self.random.choice([1, 2, 4])
        quotient = self.emit(f"stablehlo.divide {device}, {self.constant(stride, U)} : {U}")
        bit = self.emit(f"stablehlo.remainder {quotient}, {self.constant(2, U)} : {U}")
        return self.emit(f"stablehlo.convert {bit} : ({U}) -> {S}")

    def index(self, x, y):
        return self.mix(
            x,
            self.emit(f"stablehlo.broadcast_in_dim {self.device_bit()}, dims = [] : ({S}) -> {T}"),
        )

    def selector(self):
        """Devices that disagree must not wait for each other, so then no collective follows."""
        if self.random.random() < 0.5:
            return self.device_bit(), [self.mix, self.index]
        return self.constant(self.random.randint(0, 3)), None

    def loop(self, x, y):
        (limit, steps), zero, one = self.selector(), self.constant(0), self.constant(1)
        result, i, a, b = (self.name() for _ in range(4))
        self.lines.append(
            f"{result}:3 = stablehlo.while({i} = {zero}, {a} = {x}, {b} = {y}) : {S}, {T}, {T} cond {{"
        )
        goes_on = self.emit(f"stablehlo.compare LT, {i}, {limit} : ({S}, {S}) -> tensor<i1>")
        self.lines.append(f"stablehlo.return {goes_on} : tensor<i1> }} do {{")
        following, new = (
            self.emit(f"stablehlo.add {i}, {one} : {S}"),
            self.block([a], 1, steps=steps),
        )
        self.lines.append(f"stablehlo.return {following}, {b}, {new} : {S}, {T}, {T} }}")
        return f"{result}#{self.random.randint(1, 2)}"

    def branch(self, x, y):
        (selector, steps), result = self.selector(), self.name()
        self.lines.append(f'{result} = "stablehlo.case"({selector}) ({{')
        for value, end in ((x, "}, {"), (y, f"}}) : ({S}) -> {T}")):
            self.lines.append(f"stablehlo.return {self.block([value], 1, steps=steps)} : {T} {end}")
        return result

    def call(self, x, y):
        outer, self.lines, name = self.lines, [], f"@f{len(self.functions)}"
        result = self.block(["%x", "%y"], 1)
        body, self.lines = "\n".join(self.lines), outer
        self.functions.append(
            f"func.func private {name}(%x: {T}, %y: {T}) -> {T} {{ {body}\n return {result} : {T} }}"
        )
        first = self.emit(f"func.call {name}({x}, {y}) : ({T}, {T}) -> {T}")
        return self.emit(f"func.call {name}({y}, {first}) : ({T}, {T}) -> {T}")

    def nested(self, x, y):
        result, half, local = self.name(), self.name(), "tensor<2xi32>"
        self.lines.append(f"""{result} = sdy.manual_computation({x}) in_shardings=[<@m, [{{"c"}}]>]
            out_shardings=[<@m, [{{"c"}}]>] manual_axes={{"c"}} ({half}: {local}) {{""")
        flipped = self.emit(f"stablehlo.reverse {half}, dims = [0] : {local}")
        self.lines.append(f"sdy.return {flipped} : {local} }} : ({T}) -> {T}")
        return result


def quoted(axes):
    return "{" + ", ".join(f'"{axis}"' for axis in axes) + "}"


def analysed_and_run(seed, with_control):
    """The program, the facts about its body, and each value's tensors by device, in order."""
    program = Program(seed, with_control)
    module = meshir.parse(program.text())
    symbols = SymbolTable(module)
    variance = Variance(Agreements(program.mesh, 1, symbols), symbols)
    manual = next(op for op in symbols.symbols["main"].walk() if isinstance(op, ManualComputation))
    facts = variance.analyse(manual)
    seen = defaultdict(lambda: defaultdict(list))

    def record(op, device, operands, results):
        for value, array in zip((*op.operands, *op.results), (*operands, *results)):
            seen[value][device.partition].append(array.tobytes())

    generator = np.random.default_rng(seed)
    inputs = [generator.integers(1 << 30, size=v.shape, dtype=np.int32) for v in manual.operands]
    Interpreter(module, observer=record).run(*inputs)
    return program, module, facts, seen, manual.body.returned[0]


@pytest.mark.parametrize("seed", range(40))
def test_devices_of_one_class_hold_equal_tensors(seed):
    _, _, facts, seen, returned = analysed_and_run(seed, with_control=True)
    assert returned in facts and returned in seen
    for value, fact in facts.items():
        firsts = {}
        for device, arrays in seen[value].items():
            other = firsts.setdefault(fact.agreement.classes[device], arrays)
            assert all(a == b for a, b in zip(arrays, other)), (value, device)


@pytest.mark.parametrize("seed", range(30))
def test_without_control_flow_the_error_names_just_the_axes_that_differ(seed):
    program, module, _, seen, returned = analysed_and_run(seed, with_control=False)
    differing = [
        axis
        for axis in AXES
        if any(
            seen[returned][a] != seen[returned][b]
            for a, b in groups_along(program.mesh, (AxisRef(axis),))
        )
    ]
    messages = [finding.message.partition(", but")[0] for finding in meshir.check(module)]
    assert len(messages) == bool(differing)
    assert [axis for axis in AXES if f'"{axis}"' in "".join(messages)] == differing

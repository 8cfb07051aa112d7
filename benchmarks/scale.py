"""Propagation at the extremes, beside an input a tenth the size."""

import random
from collections.abc import Callable, Iterator
from functools import partial

from inputs import Inputs
from measure import Bench, Row, meshir_opt

TYPE = "tensor<65536xf32>"
SHARDED = f'{TYPE} {{sdy.sharding = #sdy.sharding<@mesh, [{{"x"}}]>}}'


def _module(arguments: str, body: list[str], mesh: str = '["x"=2]') -> str:
    ending = f"return %{len(body)} : {TYPE}\n}}\n"
    header = f"sdy.mesh @mesh = <{mesh}>\nfunc.func @main({arguments}) -> {TYPE} {{"
    return "\n".join([header, *body, ending])


def chain(count: int) -> str:
    body = [f"%{i + 1} = stablehlo.tanh %{i} : {TYPE}" for i in range(count)]
    return _module(f"%0: {SHARDED}", body)


def arguments(count: int) -> str:
    names = ", ".join(f"%arg{i}: {TYPE}" for i in range(count))
    body = [f"%{i + 1} = stablehlo.add %{i}, %arg{i} : {TYPE}" for i in range(count)]
    return _module(f"%0: {SHARDED}, {names}", body)


def hex_constant(characters: int) -> str:
    data = random.Random(0).randbytes(characters // 2).hex()
    type = f"tensor<{characters // 2}xi8>"
    return f"""func.func @main() -> {type} {{
  %0 = stablehlo.constant dense<"0x{data}"> : {type}
  return %0 : {type}
}}"""


def devices(count: int) -> str:
    mesh = f'["x"={count}], device_ids={list(reversed(range(count)))}'
    return _module(f"%0: {SHARDED}", [f"%1 = stablehlo.tanh %0 : {TYPE}"], mesh)


def rows(bench: Bench, inputs: Inputs) -> Iterator[Row]:
    cases: list[tuple[str, Callable[[int], str], int]] = [
        ("A chain of 200,000 ops", chain, 200_000),
        ("A function of 20,000 arguments", arguments, 20_000),
        ("A hex constant of 100 MB", hex_constant, 100_000_000),
        ("A mesh of 65,536 permuted devices", devices, 65_536),
    ]
    for what, make, size in cases:
        paths = (inputs.saved(f"{make.__name__}_{n}", partial(make, n)) for n in (size, size // 10))
        whole, tenth = (meshir_opt(path, "--sdy-propagation-pipeline") for path in paths)
        yield bench.compare(what, whole, "a tenth", tenth, runs=1)

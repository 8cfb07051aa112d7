"""Running a program both in meshir's interpreter and on XLA."""

import numpy as np
import pytest

import meshir
from meshir.ir.arrays import type_of


def program(arrays, statements):
    """`@main` of `%a`, `%b` and so on. A statement is an op and the types of its results."""
    parameters = ", ".join(f"%{name}: {type_of(x)}" for name, x in zip("abcdef", arrays))
    lines, values, types = [], [], []
    for index, (op, *results) in enumerate(statements):
        lines.append(f"%{index}:{len(results)} = {op}")
        values += [f"%{index}#{number}" for number in range(len(results))]
        types += map(str, results)
    body, returned = "\n".join(lines), ", ".join(types)
    return f"func.func @main({parameters}) -> ({returned}) {{\n{body}\nreturn {', '.join(values)} : {returned}\n}}"


def generic(name, arrays, *results, attributes=""):
    """A statement that applies an op to all of the parameters."""
    operands = ", ".join(f"%{letter}" for letter, _ in zip("abcdef", arrays))
    inputs, outputs = (", ".join(map(str, types)) for types in (map(type_of, arrays), results))
    return f'"{name}"({operands}) {{{attributes}}} : ({inputs}) -> ({outputs})', *results


def run_on_xla(text, *arrays):
    """Unlike the XLA back end, this compiles without optimizing, which halves the time."""
    jax = pytest.importorskip("jax")
    from jax._src.compiler import get_compile_options
    from jaxlib.xla_client import DeviceList

    device = jax.devices("cpu")[0]
    options = get_compile_options(1, 1, env_options_overrides={"xla_backend_optimization_level": 0})
    with jax.enable_x64():
        compiled = device.client.compile_and_load(text, DeviceList((device,)), options)
        return [
            np.asarray(x) for x in compiled.execute([jax.device_put(x, device) for x in arrays])
        ]


def both_ways(arrays, statements):
    """For each result, ours and XLA's."""
    text = program(arrays, statements)
    return list(zip(meshir.evaluate(meshir.parse(text), *arrays), run_on_xla(text, *arrays)))

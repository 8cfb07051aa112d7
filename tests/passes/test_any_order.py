"""Random orders of passes on random programs keep values, gradients, effects and directives.

`MESHIR_ORDER_SEEDS=500` tries more.
"""

import os
import random

import numpy as np
import pytest

import meshir
from meshir.dialects.func import entry_function
from meshir.ir import Dictionary, IntegerAttr, StringAttr
from meshir.ir.types import I32
from meshir.passes.directives import FRONTEND_ATTRIBUTES
from meshir.passes.optimize.signatures import ALIASED_RESULT

PASSES = (
    "canonicalize", "convert-layout", "cse", "dce", "fold-batch-norm", "fold-constants", "fuse",
    "fuse", "import-shardings", "inline", "lower-primitives", "optimize", "partition",
    "pipeline-stages", "plan-memory", "refine-shapes", "schedule", "sdy-propagation-pipeline",
    "specialize", "strip-debuginfo", "symbol-dce", "unfuse",
)  # fmt: skip
MESH = meshir.Mesh(x=2, y=2)
SHARDINGS = [MESH.sharding(*dims) for dims in (("x",), (None, "y"), ("y", "x"), ())]
EFFECT = """
  %signal = stablehlo.constant dense<7> : tensor<i32>
  %start = stablehlo.create_token : !stablehlo.token
  %sent = "stablehlo.outfeed"(%signal, %start) : (tensor<i32>, !stablehlo.token) -> !stablehlo.token
  return """


@meshir.custom_jvp
def steep(x):
    return np.tanh(x)


@steep.defjvp
def _(primals, tangents):
    return steep(*primals), 3 * np.cos(primals[0]) * tangents[0]


@meshir.custom_vjp
def turned(x):
    return x.T * 0.5


turned.defvjp(lambda x: (turned(x), x), lambda x, g: (g * np.sin(x),))

STEPS = (
    lambda x, y: x + -y,
    lambda x, y: np.sin(x) * y * 1,
    lambda x, y: np.tanh(x @ y.T / 4),
    lambda x, y: x - y.mean(axis=0),
    lambda x, y: x.T.T + np.cos(np.ones((4, 4))),
    lambda x, y: x * meshir.stop_gradient(np.cos(y)),
    lambda x, y: steep(x) + y,
    lambda x, y: turned(x) - y,
    lambda x, y: meshir.scan(lambda c, _: (steep(c) * np.cos(y), None), x, length=2)[0],
    lambda x, y: meshir.cond(x.sum() > 0.123, lambda: turned(x), lambda: -y),
)


def random_program(rng):
    """It returns a scalar, and then what takes over the buffer of its first argument."""

    def function(x, y):
        values = [x, y]
        for _ in range(rng.randint(2, 6)):
            value = rng.choice(STEPS)(values[-1], rng.choice(values))
            if rng.random() < 0.2:
                value = meshir.constrain(value, rng.choice(SHARDINGS))
            values.append(value)
        return np.sin(sum(values)).sum(), values[-1]

    spec, shardings = meshir.Spec((4, 4), np.float64), tuple(rng.choices(SHARDINGS, k=2))
    module = meshir.trace(function, spec, spec, in_shardings=shardings)
    main = entry_function(module)
    first, second = main.argument_attributes()
    main.set_argument_attributes([first.with_entry(ALIASED_RESULT, IntegerAttr(1, I32)), second])
    names = {f"stablehlo.{name}" for name in ("add", "negate", "multiply", "sine", "transpose")}
    for number, op in enumerate(main.body.block):
        if op.name in names and not op.is_unused and rng.random() < 0.2:
            op.set_attribute(FRONTEND_ATTRIBUTES, Dictionary.of({"tag": StringAttr(str(number))}))
    before, inside = str(module).split("@main")
    return (
        f"{before}@main{inside.replace('  return ', EFFECT, 1) if rng.random() < 0.3 else inside}"
    )


def marks(module):
    """What no pass may drop or repeat."""
    tags = {op.attributes.get(FRONTEND_ATTRIBUTES) for op in module.walk()}
    return tags, sum(op.name == "stablehlo.outfeed" for op in module.walk())


def after(text, passes):
    module = meshir.parse(text)
    meshir.run_passes(module, passes)
    return meshir.parse(str(module))


@pytest.mark.parametrize("seed", range(int(os.environ.get("MESHIR_ORDER_SEEDS", 24))))
def test_any_order_of_passes(seed):
    rng = random.Random(seed)
    text, passes = random_program(rng), rng.choices(PASSES, k=rng.randint(1, 5))
    inputs = np.random.default_rng(seed).normal(size=(2, 4, 4))

    def check(module, reference, batch=()):
        given = [x.reshape(*batch, 4, 4) for x in inputs]
        expected = meshir.evaluate(after(text, reference), *inputs)
        for found, wanted in zip(meshir.evaluate(module, *given), expected, strict=True):
            np.testing.assert_allclose(
                found.reshape(wanted.shape), wanted, 1e-7, 1e-9, False, passes
            )

    module = after(text, passes)
    check(module, [])
    assert marks(module) == marks(meshir.parse(text)), passes
    assert ALIASED_RESULT in entry_function(module).argument_attributes()[0], passes

    at, batch = rng.randint(0, len(passes)), (1,) * (rng.random() < 0.4)
    passes.insert(at, "grad")
    if batch:
        passes.insert(rng.randint(0, len(passes)), "vmap{size=1}")
    try:
        check(after(text, passes), "grad", batch)
    except meshir.Error as error:
        assert "partition" in passes[: passes.index("grad")], passes
        assert "lost its derivative rules" in str(error), passes

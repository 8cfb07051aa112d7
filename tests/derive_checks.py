"""Holding derivatives against finite differences, and batching against a loop."""

import re

import numpy as np

import meshir
from meshir.dialects.func import entry_function
from meshir.ir.arrays import dtype_of
from meshir.ir.derivatives import is_differentiable
from meshir.ir.verifier import verify
from meshir.passes.derive.functions import add_jvp, add_vjp, add_vmap

_SUFFIXES = {"": "f64", "c": "complex<f64>", "i": "i32", "b": "i1", "u": "ui8", "s": "f32"}


def expand(text):
    """`T2x3` is tensor<2x3xf64> and `T` a scalar; `Tc`, `Ti`, `Tb`, `Tu`, `Ts` hold others."""

    def tensor(found):
        sizes = found[2] + "x" if found[2] else ""
        return f"tensor<{sizes}{_SUFFIXES[found[1]]}>"

    text = re.sub(r"\bT([cibus]?)([\d?][\dx?]*)?(?![\w])", tensor, text)
    return text.replace("hlo.", "stablehlo.").replace("cstablehlo.", "chlo.")


def program(arguments, body, others=""):
    """A module whose @main returns the results of the last op of `body`."""
    module = meshir.parse(expand(f"{others}\nfunc.func @main({arguments}) {{\n{body}\nreturn\n}}"))
    main = entry_function(module)
    end = main.body.block.terminator
    end.set_operands(end.prev.results)
    main.update_type()
    return module, main


def sample(rng, value, domain="x"):
    """Names that start with p are in (0, 1), with g above 1, and with m positive definite."""
    shape, dtype = tuple(3 if n < 0 else n for n in value.shape), dtype_of(value.element_type)
    if dtype.kind in "iub":
        return rng.integers(-2 * (dtype.kind == "i"), 2 if dtype.kind == "b" else 5, shape).astype(
            dtype
        )
    x = rng.normal(size=shape)
    if domain in "pg":
        x = rng.uniform(0.2, 0.8, shape) + (domain == "g")
    if dtype.kind == "c":
        x = x + 1j * rng.normal(size=shape)
    if domain == "m":
        x = x / 4 + 3 * np.eye(shape[-1])
    return np.asarray(x, dtype)


def inputs_for(function, rng):
    return [sample(rng, argument, (argument.name or "x")[0]) for argument in function.arguments]


def run(module, function, arrays):
    return meshir.evaluate(module, *arrays, entry=function.sym_name)


def floats_among(values):
    return [index for index, value in enumerate(values) if is_differentiable(value.type)]


def pairing(cotangents, tangents):
    return sum(np.sum(a * b).real for a, b in zip(cotangents, tangents, strict=True))


def check_derivatives(module, function, argnums=None, forward=True, step=1e-6, tolerance=2e-5):
    """Gives the reverse-mode function, which can be checked in turn."""
    rng = np.random.default_rng(0)
    argnums = floats_among(function.arguments) if argnums is None else argnums
    arrays, outputs = inputs_for(function, rng), floats_among(function.body.returned)
    tangents = [sample(rng, function.arguments[index]) for index in argnums]
    cotangents = [sample(rng, function.body.returned[index]) for index in outputs]

    def moved(distance):
        changes = dict(zip(argnums, tangents))
        at = [x + distance * changes[i] if i in changes else x for i, x in enumerate(arrays)]
        return run(module, function, [np.asarray(x) for x in at])

    primal, above, below = moved(0), moved(step), moved(-step)
    expected = [(above[index] - below[index]) / (2 * step) for index in outputs]
    assert all(np.isfinite(x).all() for x in expected)
    if forward:
        found = run(module, add_jvp(module, function, argnums), arrays + tangents)
        assert_all_close(found, primal + expected, tolerance)
    reverse = add_vjp(module, function, argnums)
    verify(module)
    found = run(module, reverse, arrays + cotangents)
    assert_all_close(found[: len(primal)], primal, tolerance)
    assert_all_close(
        [pairing(found[len(primal) :], tangents)], [pairing(cotangents, expected)], tolerance
    )
    return reverse


def check_batching(module, function, mapped=None, size=3):
    rng = np.random.default_rng(1)
    count = len(function.arguments)
    axes = [0 if mapped is None or index in mapped else None for index in range(count)]
    rows = [inputs_for(function, rng) for _ in range(size)]
    rows = [[x if axis == 0 else y for x, y, axis in zip(row, rows[0], axes)] for row in rows]
    stacked = [np.stack(xs) if axis == 0 else xs[0] for xs, axis in zip(zip(*rows), axes)]
    batched = add_vmap(module, function, axes, size=size)
    verify(module)
    expected = [np.stack(ys) for ys in zip(*(run(module, function, row) for row in rows))]
    assert_all_close(run(module, batched, stacked), expected, 1e-6)
    return batched


def assert_all_close(found, expected, tolerance):
    for x, y in zip(found, expected, strict=True):
        assert np.shape(x) == np.shape(y)
        np.testing.assert_allclose(x, y, rtol=tolerance, atol=tolerance)

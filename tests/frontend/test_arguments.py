"""The ways in which users write examples, arguments, dtypes and meshes."""

import dataclasses

import jax
import numpy as np
import pytest
from traced import assert_alike, normal, refusal

import meshir
from meshir import Mesh, Spec

X, MESH = normal(4, 2), Mesh(data=2, model=2)


def layer(x, bias=0, *, act="tanh", repeats=1):
    return np.tile(getattr(np, act)(x + bias), repeats)


def test_keywords_are_examples_if_they_hold_arrays():
    module = meshir.trace(layer, X, act="sin", bias=Spec((2,)), repeats=2)
    assert "%bias: tensor<2xf32>" in str(module)
    assert_alike(module(X, X[0]), layer(X, X[0], act="sin", repeats=2))
    assert_alike(meshir.vmap(layer)(X, bias=X, act="sin", repeats=2), np.tile(np.sin(2 * X), 2))
    assert "unexpected keyword argument 'in_sharding'" in refusal(layer, X, in_sharding=None)


def test_dataclasses_are_trees():
    @dataclasses.dataclass(frozen=True)
    class Weights:
        w: object
        b: object

    found = meshir.grad(lambda p: (p.w * p.w).sum() + p.b)(Weights(X, np.float32(1)))
    assert_alike((found.w, found.b), (2 * X, np.float32(1)))
    assert "chooses p['b'], of type int64[]" in refusal(meshir.grad(lambda p: p.w), Weights(X, 1))


def test_dtypes_by_their_mlir_names():
    assert Spec((2, "n"), "f32") == Spec([2, "n"], np.float32) != Spec((2, "m"))
    names = [Spec((), name).dtype.name for name in ("f16", "bf16", "i64", "ui8")]
    assert names == ["float16", "bfloat16", "int64", "uint8"]


def test_a_sharding_can_be_written_in_several_ways():
    rows = MESH.sharding("data", None)
    named = jax.NamedSharding(jax.sharding.AbstractMesh((2, 2), MESH.axis_names), jax.P("data"))
    modules = [
        meshir.trace(layer, Spec(X.shape, sharding=rows)),
        meshir.trace(layer, X, in_shardings=[rows]),
        meshir.trace(layer, X, in_shardings=Mesh((2, 2), ("data", "model")).sharding("data")),
        meshir.trace(layer, X, in_shardings=named),
        meshir.trace(layer, jax.ShapeDtypeStruct(X.shape, X.dtype, sharding=named)),
    ]
    assert len(set(map(str, modules))) == 1
    assert_alike(meshir.manual([named], [rows])(np.tanh)(X), np.tanh(X))


@pytest.mark.parametrize("jit", [lambda f: f, jax.jit])
def test_a_module_from_jax_takes_what_the_function_does(jit):
    def function(unused, x, labels, key):
        return x[labels] + jax.random.normal(key, (2,))

    arguments = X, X.astype(np.float64), np.array([3, 0]), jax.random.key(1)
    module = meshir.from_jax(jit(function), *arguments)
    assert_alike(module(*arguments), jax.jit(function)(*arguments))


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: Spec((), "i8"), "int8 to MLIR but int64 to NumPy"),
        (lambda: Spec((), "flaot32"), "did you mean 'float32'"),
        (lambda: Spec((2,), sharding=MESH.sharding("data", "model")), "too few dimensions"),
        (lambda: Mesh("mesh", data=2), "a size for each axis"),
        (lambda: Mesh((2, 2), ("x", "x")), "different names"),
        (lambda: meshir.grad(X), "grad takes a function first"),
        (lambda: meshir.from_jax(jax.numpy.sin), "cannot take 0 examples"),
        (lambda: meshir.check("module {}"), "meshir.parse"),
        (lambda: meshir.explain("module {}", "x"), "meshir.parse"),
    ],
)
def test_wrong_calls(call, message):
    with pytest.raises(meshir.Error, match=message):
        call()

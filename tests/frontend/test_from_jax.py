"""Importing from JAX, in each of its forms."""

import numpy as np
import pytest
from traced import assert_alike, normal

import meshir
from meshir import Spec
from meshir.dialects.func import entry_function

jax = pytest.importorskip("jax")
PARAMS, X = {"w": normal(4, 4), "b": normal(4)}, normal(2, 4)


def layer(params, x):
    return {"y": jax.numpy.tanh(x @ params["w"] + params["b"]) * np.arange(4, dtype="f")}


@pytest.mark.parametrize(
    "sources",
    [
        lambda: (layer, PARAMS, X),
        lambda: (jax.jit(layer), PARAMS, Spec((2, 4))),
        lambda: (layer, PARAMS, Spec(("batch", 4))),
        lambda: (jax.jit(layer).trace(PARAMS, X),),
        lambda: (jax.jit(layer).lower(PARAMS, X),),
        lambda: (jax.export.export(jax.jit(layer))(PARAMS, X),),
        lambda: (jax.make_jaxpr(layer)(PARAMS, X),),
    ],
)
def test_every_form_computes_the_same(sources):
    assert_alike(meshir.from_jax(*sources())(PARAMS, X), layer(PARAMS, X))


def test_names_trees_locations_and_shardings_carry_over():
    sharded = Spec((2, 4), sharding=meshir.Mesh(data=2, model=16).sharding("data"))
    module = meshir.from_jax(lambda params, x, unused: layer(params, x), PARAMS, sharded, 1.0)
    main = entry_function(module)
    assert [argument.name for argument in main.arguments][:3] == ["params_b", "params_w", "x"]
    assert main.input_shardings()[2].spell_body() == '<@mesh, [{"data"}, {}]>'
    assert __file__ in module.to_text(debug_info=True)
    assert list(module(PARAMS, X, 1.0)) == ["y"]


def test_an_imported_module_can_be_differentiated():
    module = meshir.from_jax(layer, PARAMS, X)
    ours = meshir.grad(lambda params: module(params, X)["y"].sum())(PARAMS)
    assert_alike(ours, jax.grad(lambda params: layer(params, X)["y"].sum())(PARAMS))


def test_other_things_are_refused():
    with pytest.raises(meshir.Error, match="not a value of type str"):
        meshir.from_jax("module {}")
    with pytest.raises(meshir.Error, match="takes no examples"):
        meshir.from_jax(jax.jit(layer).lower(PARAMS, X), X)


def test_a_jaxpr_brings_its_constants():
    assert_alike(meshir.from_jax(jax.make_jaxpr(lambda a: a + X)(X))(X), X + X)


def test_dicts_bind_by_their_keys():
    with pytest.raises(meshir.Error, match="takes arguments nested as"):
        meshir.from_jax(layer, PARAMS, X)({"a": PARAMS["b"], "z": PARAMS["w"]}, X)


@pytest.mark.parametrize(
    "source", [lambda f: (f, 1.0), lambda f: (jax.make_jaxpr(f)(1.0),), lambda f: (f.lower(1.0),)]
)
def test_a_large_constant_needs_no_argument(source):
    large = normal(64, 64)
    assert_alike(meshir.from_jax(*source(jax.jit(lambda a: a + large)))(2.0), large + 2)

"""Arguments, locations, constants, symbolic sizes, misuse, and calling and showing a module."""

import itertools
import operator
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier
from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from traced import assert_alike, assert_like_numpy, assert_standard, normal, refusal

import meshir
from meshir import Spec
from meshir.dialects.func import entry_function
from meshir.frontend.symbolic import Dim, bounds, greatest, least, symbol_named
from meshir.runtime.xla import evaluate_with_xla
from support import ROOT

X = normal(3, 4)


class Pair(NamedTuple):
    left: object
    right: object


def test_trees_go_in_and_come_out_with_their_names():
    def step(state, *rest):
        return {"z": Pair(state["w"][0] + rest[0].right, None), "a": [state["größe 1"], 2.5]}

    state = {"w": [X, X], "größe 1": X * 2}
    module = assert_like_numpy(step, state, Pair(None, X))
    assert_standard(module)
    names = [argument.name for argument in entry_function(module).arguments]
    assert names == ["state_gr__e_1", "state_w_0", "state_w_1", "rest_0_right"]
    result = module(state, Pair(None, X))
    assert (list(result), type(result["z"]), result["z"].right) == (["z", "a"], Pair, None)


def test_names_that_collide_stay_apart():
    module = meshir.trace(lambda a, a_0, cst, arg0: a[0] - a_0 * cst + 1, [X], X, 2, X)
    assert_alike(meshir.parse(str(module))(X, 3 * X, 2, X), 1 - 5 * X)


def test_each_op_is_located_at_its_expression():
    def function(x):
        y = np.tanh(x)
        return x[0] + y.var()

    first = function.__code__.co_firstlineno
    ops = list(entry_function(meshir.trace(function, X)).body.block)[:-1]
    places = [op.location.position() for op in ops]
    assert {place.filename for place in places} == {__file__}
    assert [(p.line - first, p.column) for p in (places[0], places[1], places[-1])] == [
        (1, 13),
        (2, 16),
        (2, 16),
    ]


def test_large_constants_can_be_hoisted():
    table, mesh = normal(4, 50), meshir.Mesh(x=3)

    def function(x):
        inner = meshir.manual(mesh.sharding("x"), mesh.sharding("x"))(lambda x: x @ table)
        return (
            meshir.grad(lambda x: (inner(x) @ table.T + np.arange(4, dtype="f")).sum())(x) @ table
        )

    inlined, hoisted = meshir.trace(function, X), meshir.trace(function, X, hoist_above=100)
    assert (len(inlined.hoisted), [x.shape for x in hoisted.hoisted]) == (0, [(4, 50), (50, 4)])
    assert len(str(hoisted)) < len(str(inlined)) - 2 * table.nbytes
    assert_alike(hoisted(X), inlined(X))
    assert_alike(meshir.evaluate(hoisted, X, *hoisted.hoisted), inlined(X))


def test_branching_says_where_the_value_came_from():
    def function(x, limit):
        total = x.sum() > limit
        return x if total else -x

    first = function.__code__.co_firstlineno
    error, computed, *sources = refusal(function, X, 1.0).splitlines()
    assert error.startswith(f"{__file__}:{first + 2}:")
    assert "a traced bool[] has no value yet, so it cannot decide a branch" in error
    assert computed.startswith(f"{__file__}:{first + 1}:17: note:")
    assert {line.split("'")[1] for line in sources} == {"x", "limit"}


def test_a_leaked_value_is_refused():
    kept = []
    meshir.trace(lambda x: kept.append(np.sin(x)), X)
    for use in (
        lambda: kept[0] + 1,
        lambda: kept[0].sum(),
        lambda: kept[0][0],
        lambda: np.where(True, 1, kept[0]),
        lambda: meshir.trace(lambda y: y * kept[0], X),
    ):
        with pytest.raises(
            meshir.Error, match=r"(?s)after the tracing of <lambda> has ended.*computed here"
        ):
            use()

    def from_a_branch(x):
        meshir.cond(x.sum() > 0, lambda: kept.append(-x), lambda: None)
        return kept[-1]

    assert "after the tracing of a branch of cond has ended" in refusal(from_a_branch, X)


def test_traces_nest():
    def outer(x):
        return meshir.trace(lambda y: np.sin(y) * 2, x)(x + 1) - x

    assert_alike(meshir.trace(outer, X)(X), np.sin(X + 1) * 2 - X)
    assert "pass it as an argument" in refusal(lambda x: meshir.trace(lambda y: x + y, x), X)


def test_threads_have_their_own_traces():
    barrier = Barrier(2, timeout=20)

    def scaled(factor):
        def function(x):
            for _ in range(3):
                barrier.wait()
                x = x * factor
            return x

        return meshir.trace(function, X)(X)

    with ThreadPoolExecutor(2) as pool:
        assert_alike(list(pool.map(scaled, (2, 3))), [X * 8, X * 27])
        assert "another thread cannot use it" in refusal(
            lambda x: pool.submit(np.sin, x).result(), X
        )


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Spec((-1,)), "a size must be a number from 0"),
        (lambda: Spec(("a/b",)), "a size is made of names"),
        (lambda: Spec((2,), "flaot32"), "'flaot32' is not a dtype"),
        (lambda: Spec((2,), str), "StableHLO has no element type"),
        (lambda: meshir.trace(lambda x, y: x, X), "cannot take 1 example: missing .* 'y'"),
        (lambda: meshir.trace(X), "trace takes a function first"),
        (lambda: meshir.trace(np.sin, "x"), "value of type str"),
        (
            lambda: meshir.trace(lambda: {"a": "b"}),
            r"the result of <lambda>\['a'\] must be an array",
        ),
        (lambda: meshir.trace(np.sin, Spec(("a*b",))), "cannot tell the symbolic dimensions"),
    ],
)
def test_bad_examples_are_refused(make, message):
    with pytest.raises(meshir.Error, match=message):
        make()


SYMBOLIC = """
x + y[:, None]; x.mean(0); x.var(); x.reshape(-1); x.reshape(x.shape[0], 2, -1); x[1:]; x[:3]; x[-2:, 0]; x[::-2]; x[-1]; x[:, [0, 2]]
x[: x.shape[0] // 2]; np.concatenate([x, x]).reshape(2, -1, 4); np.arange(y.size, like=x) / y.size; x * y.shape[0] ** -0.5; np.tril(x @ x.T)
np.pad(x, ((1, y.size), (0, 1))); np.sort(y); y.argmax(); x[y.argmin()]; x[y.argsort()]; at(x)[1:].set(0); np.tile(y, 2); np.roll(y, 1)
np.einsum('bi,b->i', x, y); scan(lambda c, r: (c + r, c * r), x[0], x, reverse=True); np.split(np.repeat(y, 2), 2); np.zeros_like(x, shape=y.size + 1)
"""


def test_one_symbolic_module_serves_every_size():
    scope = {"np": np, "at": meshir.at, "scan": meshir.scan}
    function = eval(
        f"lambda x, y: ({SYMBOLIC.strip().replace(';', ',').replace(chr(10), ',')})", scope
    )
    module = meshir.trace(function, Spec(("b", 4)), Spec(("b",)))
    assert_standard(module)
    for size in (1, 2, 5):
        assert_alike(module(normal(size, 4), normal(size)), function(normal(size, 4), normal(size)))
    assert_alike(
        evaluate_with_xla(module, normal(5, 4), normal(5)), function(normal(5, 4), normal(5))
    )


def test_symbolic_sizes_are_checked_when_the_program_runs():
    module = meshir.trace(lambda x, y: x[1:].reshape(2, -1) + y, Spec(("2*n + 1",)), Spec(("n",)))
    assert module(normal(7), normal(3)).shape == (2, 3)
    for sizes, message in [
        ((6, 2), r"must be 2\*n \+ 1, which is 5, but is 6"),
        ((7, 2), "'y' must be n"),
        ((1, 0), "n >= 1"),
    ]:
        with pytest.raises(meshir.Error, match=message):
            module(*map(normal, sizes))


def test_comparisons_are_decided_or_reported():
    a, b = symbol_named("a"), symbol_named("b")
    assert a * b >= a and a + 1 > 1 and a != 0 and a // 2 < a and (a * b + b) // (a + 1) == b
    examples = Spec(("a", "b")), Spec(("b",))
    assert "cannot decide whether a > 4" in refusal(
        lambda x, y: x if x.shape[0] > 4 else y, *examples
    )
    assert "cannot decide whether a == b" in refusal(lambda x, y: x.shape[0] == y.size, *examples)
    assert "a and b cannot be shown to be equal" in refusal(lambda x, y: x.T + y, *examples)
    assert "np.zeros(shape, like=x)" in refusal(lambda x, y: np.zeros(y.shape), *examples)


_STEPS = [
    (operator.add,) * 2,
    (operator.sub,) * 2,
    (operator.mul,) * 2,
    (least, min),
    (greatest, max),
]
_STEPS += [(lambda x, y, f=f: f(x, y * y + 1),) * 2 for f in (operator.floordiv, operator.mod)]
_FORMULAS = st.recursive(
    st.sampled_from(["a", "b", -2, 1, 3]),
    lambda parts: st.tuples(st.sampled_from(_STEPS), parts, parts),
    max_leaves=5,
)


@settings(max_examples=150, deadline=None, derandomize=True)
@given(_FORMULAS)
def test_symbolic_arithmetic_and_its_bounds_hold_for_all_values(formula):
    def compute(node, values, side):
        if not isinstance(node, tuple):
            return values.get(node, node)
        return node[0][side](compute(node[1], values, side), compute(node[2], values, side))

    size = compute(formula, {name: symbol_named(name) for name in "ab"}, 0)
    low, high = bounds(size)
    for a, b in itertools.product((1, 2, 7), repeat=2):
        expected = compute(formula, {"a": a, "b": b}, 1)
        assert (size.evaluate({"a": a, "b": b}) if isinstance(size, Dim) else size) == expected
        assert low <= expected <= high


def test_a_parsed_module_is_a_function_also_inside_a_trace():
    module = meshir.parse((ROOT / "samples/mlp.mlir").read_text())
    x, up, down = (normal(*argument.shape) / 8 for argument in entry_function(module).arguments)
    assert_alike(module(x, up, down), np.tanh(x @ up) @ down)
    other = meshir.Mesh(z=8).sharding("z")
    twice = meshir.trace(
        lambda x: module(meshir.constrain(x, other), up, down) + module(x, up, down), x
    )
    assert_standard(twice)
    assert str(twice).count("sdy.mesh") == 2
    assert_alike(twice(x), 2 * module(x, up, down))
    assert "input 0 of the module must be a tensor" in refusal(lambda y: module(y, up, down), X)


def test_a_module_shows_highlighted_with_its_text_escaped():
    module = meshir.trace(
        np.sin, X, in_shardings=meshir.Mesh({"<script>&": 3}).sharding("<script>&")
    )
    page = module._repr_html_()
    assert "<script>" not in page and "&lt;script&gt;&amp;" in page
    assert '">stablehlo.sine</span>' in page

    class Output(list):
        text = list.append

    module._repr_pretty_(shown := Output(), False)
    assert "\x1b[35mstablehlo.sine\x1b[0m" in shown[0]


def test_tracing_needs_no_jax():
    code = """import sys; sys.modules["jax"] = sys.modules["jaxlib"] = None
import meshir, numpy
print(meshir.grad(numpy.sin)(0.0))
try: meshir.from_jax(numpy.sin, 1.0)
except meshir.Error as error: print(error)"""
    value, problem = subprocess.check_output([sys.executable, "-c", code], text=True).splitlines()
    assert value == "1.0" and "pip install 'meshir[xla]'" in problem

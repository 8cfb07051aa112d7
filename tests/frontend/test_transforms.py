"""Control flow, derivatives and batching from Python."""

import numpy as np
import pytest
import scipy.special
from on_xla import run_on_xla
from traced import assert_alike, assert_like_numpy, assert_standard, normal, refusal

import meshir
from meshir import cond, grad, scan, vmap, while_loop

X, W = normal(3, 4, dtype=float), normal(4, 4, dtype=float)


def branching(x, w):
    return cond(x.sum() > 0, lambda y: {"a": y @ w, "b": 1}, lambda y: {"a": -y, "b": y.max()}, x)[
        "a"
    ]


def recurrent(x, w, reverse=False):
    def step(carry, row):
        state, total = carry
        state = np.tanh(state @ w + row)
        return (state, total + state.sum()), {"state": state, "none": None}

    (_, total), ys = scan(step, (np.zeros(4), 0), x, reverse=reverse)
    return ys["state"] * total


def halving(x, w):
    return while_loop(
        lambda c: abs(c[1]).max() > w[0, 0] ** 2 + 0.1, lambda c: (c[0] + 1, c[1] / 2), (0, x)
    )


def nested(x, w):
    def step(carry, _):
        return cond(carry[0, 0] > 0, recurrent, lambda x, w: x @ w, carry, w), None

    return scan(step, x, length=3)[0]


@pytest.mark.parametrize(
    "function", [branching, recurrent, lambda x, w: recurrent(x, w, True), halving, nested]
)
def test_control_flow_runs_as_in_python(function):
    module = assert_like_numpy(function, X, W)
    assert_alike(module(-X, W), function(-X, W))
    assert_standard(module)
    assert_alike(run_on_xla(str(module), X, W), function(X, W))


def test_an_empty_scan_has_the_right_shapes():
    carry, ys = scan(lambda c, x: (c + x, np.outer(c, x)), np.ones(4), X[:0])
    assert_alike((carry, ys), (np.ones(4), np.zeros((0, 4, 4))))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: cond(x > 0, np.sin, np.cos, x), "must be one truth value, but is a bool[3, 4]"),
        (lambda x: cond(x.any(), lambda: x, lambda: (x,)), "alike trees, not * and (*,)"),
        (
            lambda x: cond(x.any(), lambda: [x], lambda: [x[0]]),
            "result[0] is a float64[3, 4] in one",
        ),
        (
            lambda x: while_loop(np.any, np.transpose, x),
            "turns carry from float64[3, 4] to float64[4, 3]",
        ),
        (
            lambda x: while_loop(np.any, lambda c: [c], x),
            "is nested as *, but its body returns [*]",
        ),
        (lambda x: scan(lambda c, y: c, 0, x), "must return a pair (carry, y)"),
        (
            lambda x: scan(lambda c, y: (c, y), 0, (x, x.T)),
            "one length, from xs or from length=, but has [3, 4]",
        ),
        (grad(np.sin), "must return a real scalar to have a gradient, not a float64[3, 4]"),
        (grad(lambda x: (x.sum(), x)), "pass has_aux=True"),
        (grad(np.sum, has_aux=True), "must return a pair"),
        (grad(np.sum, 1), "argnums is 1, but sum is called with 1"),
        (lambda x: grad(np.sum)(x.astype(int)), "only floats and complex numbers have gradients"),
        (grad(lambda x: halving(x, W)[1].sum()), "the number of its iterations is not known"),
        (lambda x: meshir.jvp(np.sin, (x,), (x[0],)), "tangent 0 must be a float64[3, 4]"),
        (lambda x: vmap(np.add)(x, x.T), "must have one size, but have [3, 4]"),
        (vmap(np.sin, 2), "in_axes holds 2"),
        (vmap(np.sin, (0, 0)), "in_axes is nested as (*, *), but the values as (*,)"),
        (vmap(np.sin, out_axes=None), "differs along the batch"),
    ],
)
def test_mistakes_are_explained(function, message):
    assert message in refusal(function, X)


FUNCTIONS = [
    branching,
    recurrent,
    nested,
    lambda x, w: scipy.special.erf(x @ w).var(0) + np.logaddexp.reduce(w, 1),
    lambda x, w: np.sort(x, 1)[:, ::-2].cumsum(0) * w[[0, 0, 2], 1:3].cumprod(0),
    lambda x, w: meshir.at(w)[x.argmax(1)].add(x).max(0) + np.take_along_axis(x, x.argsort(), 1),
    lambda x, w: np.linalg.solve(w, x.T) * np.linalg.det(w) + np.linalg.cholesky(w @ w.T)[:, :3],
    lambda x, w: np.pad(np.hypot(x, w[0]) % 0.9, 1, "reflect").prod(1) + np.einsum("ii", w),
]


@pytest.mark.parametrize("function", FUNCTIONS)
def test_derivatives_match_finite_differences(function):
    dx, dw, step = np.cos(X), np.sin(W), 1e-6
    change = (function(X + step * dx, W + step * dw) - function(X - step * dx, W - step * dw)) / (
        2 * step
    )
    assert_alike(meshir.jvp(function, (X, W), (dx, dw)), (function(X, W), change))
    module = meshir.trace(grad(lambda x, w: function(x, w).sum(), (0, 1)), X, W)
    assert_standard(module)
    by_x, by_w = module(X, W)
    assert_alike(np.vdot(by_x, dx) + np.vdot(by_w, dw), change.sum())


@pytest.mark.parametrize("function", [*FUNCTIONS, lambda x, w: halving(x, w)[1]])
def test_vmap_matches_a_loop(function):
    batch = np.stack([X, -X / 2], 1)
    expected = np.stack([function(batch[:, index], W) for index in range(2)], -1)
    assert_alike(vmap(function, (1, None), -1)(batch, W), expected)


def test_trees_aux_and_untraced_arguments():
    def loss(params, x, *, kind):
        y = x @ params["w"] + params["b"][0]
        return (y**2 if kind == "square" else abs(y)).sum(), {"best": y.argmax()}

    (value, aux), gradient = meshir.value_and_grad(loss, has_aux=True)(
        {"w": W, "b": [1.0]}, X, kind="square"
    )
    y = X @ W + 1
    assert_alike(
        (value, aux, gradient), ((y**2).sum(), y.argmax(), {"w": 2 * X.T @ y, "b": [2 * y.sum()]})
    )
    value, tangent, aux = meshir.jvp(lambda x, n: ((x * n, n), x), (X, 2), (X, None), has_aux=True)
    assert_alike((value, tangent, aux), ((2 * X, 2), (2 * X, 0), X))
    assert_alike(
        vmap(lambda p, *, c: p["a"] * p["b"] + c, ({"a": 0, "b": None},))({"a": X, "b": 2}, c=X),
        3 * X,
    )


def test_transformations_compose_and_keep_their_variables_apart():
    assert_alike(grad(grad(grad(np.sin)))(1.0), -np.cos(1.0))
    assert_alike(vmap(vmap(grad(np.tanh)))(X), 1 - np.tanh(X) ** 2)
    assert_alike(grad(lambda x: vmap(lambda row: row @ x[0])(x).sum())(X)[1], X[0])
    assert_alike(grad(lambda x: x * grad(lambda y: x + y)(1.0))(1.0), 1.0)
    assert_alike(meshir.jvp(grad(lambda x: (x**3).sum()), (X,), (X,))[1], 6 * X * X)
    descend = meshir.trace(
        lambda x: scan(
            lambda x, _: (x - 0.25 * grad(lambda x: (x * x).sum())(x), None), x, length=2
        )[0],
        X,
    )
    assert_alike(descend(X), X / 4)
    assert_alike(grad(lambda x: descend(x).sum())(X), np.full_like(X, 0.25))


def test_derivatives_at_ties_and_beside_nan():
    assert_alike(grad(grad(lambda x: np.logaddexp(0, x)))(0.0), 0.25)
    assert_alike(grad(np.nanvar)(np.array([1, np.nan, 3])), np.array([-1.0, 0, 1]))


def test_stop_gradient():
    assert_alike(grad(lambda x: (x * meshir.stop_gradient({"x": x})["x"]).sum())(X), X)


@meshir.custom_jvp
def doubled_slope(x, count):
    return np.exp(x) * count


@doubled_slope.defjvp
def _(primals, tangents):
    y = doubled_slope(*primals)
    return y, 2 * y * tangents[0]


def test_a_custom_jvp_holds_at_every_order_and_under_vmap():
    assert_alike(grad(grad(doubled_slope))(1.0, 3), 12 * np.e)
    assert_alike(grad(lambda x: vmap(doubled_slope, (0, None))(x, 3).sum())(X), 6 * np.exp(X))
    assert_standard(assert_like_numpy(lambda x: doubled_slope(x, count=2), X))


def test_a_custom_vjp_with_static_arguments_and_residuals():
    clipped = meshir.custom_vjp(lambda limit, x, y: x * y, nondiff_argnums=[0])
    clipped.defvjp(
        lambda limit, x, y: (clipped(limit, x, y), {"y": y}),
        lambda limit, saved, cotangent: (np.clip(cotangent * saved["y"], -limit, limit), None),
    )
    gradients = vmap(grad(lambda x, y: clipped(0.5, x, y).sum(), (0, 1)))(X, X)
    assert_alike(gradients, (np.clip(X, -0.5, 0.5), 0 * X))
    assert "forward mode" in refusal(
        lambda x: meshir.jvp(lambda x: clipped(1, x, x), (x,), (x,)), X
    )
    assert "pass it as an argument" in refusal(lambda x: clipped(x, x, x), X)
    assert "give it one with defjvp" in refusal(meshir.custom_jvp(lambda x: x), X)

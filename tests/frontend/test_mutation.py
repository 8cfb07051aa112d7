"""Code that changes arrays in place gives what NumPy gives, or is refused."""

import contextlib
import copy
import random

import numpy as np
import pytest
from traced import assert_alike, normal, refusal

import meshir

X, K = normal(4, 6), np.array([1, 3, 3, 0])


def program(source):
    """A function of `x` and the indices `k`. `|` separates the lines of its body."""
    names = {"np": np, "meshir": meshir, "copy": copy}
    exec("def f(x, k):\n " + source.replace(" | ", "\n "), names)
    return names["f"]


def assert_as_in_numpy(source):
    function = program(source)
    assert_alike(meshir.trace(function, X, K)(X, K), function(X.copy(), K), source)


@pytest.mark.parametrize(
    "source",
    [
        "x += 1; x *= x; x /= 2; x -= x[0]; return x",
        "h = x * 2; same = h; h += np.ones(6); return h, same, x",
        "x @= np.eye(6)[::-1]; return x",
        "s = x.sum(); t = s; s += 1; return s, t",
        "x[1] = 0; x[:, ::2] += 1; x[2][3] = 7; return x",
        "x[x < 0] = 0; return x",
        "p = np.exp(x); p[np.arange(4), k] -= 1; p /= 4; return p",
        "x[k[0]] *= 2; row = x[k[1]]; row += 1; return x",
        "picked = x[k]; picked += 1; return x, picked",
        "for row in x: row /= row.sum() | return x",
        "a, b = x[:, ::2], x[:, 1::2]; a += b; b *= a; return a, b, x",
        "q, v = np.split(x, 2, -1); q = q.reshape(2, 2, 3).T; q *= 3; return q, v",
        "q, v = x.reshape(2, 2, 6); q *= 3; return q, v",
        "a = np.zeros((4, 4)) | for i in range(3): a += x[:, i : i + 4] * i | return a",
        "a = {'sum': np.ones(6, np.float32)}; a['sum'] *= x[0] * np.ones(6); return a",
        "a = np.zeros((2, 4), like=x) | for i in range(2): a[i] = x[:, i] | return a",
        "np.exp(x, out=x); np.sum(x, 0, out=x[1]); return x",
        "np.add.at(x, k, 1); return x",
        "np.fill_diagonal(x, 0); np.put_along_axis(x, k[:, None], 5, 1); return x",
        "np.copyto(x, 0, where=x > 0); x.sort(); x[0].fill(2); return x",
        "def step(c, r): c += r; return c, c | return meshir.scan(step, x[0], x), x",
        "def step(c, r): y = x.copy(); y += r; return c, y | return meshir.scan(step, 0, x)",
    ],
)
def test_changes_in_place(source):
    assert_as_in_numpy(source)


@pytest.mark.parametrize(
    "copied",
    [
        "x.copy()",
        "+x",
        "x.flatten()",
        "x.astype(x.dtype)",
        "np.concatenate([x])",
        "np.tile(x,1)",
        "x.sum(())",
        "np.roll(x,0,0)",
        "copy.copy(x)",
        "x.take(0,0)",
        "meshir.at(x)[:0].set(1)",
        "x[[0,1]]",
    ],
)
def test_a_copy_changes_alone(copied):
    assert_as_in_numpy(f"y = {copied}; y += 1; return x, y")


@pytest.mark.parametrize(
    "source, message",
    [
        ("y = x.T; x += 1; return y", "the other array is changed here"),
        ("y = x.reshape(-1); y += 1; return x", "may share memory"),
        ("y = x[0]; x[0] = x[1]; return np.stack([y])", "may share memory"),
        ("y = x.astype(x.dtype, copy=False); y += 1; return x", "may share memory"),
        ("a = b = np.zeros(6); a += x[0]; return b", "like=x"),
        ("a = np.zeros(6); b = a[:2]; a += x[0]; return b", "like=x"),
        ("a = np.zeros((2, 6)); a[0] += x[0]; return a", "like=x"),
        ("a = np.zeros(6); np.add(a, x[0], out=a); return a", "like=x"),
        ("a = np.zeros(6); a[0] = x[0, 0]; return a", "like=x"),
        ("a = np.zeros(6); np.add.at(a, k, 1); return a", "like=x"),
        ("k += 0.5", "a float64 result cannot be stored in an array of int64"),
        ("y = x[0]; y += x", "does not broadcast to the shape (6,)"),
        ("def step(c, r): x[0] += r; return c, c | meshir.scan(step, 0, x)", "from outside it"),
    ],
)
def test_refusals(source, message):
    assert message in refusal(program(source), X, K)


def test_an_updated_slice_is_written_once():
    module = meshir.trace(program("x[1:] += 1; return x"), X, K)
    assert str(module).count("dynamic_update_slice") == 1


def test_derivatives_and_batches_pass_through_writes():
    function = program("h = x * x; h[0] *= 3; h[1:, 0] = 0; h += x; return h.sum()")
    weights = np.ones_like(X)
    weights[0], weights[1:, 0] = 3, 0
    batch = np.stack([X, -X])
    assert_alike(meshir.vmap(meshir.grad(function), (0, None))(batch, K), 2 * weights * batch + 1)


def test_random_views_and_writes_never_differ_from_numpy():
    views = ["{}.T", "{}[1:]", "{}[::2]", "{}[:, :2]", "{}[::-1]", "{}.copy()", "{} * 2", "{}"]
    views += ["{}.reshape(-1, 1)", "{}[:1]", "np.flip({})"]
    writes = ["{} += 1", "{}[:1] = 5", "{}[1::2] *= 2", "{}[:, -1] -= 3"]
    pick, traced = random.Random(0).choice, 0
    for _ in range(300):
        lines = ["a = x[:2]; b = x[2:]"]
        for _ in range(5):
            view = f"{pick('abx')} = {pick(views)}"
            lines.append(pick([view, pick(writes)]).format(pick("abx")))
        with contextlib.suppress(meshir.Error):
            assert_as_in_numpy("; ".join([*lines, f"return {pick('abx')}"]))
            traced += 1
    assert traced > 100

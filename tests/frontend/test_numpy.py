"""Traced NumPy against NumPy itself: the same shapes, dtypes and values."""

import itertools
import operator

import ml_dtypes
import numpy as np
import pytest
import scipy.special
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from on_xla import run_on_xla
from traced import assert_alike, assert_like_numpy, assert_standard

import meshir
from meshir.frontend.functions.ufuncs import KERNELS

rng = np.random.default_rng(0)
ARRAYS = {
    "x": rng.normal(size=(2, 3, 4)).astype(np.float32),
    "m": rng.normal(size=(3, 4)).astype(np.float32),
    "s": rng.normal(size=(2, 4, 4)),
    "v": rng.normal(size=4).astype(np.float32),
    "i": rng.integers(-3, 3, (3, 4)).astype(np.int32),
    "k": np.array([2, -1, 0]),
    "j": np.int32(1),
    "b": rng.normal(size=(3, 4)) > 0,
    "n": np.array([1.5, np.nan, -np.inf, 1.5, np.inf, -2], np.float32),
    "z": (rng.normal(size=4) + 1j * rng.normal(size=4)).astype(np.complex64),
    "h": rng.normal(size=(3, 4)).astype(np.float16),
}

EXPRESSIONS = """
np.diagflat(m, 1); np.ediff1d(m); np.nanargmax(n); np.nanargmin(n); np.nancumsum(n[:2]); np.nancumprod(i, 1); np.resize(v, (3, 3)); np.corrcoef(s[0]); np.corrcoef(s[0, 0]); np.corrcoef(s[0, 0], s[1, 0]); np.cov(m, m * m, False); np.unravel_index(x.argmax(), x.shape)
np.apply_along_axis(np.sum, 1, x); np.apply_along_axis(np.diag, 1, x); np.trapezoid(x, axis=1); np.trapezoid(m, v); np.trapezoid(m, m * m, axis=0); np.gradient(x); np.gradient(i, 0.5, axis=1); np.gradient(m, 2, 3)
x + v; 2 - x; x * 2.5; i / 2; i // 2; i % -2; m // 0.3; m % 0.7; -i; abs(z); ~b; b & (i > 0); i << 2; divmod(m, 0.4)
x ** 2; x ** -3; abs(x) ** 0.5; abs(x) ** 1.7; 2 ** m; i ** 3; x ** 0; i + 0.5; h * 3; h + v; z * 2j; b + 1; v + np.float64(1)
np.ones(4) + v; np.float32(2) * i; v + [1, 2, 3, 4]; i.astype(np.uint8) < -1; k.astype(np.uint64) > k; round(j * 1.26, 1); np.add(i, i, dtype=np.float32)
x[0]; x[-1, 1]; x[..., ::-1]; x[:, None, 1:]; x[:, 5:]; x[::-1, ::2, 3:0:-2]; x[j]; x[:, j - 2]; x[j, :, j]; x[:, k]; x[0, k, k]; x[[0, 1], :, [1, 2]]
x[:, i]; x[k[:, None] % 2, None, k]; x[:, ..., k, 0]; x[:, np.array([True, False, True])]; x[np.eye(2, 3, dtype=bool)]; x[:, []]; list(m); v[j + np.arange(2)]
np.asarray(np.arange(5.0), like=k)[k]; np.take(x, k, 1); np.take(m, k); np.take(v, k + 7, mode='wrap'); np.take(v, k * 9, mode='clip'); np.take_along_axis(m, i, 1)
np.take_along_axis(x, i[None, :, :1], -1); np.choose(i % 2, [m, v]); np.diagonal(x, 1, 1, 2); np.diagonal(x, -1, 2, 0); np.trace(s, 0, 1, 2); np.diag(v, 1); np.diag(v, -2); np.diag(m)
at(x)[0].set(1); at(x)[:, 1:].add(v); at(x)[..., ::-2].set(m[:, :2]); at(m)[k].add(v); at(m)[j, 1:].multiply(3); at(v)[i].max(m); at(v)[i].min(m); at(m)[b].set(0); at(x)[:, k[1:], ::2].set(7); at(v)[3:1].set(1)
x.sum(); x.sum((0, 2), keepdims=True); i.sum(0); b.sum(); i.prod(1); x.max(-1); i.min(); n.max(); b.any(0); m.all(); m.sum(1, where=b); m.max(0, initial=0.5, where=b); h.sum(); j.sum(); b.max(1)
x.mean(1); i.mean(); h.mean(0); m.mean(1, where=i < 2); x.var(-1); x.std((0, 1), ddof=1); z.var(); i.std(0); np.average(m, 1, v * v); np.average(i, weights=m * m); np.ptp(m, 0); np.count_nonzero(i, 1)
np.nansum(n[:2]); np.nanmax(n); np.nanmin(n); np.nanmean(n[:2]); np.nanprod(n[:2]); x.argmax(); x.argmin(1, keepdims=True); n.argmax(); n.argmin(); i.argmax(0); b.argmax(1); np.median(x, (0, 2)); np.median(i, 0); np.median(n)
x.cumsum(1); i.cumsum(); b.cumsum(0); x.cumprod(-1); np.maximum.accumulate(m, 1); np.logaddexp.reduce(x, 1); np.logaddexp.accumulate(v); np.add.reduce(x); np.bitwise_and.reduce(i, 1); np.logical_xor.reduce(b); np.hypot.reduce(v); np.subtract.outer(v, k)
np.sort(x, 1); np.sort(n); np.sort(m, None); np.argsort(n, stable=True); np.argsort(i, 0, stable=True); np.sort(z); np.partition(v, 1)[1]; v[np.argpartition(v, 2)[2]]; np.searchsorted(np.sort(v), m); np.searchsorted([-1, 0, 0, 2], i, 'right')
x.reshape(-1, 2); x.reshape((4, 6), order='F'); x.ravel(); x.flatten(); x.T; x.mT; x.transpose(1, 2, 0); x.swapaxes(0, -1); np.moveaxis(x, (0, 1), (2, 0)); np.expand_dims(m, (0, -1)); x[:1, :1].squeeze(); x[:1, :1].squeeze(1)
np.atleast_1d(j); np.atleast_2d(v); np.atleast_3d(v); np.atleast_3d(m); np.broadcast_to(v, (2, 4)); np.broadcast_arrays(k[:, None], v); np.flip(x, (0, 2)); np.flipud(m); np.fliplr(m); np.rot90(m); np.rot90(x, 3, (2, 0))
np.concatenate([m, i], 1); np.concatenate([v, m], None); np.stack([m, m * 2], -1); np.stack([j, 2]); np.hstack([v, j]); np.hstack([m, m]); np.vstack([v, m]); np.dstack([m, m]); np.column_stack([v, m.T]); np.append(v, [1, 2])
np.split(x, 2, -1); np.split(v, [1, 3]); np.array_split(v, 3); np.hsplit(m, 2); np.vsplit(m, 3); np.dsplit(x, 2); np.tile(m, (2, 1, 2)); np.tile(m, 2); np.repeat(m, 2, 0); np.repeat(m, 2); np.repeat(m, [1, 0, 2], 0)
np.roll(m, 1); np.roll(x, (1, -5), (1, 2)); np.roll(x, 1, (0, 1)); np.roll(v, j); np.pad(m, 1); np.pad(m, ((0, 1), (2, 0)), constant_values=7); np.pad(m, 1, constant_values=((1, 2), (3, 4))); np.pad(m, (2, 5), 'reflect'); np.pad(v, 2, 'edge'); np.pad(v, 5, 'wrap'); np.diff(m); np.diff(m, 2, 0, prepend=np.float32(0)); np.diff(b)
m @ v; v @ v; x @ m.T; x @ s; k @ m; k @ x; m @ s; x[:1] @ s; b @ b.T; i @ i.T; np.ones((2, 3), np.float32) @ m; np.dot(x, s); np.dot(v, 2); np.inner(m, x); np.outer(v, k); np.vdot(z, z); np.vecdot(m, v); np.kron(m, v); np.cross(m.T, k)
np.tensordot(x, m); np.tensordot(x, m, (1, 0)); np.tensordot(v, k, 0); np.einsum('bij,ij->b', x, m); np.einsum('bij,bjk', x, s); np.einsum('...j,j->...', x, v); np.einsum('bii->bi', s); np.einsum('bii', s); np.einsum('ij->', i)
np.einsum('bij,kj,k->ib', x, m, k); np.einsum('ij,ij->ij', m, m[:1]); np.einsum('b...,...->...b', x, v); np.einsum(m, [0, 1], v, [1], [0]); np.einsum('i,j', v, v); np.einsum(',i->i', j, v)
np.where(b, m, 0); np.where(i, 1, 2.5); np.where(b, v, i); np.select([b, i > 0], [m, v], 9); np.clip(m, -0.5, v); m.clip(max=0); np.clip(i, -1, 2**40); np.round(m, 1); np.round(i * 17, -1); np.nan_to_num(n); np.isposinf(n); np.isneginf(n)
np.isclose(n, 1.5); np.allclose(m, m); np.array_equal(i, i + 1); np.isin(i, k); np.sinc(i); np.polyval(v, m); z.real; z.imag; v.imag; z.conj(); np.angle(z); m.astype(int); z.astype(bool); m.view(np.uint32); m.view(np.uint8); i.view(np.int64); m.copy()
np.zeros_like(x); np.ones_like(i, float); np.full_like(m, j, shape=(2,)); np.zeros((2, 3), like=x); np.full(3, 2, like=x); np.arange(1, 9, 3, like=x); np.arange(0, 1, 0.25, like=x); np.eye(3, 4, 1, like=x); np.identity(2, like=x); np.tri(3, like=x)
np.tril(x); np.triu(m, 1); np.triu(b); np.meshgrid(v, k); np.meshgrid(v, k, indexing='ij', sparse=True); np.linspace(v, 3, 5); np.array([j, j], like=x); np.size(x, 1); np.shape(x); np.zeros(1, np.result_type(i, 1.0))
np.linalg.norm(x); np.linalg.norm(m, 1, 1); np.linalg.norm(v, np.inf); np.linalg.norm(i, 0, 0); np.linalg.norm(m, np.inf); np.linalg.norm(x, -1, (0, 2), True); np.linalg.norm(z, 3); np.linalg.cholesky(s @ s.mT); np.linalg.cholesky(s @ s.mT, upper=True)
np.linalg.solve(s, v); np.linalg.solve(s, m.T); np.linalg.inv(s); np.linalg.det(s); np.linalg.det(s * 0); tuple(np.linalg.slogdet(s)); np.linalg.matrix_power(s, 5); np.linalg.matrix_power(s, -2); np.linalg.multi_dot([m, s[0], v])
np.lib.stride_tricks.sliding_window_view(x, (2, 3), (1, 2)); np.lib.stride_tricks.sliding_window_view(v, 2); np.convolve(v, k); np.convolve(k[:2], v, 'same'); np.convolve(v, k, 'valid'); np.correlate(z, z[:2], 'full'); np.correlate(k[:2], z, 'same'); np.correlate(v, k); np.interp(m, [-1, 0, 0.5], k); np.interp(i, np.sort(v), v, left=9)
np.quantile(m, 0.3, 1); np.quantile(s, [0, 0.5, 0.9], (0, 2), keepdims=True); np.percentile(i, 75); np.block([[m, i], [v, v]]); np.block([v, j]); np.delete(m, [0, 2], 1); np.delete(v, 1); np.cov(m); np.cov(v); np.nanstd(np.where(b, m, np.nan), 1); np.digitize(m, [-1, 0, 1])
np.fft.fft2(x); np.fft.ifftn(m); np.fft.fftshift(m); np.fft.ifftshift(m, 0); np.fft.fft(z); np.fft.ifft(m, 5, 0); np.fft.rfft(x, norm='ortho'); np.fft.irfft(z); np.fft.irfft(z, 3, norm='forward')
"""
LINES = [[text.strip() for text in line.split(";")] for line in EXPRESSIONS.strip().splitlines()]


def function_of(expression):
    return eval(f"lambda {', '.join(ARRAYS)}: ({expression})", {"np": np, "at": meshir.at})


@pytest.mark.parametrize("expression", list(itertools.chain(*LINES)))
def test_gives_what_numpy_does(expression):
    assert_like_numpy(function_of(expression), *ARRAYS.values())


def test_jaxlib_accepts_every_expression():
    assert_standard(meshir.trace(function_of(", ".join(itertools.chain(*LINES))), *ARRAYS.values()))


@pytest.mark.parametrize("line", [3, 4, 7, 12])
def test_xla_agrees_on_indexing_and_sorting(line):
    function = function_of(", ".join(LINES[line]))
    module = meshir.trace(function, *ARRAYS.values())
    assert_alike(run_on_xla(str(module), *ARRAYS.values()), function(*ARRAYS.values()))


def samples(dtype):
    floats = [0, -0.0, 0.3, 1, -1, 2.5, -2.5, 3, -7, np.inf, -np.inf, np.nan]
    kind = np.dtype(dtype).kind
    if kind == "c":
        return np.array([0.3 + 0.4j, -1.5 + 2j, 0.3 - 1j, 2], dtype)
    return np.array(floats if kind == "f" else [0, 1, -1, 2, 3, -7, 5]).astype(dtype)


@pytest.mark.parametrize("name", KERNELS)
def test_ufuncs_at_their_edges(name):
    ufunc = getattr(np, name, None) or getattr(scipy.special, name)
    checked = 0
    for dtype in (np.float32, np.int8, np.uint32, np.bool_, np.complex64):
        x = samples(dtype)
        operands = [x, x[:, None]][: ufunc.nin]
        if name in ("power", "reciprocal") and x.dtype.kind in "iub":
            operands[-1] = operands[-1][operands[-1] > 0][:, None]
        if name in ("gammaln", "psi"):  # SciPy and CHLO differ at the poles
            operands = [x[x.real > 0]]
        if x.dtype.kind == "c" and not hasattr(np, name):
            continue
        try:
            ufunc.resolve_dtypes((x.dtype,) * ufunc.nin + (None,) * ufunc.nout)
        except TypeError:
            continue
        assert_like_numpy(ufunc, *operands, label=str(x.dtype))
        checked += 1
    assert checked


def test_promotion_of_every_pair_of_types():
    dtypes = [
        bool,
        np.int8,
        np.uint8,
        np.int32,
        np.uint64,
        np.float16,
        np.float32,
        float,
        np.complex64,
    ]
    arrays = [np.arange(1, 3).astype(dtype) for dtype in [*dtypes, ml_dtypes.bfloat16]]
    scalars = [True, 3, 2.5, 1j, np.float32(2), np.int64(2)]

    def combine(*operands):
        # The traced scalars, and the same as constants.
        pairs = itertools.product(
            operands[: len(arrays) - 1],
            [*operands[: len(arrays) - 1], *operands[len(arrays) :], *scalars],
        )
        halves = operands[len(arrays) - 1]
        mixed = [halves * 2, halves * 2.5, halves + operands[6], np.exp(halves), halves.sum()]
        return mixed, [(x * y, y / x, np.where(x == y, y, x)) for x, y in pairs]

    assert_like_numpy(combine, *arrays, *scalars)


def test_arithmetic_on_python_numbers_stays_weak():
    assert_like_numpy(lambda x, a, n: (x * (a / 2 + n), x * np.sqrt(a)), ARRAYS["v"], 3.0, 2)


@settings(max_examples=120, deadline=None, derandomize=True)
@given(st.data())
def test_any_index_reads_and_updates_as_in_numpy(data):
    shape = data.draw(hnp.array_shapes(max_dims=4, max_side=4))
    x = np.arange(np.prod(shape), dtype=np.float32).reshape(shape)
    index = []
    for size in shape[: data.draw(st.integers(0, len(shape)))]:
        numbers = st.integers(-size, size - 1)
        arrays = hnp.arrays(np.int32, st.sampled_from([(), (2,), (3, 1)]), elements=numbers)
        index += [None] * data.draw(st.integers(0, 1))
        index.append(data.draw(st.one_of(numbers, st.slices(size), arrays)))
    arrays = {at: entry for at, entry in enumerate(index) if isinstance(entry, np.ndarray)}

    def read_and_update(x, arrays):
        key = tuple(arrays.get(at, entry) for at, entry in enumerate(index))
        return x[key], meshir.at(x)[key].add(x[key] + 1), meshir.at(x)[key].set(-x[key])

    assert_like_numpy(read_and_update, x, arrays)


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("m + k", "the shapes (3, 4) and (3,) do not broadcast together"),
        ("m @ m", "cannot contract axis 1 of a float32[3, 4] with axis 0"),
        ("m.reshape(5, -1)", "cannot reshape a float32[3, 4], of 12 elements, to (5, -1)"),
        ("m.sum(2)", "axis 2 is out of range for an array of rank 2"),
        ("m.sum(1.0)", "'float' object cannot be interpreted as an integer"),
        ("m[:1.0]", "indexing cannot be traced with these arguments"),
        ("m[3]", "index 3 is out of range for an axis of size 3"),
        ("m[[0, -4]]", "index -4 is out of range"),
        ("m[0, 0, 0]", "has 2 axes, but is indexed along 3"),
        ("m[v]", "indices must be integers or a mask, not float32"),
        ("m[b]", "a traced mask cannot index an array"),
        ("m[j:]", "the bounds of a slice decide its shape"),
        ("np.arange(3)[k]", "np.asarray(table, like=x)[x]"),
        ("np.array([j, j])", "join traced values with np.stack"),
        ("b - b", "NumPy does not define subtract for bool and bool"),
        ("i + 2**40", "the Python integer 1099511627776 does not fit in int32"),
        ("i ** -1", "negative power -1"),
        ("m + {1}", "expected an array or a number, but got a value of type set"),
        ("m[:0].max()", "needs initial="),
        ("np.concatenate([m, v])", "cannot join a float32[3, 4] and a float32[4]"),
        ("np.split(v, 3)", "into 3 equal sections"),
        ("np.einsum('ij,jk', m, m)", "the sizes 4 and 3 of 'j' differ"),
        ("np.einsum('i->j', v)", "must come once, from an operand"),
        ("np.pad(v, 1, 'reflct')", "did you mean 'reflect'?"),
        ("np.unique(v)", "the shape of its result depends on the values"),
        ("np.linalg.svd(m)", "numpy.linalg.svd cannot be traced"),
        ("np.gcd(i, i)", "the ufunc gcd cannot be traced"),
        ("np.add(m, m, where=b)", "unexpected keyword argument 'where'"),
        ("np.subtract.reduce(v)", "write a meshir.scan"),
        ("operator.iadd(np.zeros(4), v)", "make it with like=x"),
        ("np.gradient(m, v)", "with one spacing"),
    ],
)
def test_mistakes_are_reported_at_their_line(expression, message):
    function = eval(f"lambda {', '.join(ARRAYS)}: {expression}", {"np": np, "operator": operator})
    with pytest.raises(meshir.Error) as caught:
        meshir.trace(function, *ARRAYS.values())
    assert message in caught.value.diagnostics[0].message
    assert str(caught.value).startswith("<string>:1:")

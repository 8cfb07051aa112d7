"""Every traced function and method against NumPy, on the values at which they tend to differ.

Where NumPy gives a result, a trace gives the same or refuses. Where NumPy raises, a trace refuses.
"""

import ast
import functools
import operator
import warnings
from fractions import Fraction

import numpy as np
import pytest
import scipy.special
from on_xla import run_on_xla
from traced import assert_like_numpy, assert_standard, refusal

import meshir
from meshir.frontend.dispatch import FUNCTIONS, UFUNC_METHODS
from meshir.frontend.functions.ufuncs import KERNELS
from meshir.frontend.tracer import Tracer
from meshir.frontend.trees import leaves_of


def edges(dtype, extreme=True):
    """Twelve values. What overflows on the way depends on the order of a sum, hence `extreme`."""
    dtype = np.dtype(dtype)
    if dtype.kind == "c":  # neither NumPy nor StableHLO fixes the arithmetic of complex infinities
        return (np.arange(-5.5, 6) / 2 + 1j * np.roll(np.arange(-3.25, 8), 5) / 4).astype(dtype)
    if dtype.kind == "f":
        ends = [np.finfo(dtype).max, np.finfo(dtype).smallest_normal] if extreme else [0.3, -4]
        return np.array([2.5, 0, -0.0, 1, -1, -2.5, 1000, 8, *ends, np.inf, -np.inf], dtype)
    ends = [np.iinfo(dtype).min, np.iinfo(dtype).max] if dtype.kind != "b" else [0, 1]
    return np.append(
        np.array([2, 0, 1, -1, 3, -7, 100, 64, 8, 0]).astype(dtype), np.array(ends, dtype)
    )


def with_nan(x):
    return (
        np.where(np.arange(x.size).reshape(x.shape) == 4, np.nan, x) if x.dtype.kind == "f" else x
    )


def arrays(extreme):
    """Pairs of operands: matrices, vectors, 0-d and empty arrays, of like and unlike dtypes."""
    values = functools.partial(edges, extreme=extreme)
    for first, second in ["??", "bb", "Bf", "lL", "ee", "dd", "Ff"]:
        yield values(first).reshape(3, 4), values(second)[::-1].reshape(3, 4)
    yield with_nan(values("f")).reshape(3, 4), values("i").reshape(3, 4)
    yield with_nan(values("d")), values("d")[::-1]
    yield values("f")[:9], values("d")[3:]
    yield values("i"), values("i")[::-1]
    yield np.array(-0.0, "f"), np.array(3, "b")
    yield np.array(-7), np.array(2.5)
    yield np.zeros(0), np.zeros(0, "f")
    yield np.zeros((0, 4), "i"), np.zeros((0, 4), "i")


def indexed():
    """An array, and indices that are in range, or not."""
    x = with_nan(edges("f")).reshape(3, 4)
    for index in ([2, 0, 1], [-3, -1, 1], [0, 3, 1], [-4, 0, 1], [2**20, 0, 1]):
        yield x, np.array(index)
    for index in (
        np.uint8([2, 0, 1]),
        np.uint16([2**16 - 1]),
        np.int8([-1]),
        np.array(1),
        np.array(3),
    ):
        yield edges("l").reshape(3, 4), index
    yield from [(x, np.zeros(0, int)), (x, np.array([True, False, True])), (x[:0], np.array([0]))]


def matrices():
    regular = np.array([[4, 0, 1], [-0.0, 2, -1], [1, -1, 8]])
    for x in (*map(regular.astype, "fdFi"), -regular, regular[::-1], regular * [1, 0, 1]):
        yield x, edges("f")[:9].reshape(3, 3)
    yield from [
        (np.stack([regular, regular * 0]), regular[0]),
        (regular[0], regular),
        (regular[:2], regular),
    ]
    yield from [(np.zeros((0, 0)), np.zeros(0)), (np.array(2.0), np.array(1.0))]


def changed(function, x, *rest, **options):
    x = x.copy()
    function(x, *rest, **options)
    return x


def rows(text):
    return [row.strip() for line in text.strip().splitlines() for row in line.split(";")]


def each(template, names):
    return [template.replace("$", name) for name in names.split()]


OPERATORS = "add sub mul truediv floordiv mod pow and or xor lshift rshift"
# These move elements or round once, so even the sign of a zero must be right.
EXACT = [
    *each("np.$(x)", """shape ndim size ravel squeeze transpose matrix_transpose linalg.matrix_transpose
        atleast_1d atleast_2d atleast_3d flip flipud fliplr rot90 real imag nan_to_num isposinf isneginf
        iscomplexobj isrealobj round around copy zeros_like ones_like tril triu diag diagflat diagonal
        linalg.diagonal diff ediff1d count_nonzero all any argmax argmin
        nanargmax nanargmin"""),
    *each("np.$(x, y)", "append broadcast_arrays meshgrid isclose allclose array_equal isin"),
    *each("np.$([x, y])", "concatenate stack hstack vstack dstack column_stack block"),
    *each("np.$(x, like=x)", "asarray asanyarray array ascontiguousarray"),
    *each("np.$(x, 1)", "split array_split hsplit vsplit expand_dims delete tile repeat roll pad take append"),
    *each("np.$(x, -2)", "tile repeat roll diff tril triu diag diagonal broadcast_to"),
    *each("np.$(2, like=x)", "zeros ones eye identity tri arange"),
    *each("np.$(-1, like=x)", "zeros eye arange"),
    *each("np.pad(x, (2, 1), '$')", "edge reflect symmetric wrap"),
    *each("x.$", "T mT real imag shape ndim size itemsize nbytes dtype.itemsize"),
    *each("x.$()", "ravel flatten squeeze copy conj conjugate transpose round all any argmax argmin diagonal"),
    *each("x.__$__()", "neg pos invert len copy"),
    *each("x.__$__(y)", "lt le gt ge eq ne"),
    *rows("""
np.fft.fftshift(x[None]); np.fft.ifftshift(x[None], 0); np.pad(x[None], -1); np.round(np.clip(x, -300, 300), -2); np.reshape(x, (-1, 2)); x.reshape(2, -1, order='F'); x.ravel('F'); np.swapaxes(x, 0, -1); x.swapaxes(0, 1); np.moveaxis(x, 0, -1); np.broadcast_to(x, (2, 3, 4)); np.rot90(x, 0, (0, 0))
np.dsplit(x[..., None], 1); np.array_split(x, 5); np.split(x, [2, 1, 99]); np.resize(x, (2, 7)); x.repeat(0); np.repeat(x, [2, 0, 1], 0); np.roll(x, (1, -9), (0, -1)); np.roll(x, (1, 2)); np.delete(x, [0, -1], 0); np.delete(x, 99)
np.append(x, 1.5); np.hstack([x, 1]); np.stack([x, y], dtype=np.int64); np.concatenate([x, y], None, dtype=float); np.pad(x, 1, constant_values=-0.0); np.diff(x, 0, prepend=1); np.diff(x, 2, append=1.5)
np.where(x, x, y); np.where(x, -0.0, y); np.select([x > 1, y > 1], [0.5, x], 2); np.select([x], [y]); np.round(x, 1); np.nan_to_num(x, nan=7, posinf=1, neginf=-1); changed(np.nan_to_num, x, copy=False); changed(np.nan_to_num, x, False); changed(np.nan_to_num, x)
x.astype(bool); np.astype(x[()][...], complex); x.astype(float, casting='safe'); x.astype(np.float32, casting='no'); x.view(np.uint8); x.view(np.int32); x.view(bool).sum(dtype=bool) | True; x.copy('C'); x.__deepcopy__({}); list(x.__iter__()); np.result_type(x, y, 1.0).itemsize
np.full(x.shape, y, like=x); np.full_like(x, 2.5); np.full_like(x, y, float); np.empty_like(x).shape; np.empty(2, like=x).shape; np.arange(5, -3, -3, np.uint8, like=x); np.arange(0, 3, 0, like=x); np.arange(np.int8(-10), np.int8(100), 90, like=x); np.arange(0.5, 2, like=x); np.meshgrid(x, y, indexing='ji')
np.argsort(x, stable=True); x.argsort(0, 'stable'); np.argmax(x, 0, keepdims=True); np.nanargmin(x * np.nan, 0); np.searchsorted(np.sort(x), y); np.sort(x).searchsorted(y, 'right'); np.digitize(x, [-1, 0, 0, 8]); np.digitize(x, [8, 1, -1], True); np.digitize([1, 2], np.nan_to_num(x)); np.isclose(x, 1); np.isclose(1.0, x, equal_nan=True)
np.lib.stride_tricks.sliding_window_view(x, 2, -1); np.apply_along_axis(np.flip, 0, x); x.__getitem__((..., slice(None, None, -2))); x[None]; x[5]; x.take([True, False]); x < 2**70; x == -1
changed(np.copyto, x, y); changed(np.copyto, x, 1.5); changed(np.copyto, x, y, 'no'); changed(np.copyto, x, x.T.ravel()[0], where=y > 1); changed(np.fill_diagonal, x, 5); changed(lambda a: a.fill(1), x); changed(lambda a: a.__setitem__(y > 1, 0), x); changed(lambda a: a.__setitem__(y[:1] > 1, 0), x)
    """),
    *["np.unstack(x)"] * hasattr(np, "unstack"),
]  # fmt: skip
# Each element is a few roundings from NumPy's. Which of two equal zeros is chosen is left open.
CLOSE = [
    *each("x.__$__(y)", OPERATORS + " divmod"),
    *each("x.__r$__(3)", OPERATORS + " divmod"),
    *each("changed(lambda a: a.__i$__(y), x[None])", OPERATORS),
    *each("np.$(x)", "sort max amax min amin nanmax nanmin ptp angle"),
    *rows("""
x.max(0); x.min(-1, initial=1, where=y > 1); x.max(where=y > 1); changed(lambda a: a.sort(), x); np.sort(x, kind='best'); np.partition(x, 1)[..., 1]; np.partition(x, 99); np.take_along_axis(x, np.argpartition(x, 1), -1)[..., 1]
np.clip(x, y, 8); x.clip(-1, 1); np.clip(x, 0.5, None); np.angle(x, True); x.__abs__(); np.nan_to_num(x[1, 1].real * 0.5).__round__(); np.add.outer(x, y); np.maximum.accumulate(x); np.fmin.reduce(x); np.bitwise_and.reduce(x); np.power(x, 3); np.power(x, -2); np.power(x, 0); np.add(x, 300)
np.add(x, y, out=np.zeros_like(x, float)); np.add(x, y, dtype=np.float32); np.divmod(x, y, out=(None, np.zeros_like(x, float))); np.median(x); np.median(x, 0, keepdims=True); np.quantile(x, 1); np.quantile(x, 2.0)
np.interp(x, [0, 1], [1, 5]); np.interp(x, [-1, 0, 1, 8], [np.inf, 2, np.inf, np.inf], -1, -2); np.interp(x, [1], [3]); np.interp([-9, 0, 2.5, 3], np.arange(12), x)
    """),
]  # fmt: skip
# These add up many terms, in an order of their own.
SUMMED = [
    *each("np.$(x)", """sum prod nansum nanprod cumsum cumprod nancumsum nancumprod mean nanmean var std
        nanvar nanstd average cov corrcoef trace linalg.trace trapezoid gradient sinc linalg.norm
        linalg.vector_norm linalg.matrix_norm"""),
    *each("x.$(0)", "sum prod cumsum cumprod mean var std trace"),
    *each("np.$(x, y)", "inner outer vdot vecdot linalg.vecdot kron tensordot linalg.tensordot convolve correlate polyval cov"),
    *each("np.$(x, y.T)", "dot matmul linalg.matmul"),
    *each("np.linalg.norm(x, $, 0)", "0 1 3 np.inf -np.inf"),
    *each("np.$.reduce(x)", "logaddexp logaddexp2 hypot logical_xor"),
    *each("np.$.accumulate(x)", "logaddexp hypot"),
    *rows("""
x.dot(y.T); x.__matmul__(y.T); x.__rmatmul__(y.T); np.linalg.outer(x.ravel(), y.ravel()); np.vecdot(x, y[..., :1]); np.cross(x.T, y.T); np.linalg.cross(x.T, y.T); np.einsum('...i,...i', x, y); np.einsum('...i->...', x, dtype=np.int64); np.linalg.multi_dot([x, y.T])
np.convolve(x, y[:3], 'same'); np.correlate(x[:3], y, 'full'); x.sum(where=y > 1, initial=3); x.mean(-1, where=y > 1); x.mean(dtype=float); x.var(ddof=99); np.nanvar(x[..., :3], 0, ddof=3); np.nanstd(x, where=y > 1); np.var(x, ddof=1, correction=1); np.cov(x, ddof=99)
np.average(x, weights=y); np.average(x, weights=x - x); np.average(x, weights=y[:1]); np.trapezoid(x, y); np.gradient(x, np.float64(2)); np.quantile(x[..., :8] * 1.0, [0, 0.3, 1], 0); np.percentile(x[..., :8], 75); np.linspace(x, y, 4); np.linspace(x, 9, 1); np.linspace(x, 9, 3, False); np.linspace(x, y, -1)
    """),
    *["np.matvec(x, y[0])", "np.vecmat(y.T[0], x)"] * hasattr(np, "matvec"),
]  # fmt: skip
INDEXED = rows("""
x[y]; x[1:, y]; x[y, y]; np.take(x, y, 0); np.take(x, y, mode='wrap'); np.take(x, y, 0, mode='clip'); np.take(x, y, mode='nearest'); np.take_along_axis(x.T, y[None], 1); np.choose(y[..., None], list(x)); np.unravel_index(y, (1, 3)); np.roll(x, y[0], 0)
changed(lambda a: a.__setitem__(y, 7), x); changed(np.add.at, x, y, 2); changed(np.multiply.at, x, y, 0.5); changed(np.put_along_axis, x, y[:, None], 7, 0); at(x)[y].set(7); at(x)[y].max(2)
""")
MATRICES = [
    *each("np.linalg.$(x)", "inv det slogdet cholesky"),
    *each("np.linalg.matrix_power(x, $)", "0 3 -1"),
    *each("np.fft.$(x)", "fft ifft rfft irfft fft2 ifft2 fftn ifftn"),
    *rows("np.linalg.solve(x, y); np.fft.fft(x, 0); np.fft.irfft(x, 5, norm='ortho'); changed(lambda a: a.__imatmul__(a), x[None, :, :])"),
]  # fmt: skip
MENDED = ("clip(", "quantile(x, 1)", "sinc", "np.inf, 0)", "roll(x, y")
NAMES = {"np": np, "changed": changed, "at": meshir.at}


def outcome(function, *operands):
    """What NumPy gives, or its exception."""
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        try:
            return function(*operands)
        except Exception as problem:
            return problem


def difference(ours, theirs, tolerance, scale, signed):
    ours, theirs = np.asarray(ours), np.asarray(theirs)
    if (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype):
        return f"{ours.dtype}{ours.shape} for {theirs.dtype}{theirs.shape}"
    same = ours == theirs
    if ours.dtype.kind in "fc":
        limits = np.finfo(ours.dtype)
        rtol = tolerance * float(limits.eps)
        atol = rtol * scale + float(limits.smallest_normal) * bool(tolerance)
        same = outcome(np.isclose, *(x.astype(complex) for x in (ours, theirs)), rtol, atol)
        same = same | (np.isnan(ours) & np.isnan(theirs))
        if signed and ours.dtype.kind == "f":
            same &= (theirs != 0) | (np.signbit(ours) == np.signbit(theirs))
    return (
        ""
        if same.all()
        else f"{ours[~same][:4]} for {theirs[~same][:4]} at {np.argwhere(~same)[:4].tolist()}"
    )


def assert_right_or_refused(function, inputs, tolerance=0, cancels=False, signed=False):
    problems, conclusive = [], 0
    inputs = list(inputs)
    for operands in inputs:
        theirs = outcome(function, *operands)
        ours = outcome(lambda *xs: meshir.trace(function, *xs)(*xs), *operands)
        if isinstance(ours, Exception):
            found = (
                [] if isinstance(ours, meshir.Error) or type(ours) is type(theirs) else [repr(ours)]
            )
            conclusive += 2 * isinstance(theirs, Exception) / len(inputs)
        elif isinstance(theirs, Exception):
            found = [f"a result for {theirs!r:.90}"]
        else:
            sizes = [abs(x.astype(complex)) for x in operands if cancels]
            scale = max((x[np.isfinite(x)].max(initial=1) for x in sizes), default=0)
            pairs = zip(leaves_of(ours), leaves_of(theirs), strict=True)
            found = [difference(*pair, tolerance, scale, signed) for pair in pairs]
            conclusive += 1
        label = ", ".join(f"{x.dtype}{x.shape}" for x in operands)
        problems += [f"{label}: {problem}" for problem in found if problem]
    assert not problems, "\n".join(problems)
    assert conclusive > 0.999, "a row that NumPy mostly accepts must give a result for some input"


def function_of(row):
    if np.lib.NumpyVersion(np.__version__) < "2.4.0" and any(name in row for name in MENDED):
        pytest.skip("older NumPy differs from today's on these edges")
    return eval(f"lambda x, y: {row}", NAMES)


@pytest.mark.parametrize("row", EXACT)
def test_exact_functions(row):
    assert_right_or_refused(function_of(row), arrays(extreme=True), signed=True)


@pytest.mark.parametrize("row", CLOSE)
def test_rounding_functions(row):
    assert_right_or_refused(function_of(row), arrays(extreme=False), 16)


@pytest.mark.parametrize("row", SUMMED)
def test_summing_functions(row):
    assert_right_or_refused(function_of(row), arrays(extreme=False), 16, cancels=True)


@pytest.mark.parametrize("row", INDEXED)
def test_indexing(row):
    assert_right_or_refused(function_of(row), indexed(), signed=True)


@pytest.mark.parametrize("row", MATRICES)
def test_matrix_functions(row):
    assert_right_or_refused(function_of(row), matrices(), 16, cancels=True)


def ufunc_named(name):
    return getattr(np, name, None) or getattr(scipy.special, name)


@pytest.mark.parametrize("name", KERNELS)
def test_ufuncs(name):
    ufunc = ufunc_named(name)
    dtypes = (
        ["??", "bb", "BB", "ll", "lL", "ee", "ff", "dd", "if", "FF"]
        if hasattr(np, name)
        else ["ff", "dd"]
    )
    inputs = []
    for first, second in dtypes:
        x, y = (np.append(edges(d), np.array([np.nan] * (d in "efd"), d)) for d in (first, second))
        if name == "reciprocal" and first not in "efdF":  # of zero, it is the processor's choice
            x = x[x != 0]
        inputs += [(x, y[:, None]), (x, y[y.real >= 0, None])][: 1 + (name == "power")]
    inputs += [(x[:0], y[:0]), (x[1, ...], y[0, ...])]
    is_tie_open = name in ("maximum", "minimum", "fmax", "fmin", "nextafter") or not hasattr(
        np, name
    )
    inputs = [pair[: ufunc.nin] for pair in inputs]
    assert_right_or_refused(ufunc, inputs, 16, signed=not is_tie_open)


def test_every_traced_function_has_a_row():
    nodes = [
        node
        for row in EXACT + CLOSE + SUMMED + INDEXED + MATRICES
        for node in ast.walk(ast.parse(row))
    ]
    paths = {ast.unparse(node) for node in nodes if isinstance(node, ast.Attribute)}
    called = {eval(path, NAMES) for path in paths if path.startswith("np.") and "(" not in path}
    methods = {
        path.rpartition(".")[2] for path in paths if not path.startswith("np.") or "(" in path
    }
    by_method = {operator.getitem, operator.setitem, np.ndarray.view, "at"}
    assert FUNCTIONS.keys() - called - by_method == set()
    assert UFUNC_METHODS.keys() - {path.rpartition(".")[2] for path in paths} == {"__call__"}
    refusing = {
        name for name, member in vars(Tracer).items() if getattr(member, "__name__", "") == "refuse"
    }
    protocols = {
        "__init__",
        "__repr__",
        "__format__",
        "__hash__",
        "__doc__",
        "__array_function__",
        "__array_ufunc__",
        "__class_getitem__",
    }
    shared = vars(Tracer).keys() & {*vars(np.ndarray), "__round__"}
    assert shared - methods - refusing - protocols - {"__module__"} == {"nonzero"}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("ufunc", "base"), [(np.log2, 2), (np.log10, 10)])
def test_logarithms_of_powers_are_whole(ufunc, base, dtype):
    limits = np.finfo(dtype)
    powers = np.arange(np.ceil(ufunc(limits.tiny)), np.ceil(ufunc(limits.max)), dtype=int)
    x = np.array([float(Fraction(base) ** int(power)) for power in powers], dtype)
    module = meshir.trace(ufunc, x)
    assert module(x).tolist() == run_on_xla(str(module), x)[0].tolist() == powers.tolist()
    assert meshir.grad(ufunc)(8.0) == pytest.approx(1 / (8 * np.log(base)))


def test_whole_points_are_rounded_as_in_numpy():
    starts = np.arange(-20.0, 20)
    assert_like_numpy(lambda x: [np.linspace(x, 9, n, dtype=int) for n in (4, 8, 50)], starts)


@pytest.mark.parametrize("row", rows("""
x.ravel('K'); x.flatten('A'); x.reshape(-1, order='A'); x.T.reshape(-1, copy=False); x.copy('F'); np.zeros(2, order='F', like=x); np.zeros_like(x, device='gpu'); np.asarray(x, int, copy=False, like=x)
np.add(x, y, where=x > 0); np.add(x, y, casting='no'); np.add(x, y, order='F'); np.sum(x, 0, out=y); np.sum(x, 0, None, y[0]); np.pad(x, 1, 'edge', constant_values=1); np.choose(0, [x], mode='wrap')
np.quantile(x, 0.5, method='lower'); np.meshgrid(x, y, copy=False); np.gradient(x, edge_order=2); setattr(x, 'shape', (12,)); setattr(x, 'dtype', int)
"""))  # fmt: skip
def test_what_is_not_honoured_is_refused(row):
    assert refusal(function_of(row), np.ones((3, 4)), np.ones((3, 4))).startswith("<string>:1:")


def test_symbolic_sizes_do_not_wrap():
    def scaled(scale, x):
        return meshir.trace(lambda x: x * scale(x.shape[0]), meshir.Spec(("n",), x.dtype))(x)

    assert scaled(lambda n: n * 2**30, np.ones(2))[0] == 2**31
    assert scaled(lambda n: n**3 // 7, np.ones(2000, int))[0] == 2000**3 // 7
    with pytest.raises(meshir.Error, match="does not fit in int32"):
        scaled(lambda n: n * 2**30, np.ones(2, np.int32))
    with pytest.raises(meshir.Error, match="does not fit in 64 bits"):
        scaled(lambda n: n**6, np.ones(2000))


def test_arguments_must_nest_as_they_were_traced():
    module = meshir.trace(lambda p: p["a"] - p["b"][0], {"a": 1.0, "b": (2.0,)})
    assert module({"b": [1.0], "a": 5.0}) == 4
    for wrong in ({"b": 1.0, "c": (5.0,)}, [5.0, (1.0,)], {"a": (1.0,), "b": 2.0}):
        with pytest.raises(meshir.Error, match="traced on arguments nested as"):
            module(wrong)


def test_an_index_out_of_range_raises_through_transformations():
    x, indices = np.arange(3.0), np.array([0, -4])
    for function in (
        operator.getitem,
        meshir.grad(lambda x, i: x[i].sum()),
        meshir.vmap(lambda x, i: x[i], (None, 0)),
    ):
        module = meshir.trace(function, x, indices)
        assert_standard(module)
        with pytest.raises(meshir.Error, match="index -4 is out of range for an axis of size 3"):
            module(x, indices)
        with pytest.raises(meshir.Error, match=f"index {2**32} is out of range"):
            module(x, np.array([2**32, 0]))


def test_an_entry_that_skips_a_branch_or_a_round_does_not_raise():
    def guarded(x, i):
        total = meshir.while_loop(
            lambda c: c[0] < 3, lambda c: (c[0] + 1, c[1] + x[c[0]]), (i, 0.0)
        )
        return meshir.cond(i < 3, lambda: x[i], lambda: x[0]) + total[1]

    found = meshir.vmap(lambda x, i: guarded(np.asarray(x, like=i), i), (None, 0))(
        np.arange(3.0), np.array([1, 7])
    )
    assert found.tolist() == [4, 0]


def test_a_ufunc_can_be_a_primitive():
    sine = meshir.primitive(np.sin, name="edges.sine")
    assert_like_numpy(sine, np.arange(3.0))


def test_python_booleans_add_up():
    assert_like_numpy(lambda a, b: (a + b, a & b, -a, True + a), True, True)

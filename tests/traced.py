"""Helpers for the tests of the front end."""

import warnings

import numpy as np
import pytest

import meshir
from meshir.frontend.trees import leaves_of
from support import jaxlib_error_line


def normal(*shape, dtype=np.float32):
    return np.random.default_rng(sum(shape)).normal(size=shape).astype(dtype)


def assert_alike(actual, expected, label=""):
    """The same shapes and dtypes, and nearly the same values, at every leaf."""
    for pair in zip(leaves_of(actual), leaves_of(expected), strict=True):
        ours, theirs = map(np.asarray, pair)
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype), label
        tolerance = 2e-2 if ours.itemsize <= 2 else 2e-5
        if ours.dtype.kind in "biu":
            np.testing.assert_array_equal(ours, theirs, label)
        else:
            wide = [x.astype(complex if x.dtype.kind == "c" else float) for x in (ours, theirs)]
            np.testing.assert_allclose(*wide, tolerance, tolerance, err_msg=label)


def assert_like_numpy(function, *arrays, label=""):
    """Tracing the function and running that gives what calling it does. Returns the module."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        expected = function(*arrays)
    module = meshir.trace(function, *arrays)
    assert_alike(module(*arrays), expected, label)
    return module


def assert_standard(module):
    text = module.to_text(debug_info=True)
    assert jaxlib_error_line(text) is None
    assert meshir.parse(text).to_text() == module.to_text()


def refusal(function, *examples, **options):
    """The text of the error that tracing gives."""
    with pytest.raises(meshir.Error) as caught:
        meshir.trace(function, *examples, **options)
    return str(caught.value)

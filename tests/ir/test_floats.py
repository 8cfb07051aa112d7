import math
import random

import ml_dtypes
import numpy as np
import pytest

import meshir
from meshir.ir.arrays import dtype_of
from meshir.ir.floats import FORMATS
from meshir.ir.types import FloatType
from meshir.ir.versions import shardy_version
from support import jaxlib_text

IN_NUMPY = [name for name in FORMATS if name not in ("tf32", "f80", "f128")]


def some_bits(name, count=400):
    width, rng = FORMATS[name].width, random.Random(name)
    return (
        range(1 << width)
        if width <= 8
        else [0, 1, 1 << (width - 1), *(rng.getrandbits(width) for _ in range(count))]
    )


@pytest.mark.parametrize("name", IN_NUMPY)
def test_decoding_agrees_with_ml_dtypes_and_encoding_undoes_it(name):
    format, dtype = FORMATS[name], dtype_of(FloatType(name))
    for bits in some_bits(name):
        with np.errstate(invalid="ignore"):
            expected = float(np.frombuffer(bits.to_bytes(dtype.itemsize, "little"), dtype)[0])
        assert repr(format.decode(bits)) == repr(expected)
        assert math.isnan(expected) or format.encode(expected) == bits


@pytest.mark.parametrize("name", [name for name in IN_NUMPY if name != "f8E8M0FNU"])
def test_rounding_is_to_nearest_even(name):
    format, dtype, rng = FORMATS[name], dtype_of(FloatType(name)), random.Random(0)
    largest = min(float(ml_dtypes.finfo(dtype).max), 1e30)
    values = [
        float(np.float32(rng.uniform(-1, 1) * largest ** rng.uniform(-1, 1))) for _ in range(300)
    ]
    ties = [
        1 + (2 * k + 1) * 2.0 ** -(format.fraction_bits + 1)
        for k in range(2)
        if format.fraction_bits < 23
    ]
    for value in values + ties:
        found, expected = format.decode(format.encode(value)), float(np.array(value).astype(dtype))
        assert found == expected or (math.isnan(found) and math.isnan(expected))


@pytest.mark.parametrize("name", [name for name in FORMATS if name != "f80"])
def test_floats_print_as_jaxlib_prints_them(name):
    if name == "f8E5M3FNU" and shardy_version() == "0.10":
        pytest.skip("this jaxlib lacks the type")
    decimals = [
        f"{digits}e{power}" for digits in ("1.0", "1.5", "1.2345678") for power in range(-6, 12)
    ]
    numbers = [hex(bits) for bits in some_bits(name)] + (
        decimals if 8 < FORMATS[name].width <= 64 else []
    )
    text = f"module attributes {{a.b = [{', '.join(f'{number} : {name}' for number in numbers)}]}} {{}}"
    assert meshir.parse(text).to_text().split(", ") == jaxlib_text(text).split(", ")


def test_nan_payloads_and_negative_zero_survive():
    literal = "dense<[-0.000000e+00, 0.000000e+00, 0x7FC00001, 0xFFC00000]> : tensor<4xf32>"
    assert literal in meshir.parse(f"module attributes {{a.b = {literal}}} {{}}").to_text()

"""`fma` rounds once."""

from fractions import Fraction

import numpy as np
import pytest

import meshir


def fma(a, b, c):
    type = f"tensor<{len(a)}xf{a.itemsize * 8}>"
    text = f"""func.func @main(%a: {type}, %b: {type}, %c: {type}) -> {type} {{
      %0 = stablehlo.fma %a, %b, %c : {type}
      return %0 : {type}
    }}"""
    return meshir.evaluate(meshir.parse(text), a, b, c)[0]


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_no_neighbour_of_the_result_is_nearer(dtype):
    random, info = np.random.default_rng(0), np.finfo(dtype)
    exponents = random.integers(info.minexp // 2 - 4, info.maxexp // 2 - 2, (2, 600))
    a, b = np.ldexp(random.uniform(-1, 1, (2, 600)), exponents).astype(dtype)
    c = (a * b * random.choice([-1, 1, 0.3, info.eps], 600)).astype(dtype)
    for x, y, z, found in zip(a, b, c, fma(a, b, c)):
        exact = Fraction(float(x)) * Fraction(float(y)) + Fraction(float(z))
        around = [found, *(np.nextafter(found, dtype(end)) for end in (-np.inf, np.inf))]
        errors = [abs(Fraction(float(value)) - exact) for value in around]
        assert errors[0] == min(errors)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_product_neither_overflows_nor_loses_its_sign(dtype):
    top, inf = np.finfo(dtype).max, np.inf
    rows = [(top, 2, -top, top), (top, 2, -inf, -inf), (top, -2, 1, -inf), (-0.0, 1, -0.0, -0.0)]
    a, b, c, expected = np.array(rows, dtype).T.copy()
    assert fma(a, b, c).tobytes() == expected.tobytes()

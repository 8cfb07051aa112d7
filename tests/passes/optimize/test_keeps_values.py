"""No pass changes what a random program computes, down to the signs of zeros."""

from collections import Counter

import numpy as np
import pytest
from random_programs import awkward_inputs, random_program

import meshir
from meshir.ir.patterns import canonicalization
from meshir.passes.optimize.canonicalize import Canonicalize
from support import transformed


def assert_same_bits(actual, expected):
    """But for NaN, which may have any sign and payload."""
    for got, wanted in zip(actual, expected, strict=True):
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
        got, wanted = got.astype(np.float64), wanted.astype(np.float64)
        np.testing.assert_array_equal(got, wanted)
        assert (np.signbit(got) == np.signbit(wanted))[wanted == 0].all()


def check(seed, passes):
    text = random_program(seed)
    before, after = meshir.parse(text), meshir.parse(str(transformed(text, passes)))
    for input_seed in range(2):
        inputs = awkward_inputs(before, input_seed)
        assert_same_bits(meshir.evaluate(after, *inputs), meshir.evaluate(before, *inputs))


@pytest.mark.parametrize("seed", range(100))
def test_optimize(seed):
    check(seed, "optimize")


@pytest.mark.parametrize("seed", range(1000, 1008))
@pytest.mark.parametrize(
    "passes",
    [
        "canonicalize{top-down=false}",
        "fold-constants",
        "cse",
        "dce",
        "inline",
        "refine-shapes",
    ],
)
def test_each_pass_alone(passes, seed):
    check(seed, passes)


@pytest.mark.parametrize("seed", range(2000, 2010))
def test_fast_math_gives_a_valid_program_that_is_no_larger(seed):
    text = random_program(seed)
    fast = transformed(text, "optimize{fast-math}")
    assert len(fast.walk()) <= len(transformed(text, "inline").walk())


def test_the_programs_reach_most_rules():
    applied = Counter()
    for seed in range(100):
        canonicalize = Canonicalize()
        transformed(random_program(seed), ["inline", "cse", canonicalize])
        applied += canonicalize.statistics
    rules = {pattern.name for pattern in canonicalization.patterns()}
    assert len(rules & applied.keys()) > 0.6 * len(rules), rules - applied.keys()

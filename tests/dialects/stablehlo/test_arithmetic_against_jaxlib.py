"""Contractions, reductions, windows, sorts and solves, held against jaxlib on random programs."""

import os
import random
from itertools import count, islice

import numpy as np
import pytest
from arithmetic_programs import GENERATORS, generate, module_of
from movement_programs import mutate
from on_xla import run_on_xla

import meshir
from meshir.dialects.func import entry_function
from meshir.ir.arrays import dtype_of
from support import assert_round_trips_like_jaxlib, jaxlib_error_line, jaxlib_text, transformed

ROUNDS = int(os.environ.get("MESHIR_TEST_ROUNDS", "1"))
each_op = pytest.mark.parametrize("name", GENERATORS)


def batches(name, size, wanted=None):
    rng = random.Random(name)
    cases = filter(wanted, (generate(name, rng) for _ in count()))
    return (list(islice(cases, size)) for _ in range(ROUNDS))


def small_integers(module):
    """Inputs on which sums are exact in any order, with many ties."""
    rng, arrays = np.random.default_rng(0), []
    for argument in entry_function(module).arguments:
        dtype = dtype_of(argument.element_type)
        real, imaginary = rng.integers(0 if dtype.kind in "ub" else -3, 4, (2, *argument.shape))
        arrays.append(np.array(real + 1j * imaginary if dtype.kind == "c" else real).astype(dtype))
        arrays[-1].flags.writeable = False
    return arrays


@each_op
def test_text_round_trips(name):
    for cases in batches(name, 12):
        assert_round_trips_like_jaxlib(module_of(*cases))


@each_op
@pytest.mark.parametrize("options", ["", "{conservative-propagation=true}"])
def test_sharding_rules_are_shardys(name, options):
    passes = f"sdy-populate-op-sharding-rules{options}"
    for cases in batches(name, 15):
        text = module_of(*cases)
        ours = jaxlib_text(transformed(text, passes).to_text())
        assert ours.splitlines() == jaxlib_text(text, passes).splitlines()


@each_op
def test_near_misses_are_judged_as_by_jaxlib(name):
    rng, verdicts = random.Random(name), set()
    for _ in range(40 * ROUNDS):
        case = generate(name, rng)
        for _ in range(rng.randint(1, 2)):
            mutate(_Mutable(case, rng), rng)
        text = module_of(case)
        try:
            meshir.parse(text)
            line = None
        except meshir.Error as error:
            line = error.line
        assert line == jaxlib_error_line(text), text
        verdicts.add(line is None)
    assert verdicts == {True, False}


class _Mutable:
    """The parts of a case that `mutate` may change."""

    def __init__(self, case, rng):
        self.arguments = self.operands = case.arguments
        self.result = rng.choice(case.results)
        self.attributes = {
            key: value
            for key, value in case.attributes.items()
            if isinstance(value, list | dict) and key != "window_reversal"
        }


def as_static_convolution(case):
    """XLA cannot run dynamic_conv."""
    if case.name == "dynamic_conv":
        case.name, case.attributes["padding"] = "convolution", tuple(case.operands.pop().values)
    return case


@each_op
def test_values_are_xlas(name):
    def xla_is_right(case):
        """On the CPU, XLA's select_and_scatter may pick padding."""
        return name != "select_and_scatter" or "padding" not in case.attributes

    for cases in batches(name, 6, xla_is_right):
        module = meshir.parse(module_of(*cases))
        arrays = small_integers(module)
        ours = meshir.evaluate(module, *arrays)
        theirs = run_on_xla(module_of(*map(as_static_convolution, cases)), *arrays)
        owners = [case for case in cases for _ in case.results]
        for case, got, want in zip(owners, ours, theirs, strict=True):
            assert (got.dtype, got.shape) == (want.dtype, want.shape)
            got, want = got.astype(complex), want.astype(complex)
            np.testing.assert_allclose(got, want, rtol=1e-5, atol=1e-4, err_msg=module_of(case))

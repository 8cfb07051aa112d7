"""Explicit reshards on random shardings: the same as Shardy's, and enough for each op."""

import numpy as np
import pytest
from sharded_ops import OPS, random_module

import meshir
from meshir.passes.manager import PassManager
from meshir.passes.sharding.exporting.explicit_reshards import InsertExplicitReshards
from support import jaxlib_text, transformed

FULL = "sdy-insert-explicit-reshards{enable-full-version=true}"
# jaxlib aborts on some shardings of a dimension that has three factors.
COMPARED = [name for name in OPS if name != "split"]


@pytest.mark.parametrize("passes", [FULL, "sdy-export-pipeline"])
@pytest.mark.parametrize("name", COMPARED)
def test_same_as_shardy(name, passes):
    text = random_module(name, range(25)) + "\nfunc.func @main() { return }"
    assert jaxlib_text(transformed(text, passes).to_text()) == jaxlib_text(text, passes)


@pytest.mark.parametrize("name", ["add", "transpose", "slice", "concatenate", "cholesky"])
def test_a_second_run_finds_nothing_to_do(name):
    once = transformed(random_module(name, range(25)), FULL).to_text()
    assert transformed(once, FULL).to_text() == once


@pytest.mark.parametrize("name", ["dot", "concatenate", "regroup"])
def test_values_are_kept(name):
    rng = np.random.default_rng(0)
    inputs = [rng.random([*map(int, shape.split("x"))], np.float32) for shape in OPS[name][0]]
    text = random_module(name, range(5))
    before, after = meshir.parse(text), transformed(text, FULL)
    assert "sdy.reshard" in after.to_text()
    for seed in range(5):
        results = (meshir.evaluate(m, *inputs, entry=f"{name}_{seed}") for m in (before, after))
        np.testing.assert_array_equal(*results)


def test_another_choice_can_be_plugged_in():
    class ReplicateEverything(InsertExplicitReshards):
        def choose(self, situation):
            return [()] * len(situation.rule.sizes)

    module = meshir.parse(random_module("dot", range(10)))
    PassManager().run(module, [ReplicateEverything(enable_full_version=True)])
    for dot in (op for op in module.walk() if op.name == "stablehlo.dot"):
        shardings = [value.sharding for value in (*dot.operands, *dot.results)]
        assert all(sharding is None or sharding.is_fully_replicated for sharding in shardings)

"""Random programs come out of each pass as they come out of Shardy's, and compute the same."""

import numpy as np
import pytest
from sharded_programs import Program

import meshir
from meshir.ir.versions import shardy, shardy_version
from support import jaxlib_text, transformed

pytestmark = pytest.mark.filterwarnings("ignore:.*members with different shardings")

CALLS = (
    "sdy-add-func-data-flow-edges" if shardy().propagates_in_callees else "sdy-import-func-calls"
)
IMPORT = f"sdy-import-pipeline,sdy-flatten-call-graph,{CALLS},sdy-sharding-group-import"
PIPELINES = [
    "sdy-propagation-pipeline",
    "sdy-propagation-pipeline{dedup-functions-fully=true}",
    f"{IMPORT},sdy-apply-sharding-constraints,sdy-user-priority-propagate",
    f"{IMPORT},sdy-basic-propagate{{keep-sharding-rules=true}}",
    f"{IMPORT},sdy-aggressive-propagate{{conservative-propagation=true}}",
    f"{IMPORT},sdy-op-priority-propagate{{propagation-strategy=basic-then-aggressive}}",
]


def program_that_jaxlib_takes(seed, passes):
    """jaxlib crashes on priorities in dead code, and refuses some at a manual computation.

    The export of 0.12 refuses unreduced axes in most places.
    """
    takes_unreduced = shardy_version() == "0.10" or "sdy-propagation-pipeline" not in passes
    while True:
        program = Program(seed)
        text = program.text()
        is_fragile = "manual_computation" in text or "dead" in program.features or "while" in text
        if not (is_fragile and "priorities" in program.features) and (
            takes_unreduced or "unreduced" not in text
        ):
            return text
        seed += 1000


@pytest.mark.parametrize("passes", PIPELINES)
def test_same_ir_as_jaxlib(passes):
    first = 20 * PIPELINES.index(passes)
    for seed in range(first, first + 20):
        text = program_that_jaxlib_takes(seed, passes)
        ours = jaxlib_text(transformed(text, passes).to_text())
        assert ours == jaxlib_text(text, passes), f"seed {seed}"


@pytest.mark.parametrize("passes", PIPELINES[:2])
def test_the_pipeline_keeps_what_a_program_computes(passes):
    for seed in range(20):
        text = Program(seed).text()
        before = meshir.parse(text)
        main = next(op for op in before.body.block if op.sym_name == "main")
        rng = np.random.default_rng(seed)
        inputs = [rng.integers(-2, 3, value.shape).astype("f4") for value in main.arguments]
        after = meshir.evaluate(transformed(text, passes), *inputs)
        for got, wanted in zip(after, meshir.evaluate(before, *inputs), strict=True):
            np.testing.assert_array_equal(got, wanted, f"seed {seed}")

import math
import random
from itertools import combinations, pairwise

import pytest

import meshir
from meshir.passes.planning.hardware import Hardware, Link
from meshir.passes.planning.scheduling.stages import plan_stages
from meshir.runtime.interpreter import find_entry

# A tanh of n floats takes n seconds, and sending takes none.
TOY = Hardware("toy", math.inf, 8.0, 0.0, Link(math.inf, 0.0))


def function_with(sizes):
    arguments = ", ".join(f"%a{i}: tensor<{size}xf32>" for i, size in enumerate(sizes))
    ops = "\n".join(f"%{i} = stablehlo.tanh %a{i} : tensor<{n}xf32>" for i, n in enumerate(sizes))
    return find_entry(meshir.parse(f"func.func @main({arguments}) {{\n{ops}\nreturn\n}}"))


@pytest.mark.parametrize("seed", range(20))
def test_the_slowest_stage_is_about_as_fast_as_in_the_best_cut(seed):
    generator = random.Random(seed)
    sizes = [generator.choice([1, 2, 5, 30, 100]) for _ in range(9)]
    count = generator.randint(1, 9)
    best = min(
        max(sum(sizes[start:end]) for start, end in pairwise((0, *cuts, len(sizes))))
        for cuts in combinations(range(1, len(sizes)), count - 1)
    )
    function = function_with(sizes)
    stages = plan_stages(function, count, 1, TOY).stages
    assert [op for stage in stages for op in stage.ops] == list(function.body.block)[:-1]
    assert sum(bool(stage.ops) for stage in stages) == count
    assert best <= max(stage.seconds for stage in stages) <= 1.021 * best


def test_equal_stages_have_the_textbook_bubble():
    plan = plan_stages(function_with([5] * 8), 4, 5, TOY)
    assert plan.starts[2] == [20, 30, 40, 50, 60]
    assert (plan.seconds, plan.bubble) == (80, (4 - 1) / (5 + 4 - 1))
    assert plan.chart(1) == "".join(mark * 8 for mark in ".01234..")


def test_a_slow_link_paces_the_pipeline():
    text = """func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {
      %0 = stablehlo.tanh %x : tensor<2xf32>
      %1 = stablehlo.tanh %0 : tensor<2xf32>
      return %1 : tensor<2xf32>
    }"""
    plan = plan_stages(find_entry(meshir.parse(text)), 2, 3, TOY._replace(link=Link(1.0, 2.0)))
    assert [stage.bytes_sent for stage in plan.stages] == [8, 0]
    assert plan.starts == [[0, 2, 4], [12, 22, 32]]

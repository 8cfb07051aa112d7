"""A plugin's op with a region gets costs, liveness and variance from `runs` alone."""

from collections.abc import Sequence

import pytest

import meshir
from meshir import Run
from meshir.ir import I64_ATTR, PURE, Dialect, Operation, Region, Value, attribute, operands, region
from meshir.passes.analysis import Analyses
from meshir.passes.planning.cost import CostModel
from meshir.passes.planning.memory.profile import memory_profile
from meshir.runtime.interpreter import find_entry

LOOPS = Dialect("loops")
T = "tensor<8x8xf32>"


class Repeat(Operation, dialect=LOOPS):
    __slots__ = ()
    carried: Sequence[Value] = operands()
    count: int = attribute(I64_ATTR)
    body: Region = region()
    effects = PURE

    def infer(self):
        return self.operand_types

    def runs(self):
        return [Run(self.body, self.count, self.operands, self.results, feeds_back=True)]


def repeated(body, count=5):
    return f"""%r:2 = "loops.repeat"(%x, %y) <{{count = {count}}}> ({{
    ^bb0(%a: {T}, %b: {T}):
      {body}
    }}) : ({T}, {T}) -> ({T}, {T})"""


def squaring(count):
    body = f"""%square = stablehlo.dot %a, %a : ({T}, {T}) -> {T}
      %cube = stablehlo.dot %square, %a : ({T}, {T}) -> {T}
      stablehlo.return %cube, %b : {T}, {T}"""
    return meshir.parse(f"""func.func @main(%x: {T}, %y: {T}) -> {T} {{
      {repeated(body, count)}
      return %r#0 : {T}
    }}""")


@pytest.mark.parametrize("count", [1, 5])
def test_its_body_costs_as_often_as_it_runs(count):
    module = squaring(count)
    cost = Analyses(module).get(CostModel).of(find_entry(module))
    assert (cost.flops, cost.unknown) == (count * 2 * 2 * 8**3, frozenset())


def test_what_its_body_makes_takes_memory():
    profile = memory_profile(find_entry(squaring(5)))
    names = {live.value.name for live in profile.live_at_peak()}
    assert names == {"x", "y", "r#0", "square", "cube"}
    assert profile.peak == 5 * 256


@pytest.mark.parametrize(("returned", "findings"), [("%a, %b", []), ("%b, %a", ["not-replicated"])])
def test_what_varies_is_followed_through_it(returned, findings):
    module = meshir.parse(f"""sdy.mesh @m = <["x"=2]>
    func.func @main(%whole: {T}, %split: tensor<16x8xf32>) -> {T} {{
      %out = sdy.manual_computation(%whole, %split) in_shardings=[<@m, [{{}}, {{}}]>, <@m, [{{"x"}}, {{}}]>]
          out_shardings=[<@m, [{{}}, {{}}]>] manual_axes={{"x"}} (%x: {T}, %y: {T}) {{
        {repeated(f"stablehlo.return {returned} : {T}, {T}")}
        sdy.return %r#0 : {T}
      }} : ({T}, tensor<16x8xf32>) -> {T}
      return %out : {T}
    }}""")
    assert [finding.name for finding in meshir.check(module)] == findings

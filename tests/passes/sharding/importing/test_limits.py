"""Inputs that would expand without bound are refused, and large ones need no recursion."""

import pytest

import meshir
from support import transformed

T = "tensor<8xf32>"
MESH = 'sdy.mesh @mesh = <["x"=2]>\n'
SPLIT = '{sdy.sharding = #sdy.sharding<@mesh, [{"x"}]>}'


def call_chain(depth, calls_per_level):
    def function(level):
        name = f"private @f{level}" if level else "@main"
        count = calls_per_level if level < depth else 0
        calls = "".join(
            f"  %v{i + 1} = call @f{level + 1}(%v{i}) : ({T}) -> {T}\n" for i in range(count)
        )
        return f"func.func {name}(%v0: {T}) -> {T} {{\n{calls}  return %v{count} : {T}\n}}\n"

    return "".join(map(function, range(depth + 1)))


@pytest.mark.parametrize(
    ("depth", "width", "message"),
    [(60, 2, "expand beyond the limit"), (300, 1, "chain of calls beyond the limit")],
)
def test_call_graphs_beyond_the_limits_are_refused_at_a_call(depth, width, message):
    text = call_chain(depth, width)
    with pytest.raises(meshir.Error, match=message) as caught:
        transformed(text, "sdy-propagation-pipeline")
    assert "call @" in text.splitlines()[caught.value.line - 1]


def test_a_deep_chain_of_calls_within_the_limit_is_sharded():
    text = MESH + call_chain(150, 1).replace(f"@main(%v0: {T}", f"@main(%v0: {T} {SPLIT}")
    assert f"@f150(%v0: {T} {SPLIT})" in transformed(text, "sdy-propagation-pipeline").to_text()


def test_a_long_constant_expression_is_copied_and_sharded():
    count = 8000
    steps = "".join(f"%v{i + 1} = stablehlo.negate %v{i} : {T}\n" for i in range(count))
    text = f"""{MESH}func.func @main() -> ({T} {SPLIT}, {T}) {{
        %v0 = stablehlo.iota dim = 0 : {T}
        {steps}return %v{count}, %v{count} : {T}, {T}
    }}"""
    ops = transformed(text, "sdy-propagation-pipeline").walk()
    shardings = [op.result.sharding for op in ops if op.name == "stablehlo.negate"]
    assert (len(shardings), shardings.count(None)) == (2 * count, count)

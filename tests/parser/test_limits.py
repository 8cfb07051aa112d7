"""Runaway input is refused, and large input works."""

import pytest

import meshir
from meshir.ir.limits import MAX_ERRORS, MAX_NESTING
from support import errors


def with_attribute(text):
    return f"module attributes {{a.b = {text}}} {{}}"


def nested_cases(depth):
    opening = '"stablehlo.case"(%i) ({\n' * depth
    closing = "stablehlo.return\n}) : (tensor<i32>) -> ()\n" * depth
    return f"func.func @main(%i: tensor<i32>) {{\n{opening}{closing}return\n}}"


@pytest.mark.parametrize(
    "text",
    [
        with_attribute("[" * 100_000),
        with_attribute("tuple<" * 100_000),
        with_attribute("{a = " * 100_000),
        with_attribute(f"dense<{'[' * 5000}1{']' * 5000}> : tensor<1xi32>"),
        with_attribute(f"tensor<{'1x' * 5000}f32>"),
        with_attribute("i99999999"),
        nested_cases(5000),
        "#a0 = [1]\n" + "".join(f"#a{i + 1} = [{', '.join([f'#a{i}'] * 100)}]\n" for i in range(9)),
        "#a0 = [1]\n"
        + "".join(f"#a{i + 1} = [#a{i}]\n" for i in range(5000))
        + with_attribute("#a5000"),
    ],
    ids=[
        "arrays",
        "types",
        "dictionaries",
        "literal",
        "rank",
        "width",
        "regions",
        "wide aliases",
        "deep aliases",
    ],
)
def test_refused_with_the_limit(text):
    assert "limit" in errors(text)[0][1]


def test_nesting_just_below_the_limit_works():
    module = meshir.parse(nested_cases(MAX_NESTING - 10))
    assert meshir.parse(module.clone().to_text()).to_text() == module.to_text()


def test_a_huge_splat_stays_one_element():
    literal = "dense<1.000000e+00> : tensor<1000000x1000000x1000000xf32>"
    assert literal in meshir.parse(with_attribute(literal)).to_text()


def test_a_deep_call_stack_prints():
    aliases = "".join(f'#l{i + 1} = loc(callsite("f" at #l{i}))\n' for i in range(8000))
    module = meshir.parse(f'#l0 = loc("top")\n{aliases}module {{}} loc(#l8000)')
    assert module.to_text(debug_info=True).count("callsite") == 8000


def test_a_long_chain_needs_no_recursion():
    ops = "".join(f"%{i + 1} = stablehlo.negate %{i} : tensor<f32>\n" for i in range(20_000))
    module = meshir.parse(
        f"func.func @f(%0: tensor<f32>) -> tensor<f32> {{\n{ops}return %20000 : tensor<f32>\n}}"
    )
    assert module.clone().to_text().count("negate") == 20_000


def test_errors_stop_at_the_limit():
    assert len(errors("nonsense.op\n" * 1000)) == MAX_ERRORS

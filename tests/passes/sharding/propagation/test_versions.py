"""Where the versions of Shardy differ, each gives its own answer, and that of its jaxlib."""

import math
import random

import pytest

import meshir
from meshir.ir.versions import using_shardy
from support import jaxlib_text, transformed

T = "tensor<8xf32>"
MESH = 'sdy.mesh @mesh = <["x"=2]>\n'
SPLIT = '{sdy.sharding = #sdy.sharding<@mesh, [{"x"}]>}'
PIPELINE = "sdy-propagation-pipeline"


def main(argument, body):
    return f"{MESH}func.func @main(%a: {T} {argument}) -> {T} {{\n{body}\nreturn %r : {T}\n}}\n"


LATE_OPERAND = f"""{MESH}
func.func @main(%a: {T} {SPLIT}) -> tensor<8x4xf32> {{
  %zeros = stablehlo.constant dense<0.0> : tensor<4x8xf32>
  %r = stablehlo.while(%stack = %zeros) : tensor<4x8xf32>
  cond {{
    %no = stablehlo.constant dense<false> : tensor<i1>
    stablehlo.return %no : tensor<i1>
  }} do {{
    %seen = func.call @look(%stack) : (tensor<4x8xf32>) -> tensor<4x8xf32>
    %next = stablehlo.broadcast_in_dim %a, dims = [1] : ({T}) -> tensor<4x8xf32>
    stablehlo.return %next : tensor<4x8xf32>
  }}
  %t = stablehlo.transpose %r, dims = [1, 0] : (tensor<4x8xf32>) -> tensor<8x4xf32>
  return %t : tensor<8x4xf32>
}}
func.func private @look(%in: tensor<4x8xf32>) -> tensor<4x8xf32> {{
  %out = stablehlo.sine %in : tensor<4x8xf32>
  return %out : tensor<4x8xf32>
}}"""
MAP = f"""%r = "stablehlo.map"(%a) ({{
^bb0(%x: tensor<f32>):
  stablehlo.return %x : tensor<f32>
}}) {{dimensions = array<i64: 0>}} : ({T}) -> {T}"""

# A program, its passes, and text that only the newer version gives.
CASES = {
    "call in a loop": (LATE_OPERAND, PIPELINE, "stablehlo.sine %in {sdy.sharding"),
    "map": (main(SPLIT, MAP), PIPELINE, f"-> ({T} {SPLIT})"),
    "whole result": (
        main(SPLIT, f"%r = sdy.sharding_constraint %a <@mesh, [{{}}]> : {T}"),
        PIPELINE,
        f"-> ({T} {{sdy.sharding = #sdy.sharding<@mesh, [{{}}]>}})",
    ),
    "open argument": (
        main(
            SPLIT.replace('"x"', "?"), f'%r = sdy.sharding_constraint %a <@mesh, [{{"x"}}]> : {T}'
        ),
        "sdy-apply-sharding-constraints",
        f"%a: {T} {SPLIT}",
    ),
    "mesh of one device": (
        main("", f"%r = sdy.reshard %a <mesh<[], device_ids=[1]>, []> : {T}"),
        "sdy-lift-inlined-meshes",
        "@single_device_1",
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_the_versions_differ_within_one_process(case):
    text, passes, newer = CASES[case]
    for version in ("0.12", "0.10", "0.12"):
        with using_shardy(version):
            assert (newer in str(transformed(text, passes))) == (version == "0.12")


@pytest.mark.parametrize("case", CASES)
def test_the_installed_version_agrees(case):
    text, passes, _ = CASES[case]
    assert jaxlib_text(str(transformed(text, passes))) == jaxlib_text(text, passes)


@pytest.mark.parametrize("version", ["0.10", "0.12"])
def test_explain_follows_an_axis_through_a_call(version):
    text = main(SPLIT, f"%r = call @f(%a) : ({T}) -> {T}")
    text += f"func.func private @f(%in: {T}) -> {T} {{ return %in : {T} }}"
    (told,) = meshir.explain(meshir.parse(text), "@f:%in", shardy_version=version)
    (call,), (origin,) = told.calls, told.dimensions[0].origins
    assert call.callee == "f"
    assert not origin.route.length  # once the call is inlined, the argument is %a itself
    assert origin.route.annotation.what == "the annotation on %a"


def test_inlining_meshes_is_as_in_jaxlib_and_undone_by_lifting():
    text = main(SPLIT, f"%r = sdy.reshard %a <@mesh, [{{}}]> : {T}")
    inlined = str(transformed(text, "sdy-inline-meshes"))
    assert jaxlib_text(inlined) == jaxlib_text(text, "sdy-inline-meshes")
    lift = "sdy-lift-inlined-meshes"
    assert str(transformed(inlined, lift)) == str(transformed(text, lift))


def tensor(*shape):
    return f"tensor<{''.join(f'{size}x' for size in shape)}f32>"


def random_reshape(rng):
    factors = rng.choices([1, 2, 2, 3, 4, 5], k=5)

    def shape():
        rank = rng.randint(1, 4)
        dims = rng.choices(range(rank), k=len(factors))
        return [math.prod(f for f, d in zip(factors, dims) if d == dim) for dim in range(rank)]

    return "stablehlo.reshape %a0", [tensor(*shape())], tensor(*shape())


def random_convolution(rng):
    size, window, stride, low = map(rng.choice, ([1, 3, 8], [1, 1, 2, 8], [1, 1, 2], [0, 0, 1]))
    low = max(low, window - size)
    features, batches = rng.choice([(1, 1), (2, 1), (4, 1), (1, 4)])
    out = rng.choice([4, 8])
    op = f"""stablehlo.convolution(%a0, %a1) dim_numbers = [b, 0, f]x[0, i, o]->[b, 0, f],
        window = {{stride = [{stride}], pad = [[{low}, 0]]}}
        {{batch_group_count = {batches}, feature_group_count = {features}}}"""
    result = tensor(4 // batches, (size + low - window) // stride + 1, out)
    return op, [tensor(4, size, 4), tensor(window, 4 // features, out)], result


def random_pad(rng):
    low, high = rng.choices([-1, 0, 1], k=2)
    op = f"stablehlo.pad %a0, %a1, low = [{low}], high = [{high}], interior = [0]"
    return op, [tensor(8), tensor()], tensor(8 + low + high)


@pytest.mark.parametrize("make", [random_reshape, random_convolution, random_pad])
@pytest.mark.parametrize("options", ["", "{conservative-propagation=true}"])
def test_rules_are_those_of_the_installed_version(make, options):
    passes = f"sdy-populate-op-sharding-rules{options}"
    for seed in range(30):
        op, taken, given = make(random.Random(seed))
        arguments = ", ".join(f"%a{index}: {type}" for index, type in enumerate(taken))
        body = f"%r = {op} : ({', '.join(taken)}) -> {given}"
        text = f"func.func @main({arguments}) {{\n{body}\nreturn\n}}"
        assert jaxlib_text(str(transformed(text, passes))) == jaxlib_text(text, passes)

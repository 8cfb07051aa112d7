"""Builtin syntax, against jaxlib."""

import pytest

import meshir
from support import assert_round_trips_like_jaxlib, errors, jaxlib_error_line, jaxlib_text

ATTRIBUTES = [
    "1",
    "-0x10 : i8",
    "255 : i8",
    "255 : ui8",
    "3 : index",
    "1 : i1",
    "2.5",
    "-1.0e-3 : bf16",
    "unit",
    r'"quote \" slash \\ tab \t é"',
    '@a::@"b c"',
    "[1, 1 : i32, 2.0, 0x7FF0000000000000 : f64, [], {}]",
    '{z, "odd key" = 1, a = {b = [unit]}}',
    "array<i64>",
    "array<i1: true, false>",
    "array<f32: 1.0, -2.5>",
    "dense<> : tensor<0x3xf32>",
    "dense<[[], []]> : tensor<2x0xi32>",
    "dense<[[1, 2], [3, 4]]> : tensor<2x2xui4>",
    "dense<[7, 7]> : tensor<2xindex>",
    "dense<[true, false]> : tensor<2xi1>",
    "dense<[(1.0, -2.0), (0.5, 0x7F800000)]> : tensor<2xcomplex<f32>>",
    'dense<"0x0000803F"> : tensor<3xf32>',
    f"dense<{list(range(101))}> : tensor<101xi16>",
    "dense_resource<__elided__> : tensor<4xf32>",
    "tensor<0xf32>",
    "tensor< 2 x ? x f8E4M3FN >",
    "tensor<*xi32>",
    "tensor<?x4xf32, #stablehlo.bounds<8, ?>>",
    "tuple<tuple<>, !stablehlo.token>",
    "(i32, none) -> (() -> ())",
    "memref<4x?xf32>",
]


@pytest.mark.parametrize("attribute", ATTRIBUTES, ids=lambda text: text[:40])
def test_attributes_and_types_round_trip(attribute):
    assert_round_trips_like_jaxlib(f"module attributes {{a.b = {attribute}}} {{}}")


@pytest.mark.parametrize(
    "attribute",
    ["256 : i8", "-1 : ui8", "1.0 : i32", "1 : f32", "-0x1 : f32", "{a, a}", r'"\q"', "tensor<4xtuple<>>",
     "tensor<4>", "array<i3: 1>", "dense<true> : tensor<i32>", "dense<1.0> : tensor<complex<f32>>", "#undefined",
     "tensor<4xf32, #stablehlo.bounds<8>>", "tensor<99999999999999999999xf32>"],
)  # fmt: skip
def test_what_jaxlib_rejects_is_rejected(attribute):
    text = f"\nmodule attributes {{a.b = {attribute}}} {{}}"
    assert errors(text)[0][0] == jaxlib_error_line(text) == 2


def test_aliases_multiple_results_and_resources():
    assert_round_trips_like_jaxlib("""
        !v = tensor<2xi32>
        #data = dense_resource<blob> : !v
        func.func private @pair(!v {a.b}) -> (!v, !v {a.c = 1})
        func.func @main() -> !v {
          %a = stablehlo.constant #data
          %r:2 = call @pair(%a) : (!v) -> (!v, !v)
          %s, %t = call @pair(%r#1) : (!v) -> (!v, !v)
          return %t#0 : !v
        }
        {-# dialect_resources: {builtin: {blob: "0x040000000100000002000000"}} #-}""")


def test_a_resource_gives_its_values():
    text = """func.func @main() -> tensor<2xi32> {
      %a = stablehlo.constant dense_resource<blob> : tensor<2xi32>
      return %a : tensor<2xi32>
    }
    {-# dialect_resources: {builtin: {blob: "0x040000000100000002000000"}} #-}"""
    assert meshir.evaluate(meshir.parse(text))[0].tolist() == [1, 2]


def test_unknown_things_survive_untouched():
    text = """module {
  func.func @main(%x: tensor<4x!quant.uniform<i8:f32, 0.5:-3>> {jax.arg = #mhlo<weird "a>b" (1 -> 2)>}) {
    "acme.branch"(%x)[^bb1, ^bb1] <{kind = 1 : i32}> ({
      "acme.yield"() : () -> ()
    }) {note = #acme.tag<[1]> : i32} : (tensor<4x!quant.uniform<i8:f32, 0.5:-3>>) -> ()
  ^bb1:  // 2 preds: ^bb0, ^bb0
    return
  }
}
"""
    assert meshir.parse(text, allow_unregistered_dialects=True).to_text() == text


LOCATED = """#outer = loc("model.py":10:4 to :20)
func.func @main(%x: tensor<f32> loc("x")) -> tensor<f32> {
  %a = stablehlo.negate %x : tensor<f32> loc(#later)
  %b = stablehlo.negate %a : tensor<f32> loc(fused<"why">["a", #outer])
  %c = stablehlo.negate %b : tensor<f32> loc(unknown)
  return %c : tensor<f32> loc("f"("lib.py":1:2 to 3:4))
} loc(unknown)
#later = loc(callsite("inner" at #outer))"""


def test_locations_survive():
    def locations(text):
        function = meshir.parse(text).body.block.first
        return [repr(found.location) for found in (*function.arguments, *function.body.block)]

    assert locations(meshir.parse(LOCATED).to_text(debug_info=True)) == [
        'loc("x")',
        'loc(callsite("inner" at "model.py":10:4 to :20))',
        'loc(fused<"why">["a", "model.py":10:4 to :20])',
        "loc(unknown)",
        'loc("f"("lib.py":1:2 to 3:4))',
    ]
    assert jaxlib_text(meshir.parse(LOCATED).to_text(debug_info=True)) == jaxlib_text(LOCATED)


def test_an_error_points_into_the_text_and_notes_the_origin():
    with pytest.raises(meshir.Error) as caught:
        meshir.parse(LOCATED.replace("negate %x", "not %x"), "f.mlir")
    lines = str(caught.value).splitlines()
    assert (caught.value.line, caught.value.column) == (3, 8)
    assert lines[0].startswith("f.mlir:3:8: error: 'stablehlo.not' op")
    assert lines[2:] == ["       ^", "model.py:10:4: note: the op was made from this line"]


def test_uses_of_an_unreadable_symbol_are_no_further_faults():
    text = """sdy.mesh @mesh = <["a"=]>
func.func @f(%x: tensor<4xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"a"}]>}) {
  %0 = sdy.sharding_constraint %x <@mesh, [{"a"}]> : tensor<4xf32>
  %1 = stablehlo.transpose %x, dims = [1] : (tensor<4xf32>) -> tensor<4xf32>
  call @broken() : () -> ()
  call @absent() : () -> ()
  return
}
func.func @broken(%x: oops) { return }"""
    with pytest.raises(meshir.Error) as caught:
        meshir.parse(text)
    assert sorted(fault.line for fault in caught.value.diagnostics) == [1, 4, 6, 9]

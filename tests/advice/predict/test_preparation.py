"""The program as XLA hands it to propagation."""

import meshir
from meshir.advice.predict.pipeline import partitioning
from meshir.passes.sharding.preparation import PrepareAsXla, PropagateAsXla


def names_after(text, *passes):
    module = meshir.parse(text)
    meshir.run_passes(module, [PrepareAsXla(), *passes])
    return [op.name.partition(".")[2] for op in module.walk()[2:-1]]


TWINS = """
    func.func @main(%v: tensor<4xf32>) -> tensor<4xf32> {
      %a = stablehlo.constant dense_resource<__elided__> : tensor<4xf32>
      %b = stablehlo.constant dense_resource<__elided__> : tensor<4xf32>
      %0 = stablehlo.sine %v : tensor<4xf32>
      %1 = stablehlo.sine %v : tensor<4xf32>
      %2 = stablehlo.add %0, %a : tensor<4xf32>
      %3 = stablehlo.add %1, %b : tensor<4xf32>
      %4 = stablehlo.divide %3, %2 : tensor<4xf32>
      return %4 : tensor<4xf32>
    }"""


def test_equal_ops_stay_apart():
    assert names_after(TWINS).count("sine") == 2


def test_partitioning_merges_equal_ops_but_not_elided_constants():
    names = names_after(TWINS, *partitioning())
    assert (names.count("sine"), names.count("constant"), names.count("add")) == (1, 2, 2)


def test_calls_and_implicit_broadcasts_are_opened():
    text = """
        func.func @main(%v: tensor<4xf32>, %m: tensor<1x4xf32>) -> tensor<1x4xf32> {
          %0 = call @sum(%v, %m) : (tensor<4xf32>, tensor<1x4xf32>) -> tensor<1x4xf32>
          return %0 : tensor<1x4xf32>
        }
        func.func private @sum(%v: tensor<4xf32>, %m: tensor<1x4xf32>) -> tensor<1x4xf32> {
          %0 = chlo.broadcast_add %v, %m : (tensor<4xf32>, tensor<1x4xf32>) -> tensor<1x4xf32>
          return %0 : tensor<1x4xf32>
        }"""
    assert names_after(text) == ["reshape", "add"]


def test_ops_are_back_in_their_order_after_propagation():
    text = """
        func.func @main() -> (tensor<f32>, tensor<i32>) {
          %0 = stablehlo.custom_call @first() : () -> tensor<i32>
          %1 = stablehlo.custom_call @second() : () -> tensor<f32>
          return %1, %0 : tensor<f32>, tensor<i32>
        }"""
    module = meshir.parse(text)
    meshir.run_passes(module, [PrepareAsXla(), PropagateAsXla()])
    assert [op.call_target_name for op in module.walk()[2:-1]] == ["first", "second"]

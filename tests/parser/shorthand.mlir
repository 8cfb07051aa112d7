// RUN: meshir opt %s | filecheck %s

// The spellings of Shardy's guides come out in standard form.
// CHECK:      module @guide {
// CHECK-NEXT:   sdy.mesh @line = <["x"=2]>
// CHECK-NEXT:   func.func @main
// CHECK-NEXT:     sdy.sharding_group %v group_id=3
// CHECK-NEXT:     sdy.manual_computation(%v)
// CHECK-NEXT:       sdy.return %half
@line = <["x"=2]>
module @"guide" {
  func @main(%v: tensor<4xf32>) -> tensor<4xf32> {
    %same = sdy.sharding_group %v, id=3 : tensor<4xf32>
    %w = sdy.manual_computation(%same) in_shardings=[<@line, [{"x"}]>] out_shardings=[<@line, [{"x"}]>]
        manual_axes={"x"} (%half: tensor<2xf32>) {
      return %half : tensor<2xf32>
    } : (tensor<4xf32>) -> tensor<4xf32>
    return %w : tensor<4xf32>
  }
}

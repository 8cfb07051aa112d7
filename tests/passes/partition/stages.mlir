// RUN: meshir opt %s --sdy-insert-cheapest-reshards | filecheck %s
// RUN: meshir opt %s --sdy-insert-cheapest-reshards --sdy-reshard-to-collectives --sdy-pad-for-divisibility | filecheck %s --check-prefix PAD

// CHECK:      %[[PART:.+]] = stablehlo.reduce{{.*}} unreduced={"x"}
// CHECK-NEXT: sdy.reshard %[[PART]] <@mesh, []>

// The exponential makes ones of the padding, so it is zeroed again before the sum.
// PAD:      %[[WIDE:.+]] = stablehlo.pad %a, %{{.+}}, low = [0], high = [2]
// PAD-NEXT: %[[SHARD:.+]] = sdy.all_slice [{"x"}] %[[WIDE]] {{.*}} : tensor<72xf32>
// PAD-NEXT: %[[EXP:.+]] = stablehlo.exponential %[[SHARD]] {{.*}} : tensor<72xf32>
// PAD-NEXT: %[[TRUE:.+]] = stablehlo.slice %[[EXP]] [0:70]
// PAD:      %[[MASKED:.+]] = stablehlo.pad %[[TRUE]]
// PAD-NEXT: stablehlo.reduce(%[[MASKED]] init:
sdy.mesh @mesh = <["x"=4]>
func.func @main(%a: tensor<70xf32>) -> tensor<f32> {
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %0 = stablehlo.exponential %a {sdy.sharding = #sdy.sharding_per_value<[<@mesh, [{"x"}]>]>} : tensor<70xf32>
  %1 = stablehlo.reduce(%0 init: %zero) applies stablehlo.add across dimensions = [0] : (tensor<70xf32>, tensor<f32>) -> tensor<f32>
  return %1 : tensor<f32>
}

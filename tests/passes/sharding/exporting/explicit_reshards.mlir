// RUN: meshir opt %s -p sdy-insert-explicit-reshards | filecheck %s --check-prefixes=CHECK,MINIMAL
// RUN: meshir opt %s -p "sdy-insert-explicit-reshards{enable-full-version=true}" | filecheck %s --check-prefixes=CHECK,FULL

sdy.mesh @m = <["x"=2, "y"=2]>

// CHECK-LABEL: func @contraction
// CHECK-NEXT: %[[D:.+]] = stablehlo.dot
// MINIMAL-NEXT: return %[[D]]
// FULL-NEXT: %[[R:.+]] = sdy.all_reduce {"x"} %[[D]] out_sharding=<@m, [{}, {}]>
// FULL-NEXT: return %[[R]]
func.func @contraction(%a: tensor<8x8xf32> {sdy.sharding = #sdy.sharding<@m, [{}, {"x"}]>},
                       %b: tensor<8x8xf32> {sdy.sharding = #sdy.sharding<@m, [{"x"}, {}]>}) -> tensor<8x8xf32> {
  %0 = stablehlo.dot %a, %b : (tensor<8x8xf32>, tensor<8x8xf32>) -> tensor<8x8xf32>
  return %0 : tensor<8x8xf32>
}

// The joined dimension cannot be split, so its axis moves to the other one.
// CHECK-LABEL: func @concatenation
// CHECK-NEXT: sdy.reshard %{{.+}} <@m, [{}, {"y", "x"}]>
// CHECK-NEXT: sdy.reshard %{{.+}} <@m, [{}, {"y", "x"}]>
// CHECK-NEXT: stablehlo.concatenate {{.*}}<@m, [{}, {"y", "x"}]>
// CHECK-NEXT: sdy.reshard %{{.+}} <@m, [{"x"}, {"y"}]>
func.func @concatenation(%a: tensor<8x8xf32>) {
  %0 = stablehlo.concatenate %a, %a, dim = 0 {sdy.sharding = #sdy.sharding_per_value<[<@m, [{"x"}, {"y"}]>]>} : (tensor<8x8xf32>, tensor<8x8xf32>) -> tensor<16x8xf32>
  return
}

// CHECK-LABEL: func @unreduced_axes_change
// CHECK-NEXT: %[[R:.+]] = sdy.all_reduce {"y"} %{{.+}} out_sharding=<@m, [{"x"}]>
// CHECK-NEXT: %[[U:.+]] = sdy.sharded_to_unreduced [{"x"}] %[[R]] out_sharding=<@m, [{}], unreduced={"x"}>
// CHECK-NEXT: return %[[U]]
func.func @unreduced_axes_change(%a: tensor<8xf32> {sdy.sharding = #sdy.sharding<@m, [{"x"}], unreduced={"y"}>})
    -> (tensor<8xf32> {sdy.sharding = #sdy.sharding<@m, [{}], unreduced={"x"}>}) {
  return %a : tensor<8xf32>
}

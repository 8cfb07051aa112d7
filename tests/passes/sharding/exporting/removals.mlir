// RUN: meshir opt %s -p sdy-remove-all-gather-reduce-scatter-for-cmv1,sdy-remove-propagation-debug-info | filecheck %s

sdy.mesh @m = <["x"=2]>

// Only one collective of a dot goes, and a gather comes first.
// CHECK-LABEL: func @both
// CHECK-NEXT: %[[D:.+]] = stablehlo.dot %a, %a
// CHECK-NEXT: sdy.reduce_scatter [{"x"}, {}] %[[D]]
func.func @both(%a: tensor<8x8xf32> {sdy.sharding = #sdy.sharding<@m, [{"x"}, {}]>}) -> tensor<8x8xf32> {
  %0 = sdy.all_gather [{"x"}, {}] %a out_sharding=<@m, [{}, {}]> : tensor<8x8xf32>
  %1 = stablehlo.dot %0, %a : (tensor<8x8xf32>, tensor<8x8xf32>) -> tensor<8x8xf32>
  %2 = sdy.reduce_scatter [{"x"}, {}] %1 out_sharding=<@m, [{"x"}, {}]> : tensor<8x8xf32>
  return %2 : tensor<8x8xf32>
}

// CHECK-LABEL: func @scatter(%a: tensor<8x8xf32>)
// CHECK-NEXT: %[[D:.+]] = stablehlo.dot %a, %a {sdy.sharding = #sdy.sharding_per_value<[<@m, [{"x"}, {}]>]>} :
// CHECK-NEXT: return %[[D]]
func.func @scatter(%a: tensor<8x8xf32> {sdy.sharding_origins = {x = "self"}}) -> tensor<8x8xf32> {
  %0 = stablehlo.dot %a, %a {sdy.sharding_origins = [{x = "input: 0"}]} : (tensor<8x8xf32>, tensor<8x8xf32>) -> tensor<8x8xf32>
  %1 = sdy.reduce_scatter [{"x"}, {}] %0 out_sharding=<@m, [{"x"}, {}]> : tensor<8x8xf32>
  return %1 : tensor<8x8xf32>
}

// RUN: meshir opt %s --split-input-file -p "sdy-export-pipeline{inline-meshes=false}" | filecheck %s

// Of the two sub-axes that divisibility leaves, only the one in a closed dimension stays.
// CHECK-LABEL: func @boundaries
// CHECK-SAME: <@m, [{"z":(1)2}, {"x"}]>
// CHECK-SAME: <@m, [{}, {}]>
sdy.mesh @m = <["x"=2, "y"=2, "z"=4]>
func.func @boundaries(%a: tensor<6x2xf32> {sdy.sharding = #sdy.sharding<@m, [{"z"}, {"x", "y"}]>},
                      %b: tensor<6x2xf32> {sdy.sharding = #sdy.sharding<@m, [{"z", ?}, {?}], replicated={"x"}>}) {
  return
}

// -----

// CHECK-LABEL: func @annotations
// CHECK-NEXT: %[[C:.+]] = sdy.constant
// CHECK-NEXT: %[[SUM:.+]] = stablehlo.add %[[C]], %[[C]] : tensor<8xf32>
// CHECK-NEXT: %[[B:.+]] = stablehlo.optimization_barrier {sdy.sharding = #sdy.sharding_per_value<[<@m, [{"x"}]>]>} %[[SUM]]
// CHECK-NEXT: %[[R:.+]] = sdy.reshard %[[B]] <@m, [{}]>
// CHECK-NEXT: return %[[R]]
sdy.mesh @m = <["x"=2]>
func.func @annotations() -> tensor<8xf32> {
  %0 = sdy.constant dense<1.0> : tensor<8xf32>
  %1 = sdy.constant dense<1.0> : tensor<8xf32>
  %2 = stablehlo.add %0, %1 {sdy.sharding_rule = #sdy.op_sharding_rule<([i], [i])->([i]) {i=8}>} : tensor<8xf32>
  sdy.sharding_group %2 group_id=0 : tensor<8xf32>
  %3 = stablehlo.optimization_barrier %2 : tensor<8xf32>
  %4 = sdy.data_flow_edge %3 sharding=<@m, [{"x", ?}]> : tensor<8xf32>
  %unused = sdy.sharding_constraint %4 <@m, [{"x"}]> : tensor<8xf32>
  %5 = sdy.sharding_constraint %4 <@m, [{?}]> : tensor<8xf32>
  return %5 : tensor<8xf32>
}

// -----

// CHECK-LABEL: func @reduce_then_slice
// CHECK-NEXT: %[[S:.+]] = sdy.reduce_scatter [{"x"}] %{{.+}} out_sharding=<@m, [{"x"}]>
// CHECK-NEXT: %[[T:.+]] = sdy.all_slice [{"y"}] %[[S]] out_sharding=<@m, [{"x", "y"}]>
// CHECK-NEXT: return %[[T]]
sdy.mesh @m = <["x"=2, "y"=2]>
func.func @reduce_then_slice(%a: tensor<8xf32>) -> tensor<8xf32> {
  %0 = sdy.all_reduce {"x"} %a out_sharding=<@m, [{}]> : tensor<8xf32>
  %1 = sdy.all_slice [{"x", "y"}] %0 out_sharding=<@m, [{"x", "y"}]> : tensor<8xf32>
  %2 = sdy.all_gather [{}] %1 out_sharding=<@m, [{"x", "y"}]> : tensor<8xf32>
  return %2 : tensor<8xf32>
}

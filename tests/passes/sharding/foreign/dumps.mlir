// RUN: meshir opt %s --split-input-file --verify-diagnostics -p import-shardings | filecheck %s

// Frontend attributes count, and the mhlo.sharding that XLA derives from them does not.
// CHECK-LABEL: module @frontend_attributes attributes {mhlo.num_partitions = 4 : i32}
// CHECK-NEXT:  sdy.mesh @grid = <["x"=2, "y"=2]>
// CHECK-NEXT:  func.func @main(%a: tensor<4x4xf32> {sdy.sharding = #sdy.sharding<@grid, [{"x", ?}p1, {}]>})
// CHECK-SAME:    -> (tensor<4x4xf32> {sdy.sharding = #sdy.sharding<@grid, [{}, {"y"}]>}, tensor<4x2xi32>)
// CHECK-NEXT:  sdy.sharding_group %a group_id=3
// CHECK-NEXT:  sdy.propagation_barrier %a allowed_direction=FORWARD
// CHECK-NEXT:  sdy.manual_computation({{.*}} out_shardings=[<@grid, [{"x"}, {?}]>] manual_axes={"x"}
// CHECK-NEXT:    stablehlo.add
// CHECK:       chlo.top_k
// CHECK-NEXT:  return
// CHECK-NOT:   func.func
module @frontend_attributes attributes {mhlo.frontend_attributes = {xla.sdy.meshes = "{grid = #sdy.mesh<[\"x\"=2, \"y\"=2]>}"}} {
  func.func @main(%a: tensor<4x4xf32> {mhlo.frontend_attributes = {xla.sdy.sharding = "#sdy.sharding<@grid, [{\"x\", ?}p1, {}]>"}, mhlo.sharding = "{devices=[2,1,2]<=[4] last_tile_dim_replicate}"})
      -> (tensor<4x4xf32>, tensor<4x2xi32> {mhlo.sharding = "{replicated}"}) {
    %0 = stablehlo.custom_call @xla.sdy.ShardingGroup(%a) {mhlo.frontend_attributes = {xla.sdy.sharding_group_id = "3 : i64"}} : (tensor<4x4xf32>) -> tuple<>
    %1 = stablehlo.custom_call @xla.sdy.PropagationBarrier(%a) {mhlo.frontend_attributes = {xla.sdy.allowed_direction = "1 : i32"}} : (tensor<4x4xf32>) -> tensor<4x4xf32>
    %2 = stablehlo.custom_call @xla.sdy.GlobalToLocalShape(%1, %a) {mhlo.frontend_attributes = {xla.sdy.in_shardings = "#sdy.sharding_per_value<[<@grid, [{\"x\"}, {}]>, <@grid, [{\"x\"}, {}]>]>", xla.sdy.manual_axes = "#sdy<manual_axes{\"x\"}>"}} : (tensor<4x4xf32>, tensor<4x4xf32>) -> tuple<tensor<2x4xf32>, tensor<2x4xf32>>
    %3 = stablehlo.get_tuple_element %2[0] : (tuple<tensor<2x4xf32>, tensor<2x4xf32>>) -> tensor<2x4xf32>
    %4 = stablehlo.get_tuple_element %2[1] : (tuple<tensor<2x4xf32>, tensor<2x4xf32>>) -> tensor<2x4xf32>
    %5 = call @xla.sdy.manual_computation_body(%3, %4) : (tensor<2x4xf32>, tensor<2x4xf32>) -> tensor<2x4xf32>
    %6 = stablehlo.custom_call @xla.sdy.LocalToGlobalShape(%5) {mhlo.frontend_attributes = {xla.sdy.out_shardings = "#sdy.sharding_per_value<[<@grid, [{\"x\"}, {?}]>]>", xla.sdy.manual_axes = "#sdy<manual_axes{\"x\"}>"}} : (tensor<2x4xf32>) -> tensor<4x4xf32>
    %values, %indices = mhlo.topk(%6, k = 2) : tensor<4x4xf32> -> (tensor<4x2xf32>, tensor<4x2xi32>)
    %7 = stablehlo.custom_call @xla.sdy.FuncResultSharding(%6) {mhlo.frontend_attributes = {xla.sdy.sharding = "#sdy.sharding_per_value<[<@grid, [{}, {\"y\"}]>]>"}} : (tensor<4x4xf32>) -> tensor<4x4xf32>
    return %7, %indices : tensor<4x4xf32>, tensor<4x2xi32>
  }
  func.func private @xla.sdy.manual_computation_body(%p: tensor<2x4xf32>, %q: tensor<2x4xf32>) -> (tensor<2x4xf32> {mhlo.sharding = "{replicated}"}) {
    %0 = stablehlo.add %p, %q : tensor<2x4xf32>
    return %0 : tensor<2x4xf32>
  }
}

// -----

// Newer dumps write shardings by mesh, and {replicated} for a result that has none.
// CHECK-LABEL: module @by_mesh
// CHECK:       -> tensor<4xf32> {
// CHECK-NEXT:  sdy.manual_computation(%a) in_shardings=[<@mesh, [{"x", ?}]>] out_shardings=[<@mesh, [{"x", ?}]>] manual_axes={"x"}
// CHECK-NEXT:    stablehlo.negate
module @by_mesh {
  func.func @main(%a: tensor<4xf32>) -> (tensor<4xf32> {mhlo.sharding = "{replicated}"}) {
    %0 = stablehlo.custom_call @Sharding(%a) {mhlo.sharding = "{mesh['x'=2,'y'=2], [{'x', ?}]}"} : (tensor<4xf32>) -> tensor<4xf32>
    %1 = stablehlo.custom_call @xla.sdy.GlobalToLocalShape(%0) {mhlo.sharding = "{mesh['x'=2,'y'=2], [{?}], manual={'x'}}"} : (tensor<4xf32>) -> tensor<2xf32>
    %2 = stablehlo.negate %1 {mhlo.sharding = "{mesh['x'=2,'y'=2], [{?}], manual={'x'}}"} : tensor<2xf32>
    %3 = stablehlo.custom_call @xla.sdy.LocalToGlobalShape(%2) {mhlo.sharding = "{mesh['x'=2,'y'=2], [{'x', ?}]}"} : (tensor<2xf32>) -> tensor<4xf32>
    return %3 : tensor<4xf32>
  }
}

// -----

// expected-error @+1 {{cannot read xla.sdy.sharding}}
func.func @main(%a: tensor<4xf32> {mhlo.frontend_attributes = {xla.sdy.sharding = "#sdy.sharding<@mesh, ["}}) { return }

// -----

func.func @main(%a: tensor<4xf32>) {
  // expected-error @+1 {{@xla.sdy.Novelty is not known; the file may come from a newer XLA}}
  stablehlo.custom_call @xla.sdy.Novelty(%a) : (tensor<4xf32>) -> ()
  return
}

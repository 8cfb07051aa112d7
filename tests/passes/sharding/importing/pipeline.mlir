// RUN: meshir opt %s --split-input-file --verify-diagnostics -p sdy-import-pipeline,sdy-apply-sharding-constraints,sdy-sharding-group-import | filecheck %s

// Equal meshes merge, inline ones get a name, and axes of size 1 leave the shardings.
// CHECK:      sdy.mesh @first = <["x"=2, "one"=1]>
// CHECK-NEXT: sdy.mesh @mesh = <["y"=4]>
// CHECK-NEXT: func @meshes(%a: tensor<8x8xf32> {sdy.sharding = #sdy.sharding<@first, [{"x"}, {}]>}
// CHECK-SAME:   #sdy.sharding<@mesh, [{"y"}, {}]>
sdy.mesh @first = <["x"=2, "one"=1]>
sdy.mesh @second = <["x"=2, "one"=1]>
func.func @meshes(%a: tensor<8x8xf32> {sdy.sharding = #sdy.sharding<@second, [{"x"}, {"one"}p1]>}, %b: tensor<8x8xf32> {sdy.sharding = #sdy.sharding<mesh<["y"=4]>, [{"y"}, {}]>}) {
  return
}

// -----

// The scalar is shared, and its broadcast is not.
// CHECK-LABEL: func @constants
// CHECK-NEXT:    %one = sdy.constant
// CHECK-NEXT:    %[[LEFT:.+]] = stablehlo.broadcast_in_dim %one
// CHECK-NEXT:    %[[RIGHT:.+]] = stablehlo.broadcast_in_dim %one
// CHECK-NEXT:    stablehlo.dot %[[LEFT]], %[[RIGHT]]
func.func @constants() -> tensor<8x8xf32> {
  %one = stablehlo.constant dense<1.0> : tensor<f32>
  %0 = stablehlo.broadcast_in_dim %one, dims = [] : (tensor<f32>) -> tensor<8x8xf32>
  %1 = stablehlo.dot %0, %0 : (tensor<8x8xf32>, tensor<8x8xf32>) -> tensor<8x8xf32>
  return %1 : tensor<8x8xf32>
}

// -----

// The input takes the first constraint, and a later use the end of the chain.
// CHECK-LABEL: func @chain(%a: tensor<8x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}, {}]>})
// CHECK:         stablehlo.abs %last
sdy.mesh @mesh = <["x"=2, "y"=2, "z"=4]>
func.func @chain(%a: tensor<8x8xf32>) -> tensor<8x8xf32> {
  %first = sdy.sharding_constraint %a <@mesh, [{"x"}, {}]> : tensor<8x8xf32>
  %last = sdy.sharding_constraint %first <@mesh, [{}, {"y"}]> : tensor<8x8xf32>
  %0 = stablehlo.abs %a : tensor<8x8xf32>
  return %0 : tensor<8x8xf32>
}

// -----

// CHECK-LABEL: func @manual_axes
// CHECK-NEXT:    in_shardings=[<@mesh, [{"z":(1)2}, {}], replicated={"x", "z":(2)2}>]
// CHECK-SAME:    manual_axes={"x", "z"}
// CHECK-NEXT:    sdy.data_flow_edge %local sharding=<@mesh, [{}, {}]>
sdy.mesh @mesh = <["x"=2, "y"=2, "z"=4]>
func.func @manual_axes(%a: tensor<8x8xf32>) {
  sdy.manual_computation(%a) in_shardings=[<@mesh, [{"z":(1)2}, {}]>] out_shardings=[] manual_axes={"z", "x"} (%local: tensor<4x8xf32>) {
    sdy.return
  } : (tensor<8x8xf32>) -> ()
  return
}

// -----

// CHECK-LABEL: func @groups_merge
// CHECK-NEXT:    sdy.sharding_group %a group_id=0
// CHECK-NEXT:    sdy.sharding_group %c group_id=1
// CHECK-NEXT:    sdy.sharding_group %b group_id=0
// CHECK-NEXT:    return
func.func @groups_merge(%a: tensor<8x8xf32>, %b: tensor<8x8xf32>, %c: tensor<8x8xf32>) {
  sdy.sharding_group %a group_id=9 : tensor<8x8xf32>
  sdy.sharding_group %c group_id=2 : tensor<8x8xf32>
  sdy.sharding_group %b group_id=5 : tensor<8x8xf32>
  sdy.sharding_group %a group_id=5 : tensor<8x8xf32>
  return
}

// -----

func.func @group_of_two_shapes(%a: tensor<8x8xf32>, %b: tensor<8xf32>) {
  // expected-note @+1 {{the first member joins the group here}}
  sdy.sharding_group %a group_id=3 : tensor<8x8xf32>
  // expected-error @+1 {{group 3 needs members of one shape}}
  sdy.sharding_group %b group_id=3 : tensor<8xf32>
  return
}

// RUN: meshir opt %s --optimize | filecheck %s

sdy.mesh @mesh = <["x"=2, "y"=2]>

// CHECK-LABEL: func @folded_result_keeps_its_sharding
// CHECK-NEXT:    sdy.sharding_constraint %x <@mesh, [{"x"}]>
// CHECK-NEXT:    return
func.func @folded_result_keeps_its_sharding(%x: tensor<8xf32>) -> tensor<8xf32> {
  %one = stablehlo.constant dense<1.0> : tensor<8xf32>
  %0 = stablehlo.multiply %x, %one {sdy.sharding = #sdy.sharding_per_value<[<@mesh, [{"x"}]>]>} : tensor<8xf32>
  return %0 : tensor<8xf32>
}

// CHECK-LABEL: func @new_op_takes_the_sharding
// CHECK-NEXT:    stablehlo.dot_general %b, %a{{.*}}<@mesh, [{"y"}, {}]>
// CHECK-NEXT:    return
func.func @new_op_takes_the_sharding(%a: tensor<2x3xf32>, %b: tensor<3x4xf32>) -> tensor<4x2xf32> {
  %0 = stablehlo.dot_general %a, %b, contracting_dims = [1] x [0] : (tensor<2x3xf32>, tensor<3x4xf32>) -> tensor<2x4xf32>
  %1 = stablehlo.transpose %0, dims = [1, 0] {sdy.sharding = #sdy.sharding_per_value<[<@mesh, [{"y"}, {}]>]>} : (tensor<2x4xf32>) -> tensor<4x2xf32>
  return %1 : tensor<4x2xf32>
}

// CHECK-LABEL: func @sharded_op_is_not_bypassed
// CHECK-NEXT:    stablehlo.negate %x {sdy.sharding
// CHECK-NEXT:    stablehlo.negate
func.func @sharded_op_is_not_bypassed(%x: tensor<8xf32>) -> tensor<8xf32> {
  %0 = stablehlo.negate %x {sdy.sharding = #sdy.sharding_per_value<[<@mesh, [{"x"}]>]>} : tensor<8xf32>
  %1 = stablehlo.negate %0 : tensor<8xf32>
  return %1 : tensor<8xf32>
}

// CHECK-LABEL: func @different_shardings_are_not_common
// CHECK-NEXT:    stablehlo.sine %x {{.*}}"x"
// CHECK-NEXT:    stablehlo.sine %x {{.*}}"y"
// CHECK-NEXT:    %[[A:.+]] = stablehlo.cosine
// CHECK-NEXT:    %[[B:.+]] = stablehlo.cosine
// CHECK-NEXT:    sdy.sharding_constraint %[[A]]
// CHECK-NEXT:    sdy.sharding_group %[[B]]
func.func @different_shardings_are_not_common(%x: tensor<8xf32>) -> (tensor<8xf32>, tensor<8xf32>) {
  %0 = stablehlo.sine %x {sdy.sharding = #sdy.sharding_per_value<[<@mesh, [{"x"}]>]>} : tensor<8xf32>
  %1 = stablehlo.sine %x {sdy.sharding = #sdy.sharding_per_value<[<@mesh, [{"y"}]>]>} : tensor<8xf32>
  %2 = stablehlo.cosine %x : tensor<8xf32>
  %3 = stablehlo.cosine %x : tensor<8xf32>
  %4 = sdy.sharding_constraint %2 <@mesh, [{"x"}]> : tensor<8xf32>
  sdy.sharding_group %3 group_id=0 : tensor<8xf32>
  return %0, %1 : tensor<8xf32>, tensor<8xf32>
}

// CHECK-LABEL: func @nothing_crosses_a_manual_boundary
// CHECK-NEXT:    stablehlo.constant dense<2.0
// CHECK-NEXT:    sdy.manual_computation
// CHECK-NEXT:      stablehlo.constant dense<2.0
// CHECK-NEXT:      stablehlo.add
// CHECK-NEXT:      stablehlo.collective_permute
// CHECK-NEXT:      sdy.return
func.func @nothing_crosses_a_manual_boundary() -> tensor<4xf32> {
  %two = stablehlo.constant dense<2.0> : tensor<4xf32>
  %0 = sdy.manual_computation(%two) in_shardings=[<@mesh, [{}]>] out_shardings=[<@mesh, [{}]>] manual_axes={"x", "y"} (%a: tensor<4xf32>) {
    %again = stablehlo.constant dense<2.0> : tensor<4xf32>
    %1 = stablehlo.add %a, %again : tensor<4xf32>
    %2 = "stablehlo.collective_permute"(%1) {source_target_pairs = dense<[[0, 1]]> : tensor<1x2xi64>, channel_handle = #stablehlo.channel_handle<handle = 1, type = 1>} : (tensor<4xf32>) -> tensor<4xf32>
    sdy.return %1 : tensor<4xf32>
  } : (tensor<4xf32>) -> tensor<4xf32>
  return %0 : tensor<4xf32>
}

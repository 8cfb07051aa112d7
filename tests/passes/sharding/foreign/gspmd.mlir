// RUN: meshir opt %s --split-input-file --verify-diagnostics -p import-shardings,import-shardings | filecheck %s

// CHECK-LABEL: module @forms attributes {mhlo.num_partitions = 8 : i32}
// CHECK-DAG:   sdy.mesh @mesh = <["axis_0"=2, "axis_1"=4]>
// CHECK-DAG:   sdy.mesh @maximal_mesh_3 = <[], device_ids=[3]>
// CHECK:       %iota: tensor<8x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"axis_1"}, {"axis_0"}]>}
// CHECK-SAME:  %listed: tensor<8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"axis_0"}]>}
// CHECK-SAME:  %partial: tensor<8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"axis_0"}], unreduced={"axis_1"}>}
// CHECK-SAME:  %one: tensor<8xf32> {sdy.sharding = #sdy.sharding<@maximal_mesh_3, []>}
// CHECK-SAME:  %free: tensor<8xf32>)
// CHECK-SAME:  -> (tensor<8x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{}, {}]>})
// CHECK-NEXT:  sdy.sharding_group %free group_id=0
// CHECK-NEXT:  sdy.sharding_constraint %iota <@mesh, [{"axis_0"}, {?}]>
// CHECK-NEXT:  stablehlo.optimization_barrier {sdy.sharding = #sdy.sharding_per_value<[<@mesh, [{}, {}]>, <@mesh, [{"axis_0", "axis_1"}]>]>}
module @forms {
  func.func @main(
      %iota: tensor<8x8xf32> {mhlo.sharding = "{devices=[4,2]<=[2,4]T(1,0) metadata={op_name=\"a}\" source_line=3}}"},
      %listed: tensor<8xf32> {mhlo.sharding = "{devices=[2,4]3,1,2,0,4,5,6,7 last_tile_dim_replicate}"},
      %partial: tensor<8xf32> {mhlo.sharding = "{devices=[2,4]<=[8] last_tile_dims={unreduced}}"},
      %one: tensor<8xf32> {mhlo.sharding = "{maximal device=3}"},
      %free: tensor<8xf32> {mhlo.sharding = "{unknown shard_like 5}"}
  ) -> (tensor<8x8xf32> {mhlo.sharding = "{replicated}"}) {
    %0 = stablehlo.custom_call @Sharding(%iota) {backend_config = "unspecified_dims=[1]", mhlo.sharding = "{devices=[2,1,4]<=[8] last_tile_dim_replicate}"} : (tensor<8x8xf32>) -> tensor<8x8xf32>
    %1:2 = stablehlo.optimization_barrier {mhlo.sharding = "{{replicated}, /*index=1*/{devices=[8]<=[8]}}"} %0, %free : tensor<8x8xf32>, tensor<8xf32>
    return %1#0 : tensor<8x8xf32>
  }
}

// -----

// A mesh that the file names is used for the other shardings too.
// CHECK-LABEL: module @by_mesh
// CHECK-NEXT:  sdy.mesh @mesh = <["x"=4, "y"=2]>
// CHECK-NEXT:  <@mesh, [{"x":(1)2, ?}], unreduced=max{"y"}>
// CHECK-SAME:  <@mesh, [{"x":(2)2, "y"}]>
module @by_mesh {
  func.func @main(
      %a: tensor<8xf32> {mhlo.sharding = "{mesh['x'=4,'y'=2], [{'x':(1)2, ?}], unreduced=max{'y'}}"},
      %b: tensor<8xf32> {mhlo.sharding = "{devices=[4,2]<=[2,4]T(1,0) last_tile_dim_replicate}"}) {
    return
  }
}

// -----

// CHECK-LABEL: module @on_the_module attributes {mhlo.num_partitions = 2 : i32}
// CHECK:       %a: tensor<8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"axis_0"}]>}
// CHECK-SAME:  -> (tensor<8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{}]>}
// CHECK-NEXT:  get_tuple_element %t[1] {sdy.sharding = #sdy.sharding_per_value<[<@mesh, [{"axis_0"}]>]>}
module @on_the_module attributes {
    mhlo.spmd_parameters_shardings = ["{devices=[2]0,1}", "{{replicated}, {devices=[2]0,1}}"],
    mhlo.spmd_output_sharding = "{{replicated}, {devices=[2]0,1}}"} {
  func.func @main(%a: tensor<8xf32>, %t: tuple<tensor<f32>, tensor<8xf32>>) -> (tensor<8xf32>, tensor<8xf32>) {
    %0 = stablehlo.get_tuple_element %t[1] : (tuple<tensor<f32>, tensor<8xf32>>) -> tensor<8xf32>
    return %a, %0 : tensor<8xf32>, tensor<8xf32>
  }
}

// -----

// Its shapes are already those of one device.
// CHECK-LABEL: module @partitioned attributes {mhlo.num_partitions = 2 : i32}
// CHECK-NEXT:  func.func @main(%a: tensor<4xf32>)
module @partitioned attributes {mhlo.num_partitions = 2 : i32, mhlo.spmd_parameters_shardings = ["{devices=[2]0,1}"]} {
  func.func @main(%a: tensor<4xf32> {mhlo.sharding = "{devices=[2]0,1}"}) -> tensor<ui32> {
    %0 = stablehlo.partition_id : tensor<ui32>
    return %0 : tensor<ui32>
  }
}

// -----

// As PyTorch/XLA writes it: an inline region, marks on ops, and a constant that both sides use.
// CHECK-LABEL: module @inline_region
// CHECK:       %[[TWO:.+]] = stablehlo.constant
// CHECK-NEXT:  %[[WHOLE:.+]] = sdy.manual_computation(%x) in_shardings=[<@mesh, [{"axis_0"}]>] out_shardings=[<@mesh, [{"axis_0"}]>] manual_axes={"axis_0"}
// CHECK-NEXT:    stablehlo.constant
// CHECK-NEXT:    stablehlo.broadcast_in_dim
// CHECK-NEXT:    stablehlo.multiply {{[^{]*$}}
// CHECK-NEXT:    sdy.return
// CHECK:       return %[[WHOLE]], %[[TWO]]
module @inline_region {
  func.func @main(%x: tensor<8xf32> {mhlo.sharding = "{devices=[4]0,1,2,3}"}) -> (tensor<8xf32>, tensor<f32>) {
    %two = stablehlo.constant dense<2.0> : tensor<f32>
    %0 = stablehlo.custom_call @SPMDFullToShardShape(%x) {mhlo.sharding = "{manual}"} : (tensor<8xf32>) -> tensor<2xf32>
    %1 = stablehlo.broadcast_in_dim %two, dims = [] : (tensor<f32>) -> tensor<2xf32>
    %2 = stablehlo.multiply %0, %1 {mhlo.sharding = "{manual}"} : tensor<2xf32>
    %3 = stablehlo.custom_call @SPMDShardToFullShape(%2) {mhlo.sharding = "{devices=[4]0,1,2,3}"} : (tensor<2xf32>) -> tensor<8xf32>
    return %3, %two : tensor<8xf32>, tensor<f32>
  }
}

// -----

// The second region takes its in sharding from the first, and has only effects.
// CHECK-LABEL: module @only_effects
// CHECK:       %[[FIRST:.+]] = sdy.manual_computation(%x)
// CHECK:       sdy.manual_computation(%[[FIRST]]) in_shardings=[<@mesh, [{"axis_0"}]>] out_shardings=[]
// CHECK-NEXT:    stablehlo.custom_call @log
module @only_effects {
  func.func @main(%x: tensor<8xf32> {mhlo.sharding = "{devices=[4]<=[4]}"}) {
    %0 = stablehlo.custom_call @SPMDFullToShardShape(%x) {mhlo.sharding = "{manual}"} : (tensor<8xf32>) -> tensor<2xf32>
    %1 = stablehlo.custom_call @SPMDShardToFullShape(%0) {mhlo.sharding = "{devices=[4]<=[4]}"} : (tensor<2xf32>) -> tensor<8xf32>
    %2 = stablehlo.custom_call @SPMDFullToShardShape(%1) {mhlo.sharding = "{manual}"} : (tensor<8xf32>) -> tensor<2xf32>
    stablehlo.custom_call @log(%2) {has_side_effect = true} : (tensor<2xf32>) -> ()
    return
  }
}

// -----

// expected-error @+1 {{cannot read mhlo.sharding = "{sharded}": expected a form such as}}
func.func @main(%x: tensor<8xf32> {mhlo.sharding = "{sharded}"}) { return }

// -----

// expected-error @+1 {{neither text in braces nor a serialized OpSharding}}
func.func @main(%x: tensor<8xf32> {mhlo.sharding = "replicated"}) { return }

// -----

// expected-error @+1 {{device 1 of 2 is missing}}
func.func @main(%x: tensor<8xf32> {mhlo.sharding = "{devices=[2]0,0}"}) { return }

// -----

// expected-error @+1 {{more devices than the limit}}
func.func @main(%x: tensor<8xf32> {mhlo.sharding = "{devices=[999999999]<=[999999999]}"}) { return }

// -----

// expected-error @+1 {{the sharding tiles 2 dimensions, but tensor<8xf32> has 1}}
func.func @main(%x: tensor<8xf32> {mhlo.sharding = "{devices=[2,2]<=[4]}"}) { return }

// -----

module attributes {mhlo.num_partitions = 8 : i32} {
  // expected-error @+1 {{the sharding is for 4 devices, but the program has 8}}
  func.func @main(%x: tensor<8xf32> {mhlo.sharding = "{devices=[4]<=[4]}"}) { return }
}

// -----

func.func @main(%x: tensor<8xf32> {mhlo.sharding = "{devices=[4]<=[4]}"}) -> tensor<2xf32> {
  // expected-error @+1 {{makes a shard that is never made whole again}}
  %0 = stablehlo.custom_call @SPMDFullToShardShape(%x) {mhlo.sharding = "{manual}"} : (tensor<8xf32>) -> tensor<2xf32>
  // expected-note @+1 {{it leaves here}}
  return %0 : tensor<2xf32>
}

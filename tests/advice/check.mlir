// RUN: not meshir check %s 2>&1 | filecheck %s

sdy.mesh @mesh = <["x"=2, "y"=4]>

// CHECK: warning: %a has the attribute syd.sharding, which propagation does not read; did you mean sdy.sharding? [misspelt-attribute]
// CHECK: warning: result 0 of @misspelt has the attribute sdy.Sharding
func.func @misspelt(%a: tensor<8xf32> {syd.sharding = #sdy.sharding<@mesh, [{"x"}]>})
    -> (tensor<8xf32> {sdy.Sharding = #sdy.sharding<@mesh, [{"x"}]>}) {
  // CHECK: has the attribute sdy.sharding_rules, {{.*}} did you mean sdy.sharding_rule?
  %b = stablehlo.abs %a {sdy.sharding_rules = "i->i", other.sharding = "fine"} : tensor<8xf32>
  return %b : tensor<8xf32>
}

// CHECK: export shortens {"x", "y"} to {"x", "y":(1)2} in dimension 0 of the annotation on %a: its size 4 is not divisible by 8 [dropped-annotation]
// CHECK: export drops "y" from dimension 0 of the annotation on result 1 of @dropped: its size 3
func.func @dropped(%a: tensor<4xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"x", "y"}]>}, %b: tensor<3xf32>)
    -> (tensor<4xf32>, tensor<3xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"y"}]>}) {
  // Inside a function a tensor may be padded, so this one stays.
  // CHECK-NOT: the constraint %c
  %c = sdy.sharding_constraint %b <@mesh, [{"y"}]> : tensor<3xf32>
  return %a, %c : tensor<4xf32>, tensor<3xf32>
}

func.func @rules(%a: tensor<8x4xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}, {}]>}, %w: tensor<4x2xf32>)
    -> (tensor<8x2xf32>, tensor<4x2xf32>, tensor<8x4xf32>, tensor<8x4xf32>) {
  // CHECK: stablehlo.custom_call @matmul has no sharding rule, so propagation stops here: %a is split along "x", and has to be gathered for it [missing-rule]
  // CHECK: note: going by sizes alone, it might take {sdy.sharding_rule = #sdy.op_sharding_rule<([i, j], [j, k])->([i, k]) {i=8, j=4, k=2}, custom>}
  // CHECK-NOT: custom_call
  %b = stablehlo.custom_call @matmul(%a, %w) : (tensor<8x4xf32>, tensor<4x2xf32>) -> tensor<8x2xf32>
  %whole = stablehlo.custom_call @on_whole_tensors(%w) : (tensor<4x2xf32>) -> tensor<4x2xf32>
  %ruled = stablehlo.custom_call @ruled(%a) {sdy.sharding_rule = #sdy.op_sharding_rule<([i, j])->([i, j]) {i=8, j=4}, custom>} : (tensor<8x4xf32>) -> tensor<8x4xf32>
  // CHECK-NOT: chlo.erf
  %erf = chlo.erf %a : tensor<8x4xf32> -> tensor<8x4xf32>
  return %b, %whole, %ruled, %erf : tensor<8x2xf32>, tensor<4x2xf32>, tensor<8x4xf32>, tensor<8x4xf32>
}

func.func @groups(%a: tensor<8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}]>},
                  %b: tensor<8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"y"}]>},
                  %c: tensor<8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"x", ?}]>},
                  %d: tensor<8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"x", "y"}]>}) {
  sdy.sharding_group %a group_id=7 : tensor<8xf32>
  // CHECK: the members of sharding group 7 conflict: %a is sharded [{"x"}], but %b is sharded [{"y"}] [group-conflict]
  // CHECK-NOT: sharding group 8
  sdy.sharding_group %b group_id=7 : tensor<8xf32>
  sdy.sharding_group %c group_id=8 : tensor<8xf32>
  sdy.sharding_group %d group_id=8 : tensor<8xf32>
  return
}

func.func @manual(%g: tensor<8xf32>) -> (tensor<8xf32>, tensor<8xf32>, tensor<4xf32>, tensor<4xf32>, tensor<8xf32>) {
  %r:5 = sdy.manual_computation(%g) in_shardings=[<@mesh, [{"y"}]>]
      out_shardings=[<@mesh, [{"y"}]>, <@mesh, [{"y"}]>, <@mesh, [{"y":(1)2}]>, <@mesh, [{"y":(2)2}]>, <@mesh, [{"y"}]>]
      manual_axes={"x", "y"} (%a: tensor<2xf32>) {
    // CHECK: error: id 3 is out of range for 1 replica; {{.*}} [replica-groups]
    %no_channel = "stablehlo.collective_broadcast"(%a) {replica_groups = dense<[[0, 1, 2, 3]]> : tensor<1x4xi64>} : (tensor<2xf32>) -> tensor<2xf32>
    // CHECK: runs on device 4, which is in none of its replica_groups
    %half = "stablehlo.all_gather"(%a) {all_gather_dim = 0, replica_groups = dense<[[0, 1, 2, 3]]> : tensor<1x4xi64>, channel_handle = #stablehlo.channel_handle<handle = 1, type = 1>, use_global_device_ids} : (tensor<2xf32>) -> tensor<8xf32>
    // CHECK: has groups of size 8, but 8 in dimension 0 is not 8 x 2
    %all = "stablehlo.all_gather"(%a) {all_gather_dim = 0, replica_groups = dense<[[0]]> : tensor<1x1xi64>, channel_handle = #stablehlo.channel_handle<handle = 1, type = 1>} : (tensor<2xf32>) -> tensor<8xf32>
    %pairs = "stablehlo.collective_broadcast"(%a) {replica_groups = dense<[[0, 1], [2, 3], [4, 5], [6, 7]]> : tensor<4x2xi64>, channel_handle = #stablehlo.channel_handle<handle = 1, type = 1>} : (tensor<2xf32>) -> tensor<2xf32>
    %zero = stablehlo.constant dense<0.0> : tensor<f32>
    %shape = stablehlo.constant dense<2> : tensor<1xi64>
    %noise = stablehlo.rng %zero, %zero, %shape, distribution = NORMAL : (tensor<f32>, tensor<f32>, tensor<1xi64>) -> tensor<2xf32>
    // CHECK-NOT: result 2
    // CHECK: error: %pairs varies along "y":(1)2, but out_shardings declares result 3 replicated there
    // CHECK: error: %noise varies along "x", but out_shardings declares result 4 replicated there
    // CHECK: note: stablehlo.rng makes %noise differ along "x"
    sdy.return %no_channel, %a, %pairs, %pairs, %noise : tensor<2xf32>, tensor<2xf32>, tensor<2xf32>, tensor<2xf32>, tensor<2xf32>
  } : (tensor<8xf32>) -> (tensor<8xf32>, tensor<8xf32>, tensor<4xf32>, tensor<4xf32>, tensor<8xf32>)
  return %r#0, %r#1, %r#2, %r#3, %r#4 : tensor<8xf32>, tensor<8xf32>, tensor<4xf32>, tensor<4xf32>, tensor<8xf32>
}

// CHECK-NOT: {{error|warning}}:
func.func @silent(%g: tensor<8xf32>) -> (tensor<2xf32>, tensor<8xf32>) {
  %ignored = sdy.manual_computation(%g) in_shardings=[<@mesh, [{"y"}]>] out_shardings=[<@mesh, [{}]>] manual_axes={"y"} (%a: tensor<2xf32>) {
    sdy.return %a : tensor<2xf32>
  } {meshir.ignore = ["not-replicated"]} : (tensor<8xf32>) -> tensor<2xf32>
  %summed = sdy.manual_computation(%g) in_shardings=[<@mesh, [{}]>] out_shardings=[<@mesh, [{}], unreduced={"y"}>] manual_axes={"y"} (%a: tensor<8xf32>) {
    %id = stablehlo.partition_id : tensor<ui32>
    %float = stablehlo.convert %id : (tensor<ui32>) -> tensor<f32>
    %term = stablehlo.broadcast_in_dim %float, dims = [] : (tensor<f32>) -> tensor<8xf32>
    sdy.return %term : tensor<8xf32>
  } : (tensor<8xf32>) -> tensor<8xf32>
  return %ignored, %summed : tensor<2xf32>, tensor<8xf32>
}

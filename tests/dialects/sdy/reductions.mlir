// RUN: meshir opt %s --shardy-version 0.12 --split-input-file --verify-diagnostics | filecheck %s
// RUN: meshir opt %s --shardy-version 0.12 --split-input-file --verify-diagnostics --sdy-import-pipeline --sdy-user-priority-propagate | filecheck %s

// CHECK-LABEL: func @kinds
// CHECK-SAME:    unreduced=max{"x", "y"}>
// CHECK-NEXT:    sdy.all_reduce max {"x"} %a out_sharding=<@mesh, [{}], unreduced=max{"y"}>
// CHECK-NEXT:    sdy.reduce_scatter max [{"y"}] %b
// CHECK-NEXT:    sdy.all_reduce min {"x"} %c
// CHECK-NEXT:    sdy.all_reduce {"x"} %d
// CHECK-NEXT:    sdy.replicated_to_unreduced {"x"} %e out_sharding=<@mesh, [{"y"}], unreduced={"x"}>
sdy.mesh @mesh = <["x"=2, "y"=2, "one"=1]>
func.func @kinds(%a: tensor<8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{?}p1], unreduced=max{"x", "y"}>}) {
  %b = sdy.all_reduce max {"x"} %a out_sharding=<@mesh, [{}], unreduced=max{"y"}> : tensor<8xf32>
  %c = sdy.reduce_scatter max [{"y"}] %b out_sharding=<@mesh, [{"y"}]> : tensor<8xf32>
  %d = "sdy.all_reduce"(%c) <{out_sharding = #sdy.sharding<@mesh, [{"y"}]>, reduction_axes = #sdy<axis_ref_list{"x"}>, reduction_op = 2 : i32}> : (tensor<8xf32>) -> tensor<8xf32>
  %e = sdy.all_reduce sum {"x"} %d out_sharding=<@mesh, [{"y"}]> : tensor<8xf32>
  %f = sdy.replicated_to_unreduced {"x"} %e out_sharding=<@mesh, [{"y"}], unreduced=sum{"x"}> : tensor<8xf32>
  return
}

// -----

sdy.mesh @mesh = <["x"=2, "y"=2]>
func.func @mismatches(%a: tensor<8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{}], unreduced=max{"x"}>}) {
  // expected-error @+1 {{takes the sum, but the operand is an unreduced max}}
  %b = sdy.all_reduce {"x"} %a out_sharding=<@mesh, [{}]> : tensor<8xf32>
  // expected-error @+1 {{cannot change their reduction from max to min}}
  %c = sdy.reshard %a <@mesh, [{}], unreduced=min{"x"}> : tensor<8xf32>
  // expected-error @+1 {{cannot change their reduction from max to sum}}
  %d = sdy.replicated_to_unreduced {"y"} %a out_sharding=<@mesh, [{}], unreduced={"x", "y"}> : tensor<8xf32>
  // expected-error @+1 {{cannot make axes unreduced}}
  %e = sdy.all_reduce max {"x"} %a out_sharding=<@mesh, [{}], unreduced=max{"y"}> : tensor<8xf32>
  return
}

// -----

sdy.mesh @mesh = <["x"=2]>
// expected-error @+1 {{a reduction must be one of sum, max, min, not 'mean'}}
func.func private @unknown(tensor<8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{}], unreduced=mean{"x"}>})

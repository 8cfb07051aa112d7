// RUN: meshir opt %s | filecheck %s

// CHECK: sdy.mesh @grid = <["x"=4, "y"=2]>
// CHECK: sdy.mesh @turned = <["x"=2], device_ids=[1, 0]>
// CHECK: sdy.mesh @in_order = <["x"=2]>{{$}}
// CHECK: sdy.mesh @one = <[], device_ids=[0]>
sdy.mesh @grid = <["x"=4,"y"=2]>
sdy.mesh @turned = <["x"=2], device_ids=[1,0]>
sdy.mesh @in_order = <["x"=2], device_ids=[0,1]>
sdy.mesh @one = <[], device_ids=[0]>

// CHECK-LABEL: func @shardings
// CHECK-SAME: #sdy.sharding<@grid, [{"x":(1)2, ?}p1, {?}], replicated={"x":(2)2}, unreduced={"y"}>
// CHECK-NEXT: sdy.sharding_constraint %{{.*}} <mesh<["a"=2]>, [{"a"}, {}]> : tensor<8x8xf32>
// CHECK-NEXT: sdy.propagation_barrier %{{.*}} allowed_direction=FORWARD : tensor<8x8xf32>
// CHECK-NEXT: sdy.sharding_group %{{.*}} group_id=3 : tensor<8x8xf32>
// CHECK-NEXT: #sdy.op_sharding_rule<([ij, k])->([i, l]) {i=2, j=4, k=8, l=1} reduction={k} blocked_propagation={j}, custom>
func.func @shardings(%a: tensor<8x8xf32> {sdy.sharding = #sdy.sharding<@grid, [{"x":(1)2,?}p1,{?}], unreduced={"y"}, replicated={"x":(2)2}>}) {
  %b = sdy.sharding_constraint %a <mesh<["a"=2]>, [{"a"},{}]> : tensor<8x8xf32>
  %c = sdy.propagation_barrier %b allowed_direction = FORWARD : tensor<8x8xf32>
  %d = sdy.sharding_group %c, id=3 : tensor<8x8xf32>
  %e = stablehlo.custom_call @f(%d) {sdy.sharding_rule = #sdy.op_sharding_rule<([ij,k])->([i,l]) {i=2,j=4,k=8,l=1} reduction={k} blocked_propagation={j},custom>} : (tensor<8x8xf32>) -> tensor<2x1xf32>
  return
}

// CHECK-LABEL: func @collectives
// CHECK-NEXT: sdy.all_gather [{"x":(2)2}, {}] %{{.*}} out_sharding=<@grid, [{"x":(1)2}, {}]> : tensor<8x8xf32>
// CHECK-NEXT: sdy.all_to_all [{"x":(1)2}: 0->1] %{{.*}} out_sharding=<@grid, [{}, {"x":(1)2}]>
// CHECK-NEXT: sdy.collective_permute %{{.*}} out_sharding=<@grid, [{}, {"y"}]>
// CHECK-NEXT: sdy.all_reduce {"x"} %
func.func @collectives(%a: tensor<8x8xf32> {sdy.sharding = #sdy.sharding<@grid, [{"x"}, {}]>}) {
  %b = sdy.all_gather [{"x":(2)2},{}] %a out_sharding=<@grid, [{"x":(1)2}, {}]> : tensor<8x8xf32>
  %c = sdy.all_to_all [{"x":(1)2}:0->1] %b out_sharding=<@grid, [{}, {"x":(1)2}]> : tensor<8x8xf32>
  %d = sdy.collective_permute %c out_sharding=<@grid, [{}, {"y"}]> : tensor<8x8xf32>
  %e = sdy.all_reduce {"x"} %d out_sharding=<@grid, [{}, {"y"}]> : tensor<8x8xf32>
  return
}

// CHECK-LABEL: func @computations
// CHECK-NEXT: sdy.manual_computation(%{{.*}}) in_shardings=[<@grid, [{"x", "y"}]>] out_shardings=[<@grid, [{"x"}]>] manual_axes={"x"} (%{{.*}}: tensor<2xf32>) {
// CHECK-NEXT:   sdy.named_computation<"inner">(%{{.*}}) out_shardings=[<@grid, [{?}]>] (%{{.*}}: tensor<2xf32>) {
// CHECK-NEXT:     sdy.return
// CHECK-NEXT:   } : (tensor<2xf32>) -> tensor<2xf32>
func.func @computations(%a: tensor<8xf32>) {
  %b = sdy.manual_computation(%a) in_shardings=[<@grid, [{"x", "y"}]>] out_shardings=[<@grid, [{"x"}]>] manual_axes={"x"} (%local: tensor<2xf32>) {
    %c = sdy.named_computation<"inner">(%local) out_shardings=[<@grid, [{?}]>] (%d: tensor<2xf32>) {
      sdy.return %d : tensor<2xf32>
    } : (tensor<2xf32>) -> tensor<2xf32>
    sdy.return %c : tensor<2xf32>
  } : (tensor<8xf32>) -> tensor<8xf32>
  return
}

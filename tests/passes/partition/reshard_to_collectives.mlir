// RUN: meshir opt %s --sdy-reshard-to-collectives | filecheck %s
// RUN: meshir opt %s -p "sdy-reshard-to-collectives{keep-redundant-reshards=true}" | filecheck %s --check-prefix KEEP
// RUN: meshir opt %s -p "sdy-export-pipeline{enable-insert-explicit-collectives=true}" | filecheck %s --check-prefix EXPORT

sdy.mesh @mesh = <["x"=2, "y"=2]>
sdy.mesh @backwards = <["x"=2, "y"=2], device_ids=[3, 2, 1, 0]>
sdy.mesh @line = <["z"=4]>

// CHECK-LABEL: func @shared
// CHECK-NEXT:    %[[S:.+]] = sdy.all_slice [{}, {"y"}] %a
// CHECK-NEXT:    %[[G:.+]] = sdy.all_gather [{"x"}, {}] %[[S]] out_sharding=<@mesh, [{}, {"y"}]>
// CHECK-NEXT:    return %[[G]], %[[G]], %a
// KEEP-LABEL: func @shared
// KEEP:         sdy.reshard %a <@mesh, [{"x"}, {}]>
func.func @shared(%a: tensor<8x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}, {}]>}) -> (tensor<8x8xf32>, tensor<8x8xf32>, tensor<8x8xf32>) {
  %0 = sdy.reshard %a <@mesh, [{}, {"y"}]> : tensor<8x8xf32>
  %1 = sdy.reshard %a <@mesh, [{}, {"y"}]> : tensor<8x8xf32>
  %2 = sdy.reshard %a <@mesh, [{"x"}, {}]> : tensor<8x8xf32>
  return %0, %1, %2 : tensor<8x8xf32>, tensor<8x8xf32>, tensor<8x8xf32>
}

// CHECK-LABEL: func @other_meshes
// CHECK-NEXT:    %[[P:.+]] = sdy.collective_permute %a out_sharding=<@backwards, [{"x", "y"}]>
// CHECK-NEXT:    sdy.all_gather [{"y"}] %[[P]] out_sharding=<@backwards, [{"x"}]>
// CHECK-NEXT:    sdy.reshard %a <@line, [{"z"}]>
// CHECK-NEXT:    sdy.all_gather [{"x", "y"}] %a out_sharding=<@mesh, [{}]>
func.func @other_meshes(%a: tensor<8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"x", "y"}]>}) {
  %0 = sdy.reshard %a <@backwards, [{"x"}]> : tensor<8xf32>
  %1 = sdy.reshard %a <@line, [{"z"}]> : tensor<8xf32>
  %2 = sdy.reshard %a <@line, [{}]> : tensor<8xf32>
  return
}

// EXPORT-LABEL: func @implicit
// EXPORT-NEXT:    sdy.all_gather [{"x"}] %a
func.func @implicit(%a: tensor<8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}]>}) -> tensor<8xf32> {
  return %a : tensor<8xf32>
}

// RUN: meshir opt %s --split-input-file --partition | filecheck %s

// The signature stays global, and the body works on shards.
// CHECK-LABEL: func @contraction
// CHECK-SAME:    tensor<8x16xf32> {sdy.sharding = #sdy.sharding<@mesh, [{}, {"x"}]>}
// CHECK-NEXT:    sdy.manual_computation
// CHECK-SAME:      manual_axes={"x", "y"} (%{{.+}}: tensor<8x8xf32>, %{{.+}}: tensor<8x4xf32>)
// CHECK-NEXT:    %[[PART:.+]] = stablehlo.dot
// CHECK-NEXT:    "stablehlo.reduce_scatter"(%[[PART]])
// CHECK-SAME{LITERAL}: replica_groups = dense<[[0, 2], [1, 3]]>
// CHECK-SAME:      scatter_dimension = 0
// CHECK:         sdy.return %{{.+}} : tensor<4x4xf32>
sdy.mesh @mesh = <["x"=2, "y"=2]>
func.func @contraction(%a: tensor<8x16xf32> {sdy.sharding = #sdy.sharding<@mesh, [{}, {"x"}]>}, %b: tensor<16x4xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}, {}]>})
    -> (tensor<8x4xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}, {}]>}) {
  %0 = stablehlo.dot %a, %b : (tensor<8x16xf32>, tensor<16x4xf32>) -> tensor<8x4xf32>
  return %0 : tensor<8x4xf32>
}

// -----

// CHECK-LABEL: func @maximum
// CHECK-NOT:     all_reduce
// CHECK:         "stablehlo.reduce_scatter"
// CHECK-NEXT:    ^bb0
// CHECK-NEXT:    stablehlo.maximum
sdy.mesh @mesh = <["x"=2]>
func.func @maximum(%a: tensor<8x4xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}, {}]>}, %low: tensor<f32>)
    -> (tensor<4xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}]>}) {
  %0 = stablehlo.reduce(%a init: %low) applies stablehlo.maximum across dimensions = [0] : (tensor<8x4xf32>, tensor<f32>) -> tensor<4xf32>
  return %0 : tensor<4xf32>
}

// -----

// One element from each neighbour is all that moves.
// CHECK-LABEL: func @halo
// CHECK-COUNT-2: "stablehlo.collective_permute"{{.*}} -> tensor<1x1x1xf32>
// CHECK:         stablehlo.convolution{{.*}} : (tensor<1x10x1xf32>, tensor<3x1x1xf32>) -> tensor<1x8x1xf32>
// CHECK-NEXT:    sdy.return
sdy.mesh @mesh = <["x"=4]>
func.func @halo(%a: tensor<1x32x1xf32> {sdy.sharding = #sdy.sharding<@mesh, [{}, {"x"}, {}]>}, %k: tensor<3x1x1xf32> {sdy.sharding = #sdy.sharding<@mesh, [{}, {}, {}]>}) -> tensor<1x32x1xf32> {
  %0 = stablehlo.convolution(%a, %k) dim_numbers = [b, 0, f]x[0, i, o]->[b, 0, f], window = {pad = [[1, 1]]}
      {batch_group_count = 1 : i64, feature_group_count = 1 : i64} : (tensor<1x32x1xf32>, tensor<3x1x1xf32>) -> tensor<1x32x1xf32>
  return %0 : tensor<1x32x1xf32>
}

// -----

// The table stays where it is, and the rows that a device lacks are zeros.
// CHECK-LABEL: func @lookup
// CHECK-NOT:     all_gather
// CHECK:         "stablehlo.gather"{{.*}} : (tensor<32x8xf32>, tensor<4xi32>)
// CHECK:         %[[MASKED:.+]] = stablehlo.select
// CHECK-NEXT:    "stablehlo.all_reduce"(%[[MASKED]])
sdy.mesh @mesh = <["x"=2]>
func.func @lookup(%table: tensor<64x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}, {}]>}, %ids: tensor<4xi32>) -> tensor<4x8xf32> {
  %0 = "stablehlo.gather"(%table, %ids) {slice_sizes = array<i64: 1, 8>,
      dimension_numbers = #stablehlo.gather<offset_dims = [1], collapsed_slice_dims = [0], start_index_map = [0], index_vector_dim = 1>}
      : (tensor<64x8xf32>, tensor<4xi32>) -> tensor<4x8xf32>
  return %0 : tensor<4x8xf32>
}

// -----

// Hand-written collectives are lowered as they stand, in the order of the mesh's devices.
// CHECK-LABEL: func @by_name
// CHECK:         "stablehlo.all_gather"
// CHECK-SAME{LITERAL}: replica_groups = dense<[[3, 2], [1, 0]]>
// CHECK-NEXT:    "stablehlo.all_to_all"
// CHECK-SAME{LITERAL}: replica_groups = dense<[[3, 1], [2, 0]]>
// CHECK-NEXT:    sdy.return
sdy.mesh @mesh = <["x"=2, "y"=2], device_ids=[3, 2, 1, 0]>
func.func @by_name(%a: tensor<8x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}, {"y"}]>}) -> tensor<8x8xf32> {
  %0 = sdy.all_gather [{}, {"y"}] %a out_sharding=<@mesh, [{"x"}, {}]> : tensor<8x8xf32>
  %1 = sdy.all_to_all [{"x"}: 0->1] %0 out_sharding=<@mesh, [{}, {"x"}]> : tensor<8x8xf32>
  return %1 : tensor<8x8xf32>
}

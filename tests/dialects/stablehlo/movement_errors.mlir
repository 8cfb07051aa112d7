// RUN: meshir opt %s --verify-diagnostics

func.func @stretched(%a: tensor<3xf32>) {
  // expected-error @+1 {{operand dimension 0 must have size 1 or the size of result dimension 1, 4, but has size 3}}
  %0 = stablehlo.broadcast_in_dim %a, dims = [1] : (tensor<3xf32>) -> tensor<2x4xf32>
  return
}

func.func @lost_elements(%a: tensor<2x4xf32>) {
  // expected-error @+1 {{the operand's shape [2, 4] has 8 and the result's [9] has 9}}
  %0 = stablehlo.reshape %a : (tensor<2x4xf32>) -> tensor<9xf32>
  return
}

func.func @converting_reshape(%a: tensor<2xf32>) {
  // expected-error @+1 {{result must have the element type of the operand, f32, but has i32}}
  %0 = stablehlo.reshape %a : (tensor<2xf32>) -> tensor<2xi32>
  return
}

func.func @repeated_dimension(%a: tensor<2x3xf32>) {
  // expected-error @+1 {{dims [0, 0] must name each dimension of tensor<2x3xf32> once}}
  %0 = stablehlo.transpose %a, dims = [0, 0] : (tensor<2x3xf32>) -> tensor<2x2xf32>
  return
}

func.func @ragged(%a: tensor<1x3xf32>, %b: tensor<2x2xf32>) {
  // expected-error @+1 {{tensor<1x3xf32> (operand 0) and tensor<2x2xf32> (operand 1) differ in dimension 1}}
  %0 = stablehlo.concatenate %a, %b, dim = 0 : (tensor<1x3xf32>, tensor<2x2xf32>) -> tensor<3x3xf32>
  return
}

func.func @past_the_end(%a: tensor<4xf32>) {
  // expected-error @+1 {{range 1:5 of dimension 0 must end within the operand's size, 4}}
  %0 = stablehlo.slice %a [1:5] : (tensor<4xf32>) -> tensor<4xf32>
  return
}

func.func @no_stride(%a: tensor<4xf32>) {
  // expected-error @+1 {{range 0:4:0 of dimension 0 must have a positive stride}}
  %0 = stablehlo.slice %a [0:4:0] : (tensor<4xf32>) -> tensor<4xf32>
  return
}

func.func @cut_too_much(%a: tensor<4xf32>, %b: tensor<f32>) {
  // expected-error @+1 {{padding leaves dimension 0 with the negative size -1}}
  %0 = stablehlo.pad %a, %b, low = [-3], high = [-2], interior = [0] : (tensor<4xf32>, tensor<f32>) -> tensor<0xf32>
  return
}

func.func @mixed_indices(%a: tensor<4x4xf32>, %b: tensor<i32>, %c: tensor<i64>) {
  // expected-error @+1 {{start indices must have one element type, not i32, i64}}
  %0 = stablehlo.dynamic_slice %a, %b, %c, sizes = [1, 1] : (tensor<4x4xf32>, tensor<i32>, tensor<i64>) -> tensor<1x1xf32>
  return
}

func.func @large_update(%a: tensor<4xf32>, %b: tensor<5xf32>, %c: tensor<i32>) {
  // expected-error @+1 {{an update of size 5 does not fit in dimension 0 of the operand, whose size is 4}}
  %0 = stablehlo.dynamic_update_slice %a, %b, %c : (tensor<4xf32>, tensor<5xf32>, tensor<i32>) -> tensor<4xf32>
  return
}

func.func @short_shape(%a: tensor<?xf32>, %b: tensor<1xi32>) {
  // expected-error @+1 {{output_shape must have one entry for each dimension of the result, but has 1 entry for rank 2}}
  %0 = stablehlo.dynamic_reshape %a, %b : (tensor<?xf32>, tensor<1xi32>) -> tensor<?x?xf32>
  return
}

func.func @wide_collapsed_slice(%a: tensor<8x4xf32>, %b: tensor<3xi32>) {
  // expected-error @+1 {{dimension 0 is collapsed or batching, so its slice size must be at most 1, not 2}}
  %0 = "stablehlo.gather"(%a, %b) {
    dimension_numbers = #stablehlo.gather<offset_dims = [1], collapsed_slice_dims = [0], start_index_map = [0], index_vector_dim = 1>,
    slice_sizes = array<i64: 2, 4>} : (tensor<8x4xf32>, tensor<3xi32>) -> tensor<3x4xf32>
  return
}

func.func @long_index_vector(%a: tensor<8x4xf32>, %b: tensor<3x2xi32>) {
  // expected-error @+1 {{start_index_map [0] must have one entry for each element of an index vector, of which there are 2}}
  %0 = "stablehlo.gather"(%a, %b) {
    dimension_numbers = #stablehlo.gather<offset_dims = [1], collapsed_slice_dims = [0], start_index_map = [0], index_vector_dim = 1>,
    slice_sizes = array<i64: 1, 4>} : (tensor<8x4xf32>, tensor<3x2xi32>) -> tensor<3x4xf32>
  return
}

func.func @gathered_type(%a: tensor<8x4xf32>, %b: tensor<3xi32>) {
  // expected-error @+1 {{result must have type tensor<3x4xf32>}}
  %0 = "stablehlo.gather"(%a, %b) {
    dimension_numbers = #stablehlo.gather<offset_dims = [1], collapsed_slice_dims = [0], start_index_map = [0], index_vector_dim = 1>,
    slice_sizes = array<i64: 1, 4>} : (tensor<8x4xf32>, tensor<3xi32>) -> tensor<4x3xf32>
  return
}

func.func @few_updates(%a: tensor<8x4xf32>, %b: tensor<3xi32>, %c: tensor<2x4xf32>) {
  // expected-error @+1 {{dimension 0 of the updates must have the size of dimension 0 of the indices, 3, but has 2}}
  %0 = "stablehlo.scatter"(%a, %b, %c) ({
  ^bb0(%old: tensor<f32>, %new: tensor<f32>):
    stablehlo.return %new : tensor<f32>
  }) {scatter_dimension_numbers = #stablehlo.scatter<update_window_dims = [1], inserted_window_dims = [0], scatter_dims_to_operand_dims = [0], index_vector_dim = 1>} : (tensor<8x4xf32>, tensor<3xi32>, tensor<2x4xf32>) -> tensor<8x4xf32>
  return
}

func.func @unaccounted_dimension(%a: tensor<8x4x2xf32>, %b: tensor<3xi32>, %c: tensor<3x4xf32>) {
  // expected-error @+1 {{update_window_dims, inserted_window_dims and input_batching_dims must have one entry for each of the operand's 3 dimensions between them, but have 1, 1 and 0}}
  %0 = "stablehlo.scatter"(%a, %b, %c) ({
  ^bb0(%old: tensor<f32>, %new: tensor<f32>):
    stablehlo.return %new : tensor<f32>
  }) {scatter_dimension_numbers = #stablehlo.scatter<update_window_dims = [1], inserted_window_dims = [0], scatter_dims_to_operand_dims = [0], index_vector_dim = 1>} : (tensor<8x4x2xf32>, tensor<3xi32>, tensor<3x4xf32>) -> tensor<8x4x2xf32>
  return
}

// RUN: meshir opt %s --split-input-file --verify-diagnostics

func.func @unranked_sum(%x: tensor<2xf32>, %zero: tensor<f32>) {
  // expected-error @+1 {{result must have type tensor<f32>, but is written as tensor<*xf32>}}
  %0 = stablehlo.reduce(%x init: %zero) applies stablehlo.add across dimensions = [0] : (tensor<2xf32>, tensor<f32>) -> tensor<*xf32>
  return
}

// -----

func.func @unranked_resize(%x: tensor<2xf32>, %size: tensor<i32>) {
  // expected-error @+1 {{but is written as tensor<*xf32>}}
  %0 = stablehlo.set_dimension_size %x, %size, dim = 0 : (tensor<2xf32>, tensor<i32>) -> tensor<*xf32>
  return
}

// -----

func.func @chlo_may_forget_the_rank(%x: tensor<2xf32>) {
  %0 = chlo.erf %x : tensor<2xf32> -> tensor<*xf32>
  return
}

// -----

func.func @returned_tuple(%x: tuple<tensor<f32>>) {
  // expected-error @+1 {{tuple<tensor<f32>>}}
  stablehlo.return %x : tuple<tensor<f32>>
}

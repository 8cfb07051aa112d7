// RUN: meshir opt %s --split-input-file --verify-diagnostics -p schedule | filecheck %s

// Each large value is consumed before the next is made.
// CHECK-LABEL: func @one_at_a_time
// CHECK-NEXT:    %big = stablehlo.broadcast_in_dim
// CHECK-NEXT:    stablehlo.slice %big
// CHECK-NEXT:    %large = stablehlo.broadcast_in_dim
// CHECK-NEXT:    stablehlo.slice %large
func.func @one_at_a_time(%x: tensor<f32>, %y: tensor<f32>) -> tensor<1xf32> {
  %big = stablehlo.broadcast_in_dim %x, dims = [] : (tensor<f32>) -> tensor<999xf32>
  %large = stablehlo.broadcast_in_dim %y, dims = [] : (tensor<f32>) -> tensor<999xf32>
  %0 = stablehlo.slice %big [0:1] : (tensor<999xf32>) -> tensor<1xf32>
  %1 = stablehlo.slice %large [0:1] : (tensor<999xf32>) -> tensor<1xf32>
  %2 = stablehlo.add %0, %1 : tensor<1xf32>
  return %2 : tensor<1xf32>
}

// -----

// Logging %first early would free it, but an unknown effect and a random draw keep their order.
// CHECK-LABEL: func @effects
// CHECK-NEXT:    custom_call @read
// CHECK-NEXT:    stablehlo.rng
// CHECK-NEXT:    custom_call @log
func.func @effects(%x: tensor<f32>, %shape: tensor<1xi64>) {
  %first = stablehlo.custom_call @read() {has_side_effect = true} : () -> tensor<999xf32>
  %second = stablehlo.rng %x, %x, %shape, distribution = UNIFORM : (tensor<f32>, tensor<f32>, tensor<1xi64>) -> tensor<999xf32>
  stablehlo.custom_call @log(%first) {has_side_effect = true} : (tensor<999xf32>) -> ()
  return
}

// -----

// Nothing can be gained, so nothing moves.
// CHECK-LABEL: func @as_good_as_it_gets
// CHECK-NEXT:    stablehlo.constant
// CHECK-NEXT:    stablehlo.tanh
func.func @as_good_as_it_gets(%x: tensor<4xf32>) -> tensor<4xf32> {
  %one = stablehlo.constant dense<1.0> : tensor<4xf32>
  %0 = stablehlo.tanh %x : tensor<4xf32>
  %1 = stablehlo.add %0, %one : tensor<4xf32>
  return %1 : tensor<4xf32>
}

// -----

// expected-warning @+1 {{nothing is reordered: the size in bytes of tensor<?xf32> is not known}}
func.func @dynamic(%x: tensor<?xf32>) -> tensor<?xf32> {
  return %x : tensor<?xf32>
}

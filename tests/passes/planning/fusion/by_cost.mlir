// RUN: meshir opt %s --split-input-file -p fuse{patterns=none} | filecheck %s

// CHECK-LABEL: func @chain
// CHECK-NEXT:    %[[K:.+]] = stablehlo.composite "meshir.loop" %x, %y {decomposition = @[[F:.+]]} :
// CHECK-NEXT:    return %[[K]]
// CHECK:       func.func private @[[F]](
// CHECK-NEXT:    stablehlo.constant dense<2.0
// CHECK-NEXT:    stablehlo.add
// CHECK-NEXT:    stablehlo.multiply
// CHECK-NEXT:    stablehlo.tanh
func.func @chain(%x: tensor<8x8xf32>, %y: tensor<8x8xf32>) -> tensor<8x8xf32> {
  %two = stablehlo.constant dense<2.0> : tensor<8x8xf32>
  %0 = stablehlo.add %x, %y : tensor<8x8xf32>
  %1 = stablehlo.multiply %0, %two : tensor<8x8xf32>
  %2 = stablehlo.tanh %1 : tensor<8x8xf32>
  return %2 : tensor<8x8xf32>
}

// -----

// A product takes views before it and elementwise ops after it, but no arithmetic before it.
// CHECK-LABEL: func @product
// CHECK-NEXT:    %[[E:.+]] = stablehlo.exponential %x
// CHECK-NEXT:    %[[K:.+]] = stablehlo.composite "meshir.contraction" %w, %[[E]], %x
// CHECK-NEXT:    return %[[K]]
func.func @product(%x: tensor<8x8xf32>, %w: tensor<8x8xf32>) -> tensor<8x8xf32> {
  %0 = stablehlo.exponential %x : tensor<8x8xf32>
  %1 = stablehlo.transpose %w, dims = [1, 0] : (tensor<8x8xf32>) -> tensor<8x8xf32>
  %2 = stablehlo.dot %0, %1 : (tensor<8x8xf32>, tensor<8x8xf32>) -> tensor<8x8xf32>
  %3 = stablehlo.add %2, %x : tensor<8x8xf32>
  return %3 : tensor<8x8xf32>
}

// -----

// The sum is wanted by the reduction and by the caller: one kernel writes both.
// CHECK-LABEL: func @two_outputs
// CHECK-NEXT:    %[[K:.+]]:2 = stablehlo.composite "meshir.reduction" %x, %y
// CHECK-NEXT:    return %[[K]]#0, %[[K]]#1
func.func @two_outputs(%x: tensor<8x8xf32>, %y: tensor<8x8xf32>) -> (tensor<8x8xf32>, tensor<8xf32>) {
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %0 = stablehlo.add %x, %y : tensor<8x8xf32>
  %1 = stablehlo.reduce(%0 init: %zero) applies stablehlo.add across dimensions = [1] : (tensor<8x8xf32>, tensor<f32>) -> tensor<8xf32>
  return %0, %1 : tensor<8x8xf32>, tensor<8xf32>
}

// -----

// The broadcast is cheaper to repeat than to read; the sum of three tensors is not.
// CHECK-LABEL: func @copies
// CHECK-NEXT:    %[[A:.+]]:2 = stablehlo.composite "meshir.loop" %b, %x, %y, %z
// CHECK-NEXT:    %[[P:.+]] = stablehlo.cholesky %[[A]]#1
// CHECK-NEXT:    stablehlo.composite "meshir.loop" %b, %[[P]], %[[A]]#0
func.func @copies(%x: tensor<64x64xf32>, %y: tensor<64x64xf32>, %z: tensor<64x64xf32>, %b: tensor<64xf32>) -> tensor<64x64xf32> {
  %wide = stablehlo.broadcast_in_dim %b, dims = [1] : (tensor<64xf32>) -> tensor<64x64xf32>
  %0 = stablehlo.add %x, %y : tensor<64x64xf32>
  %sum = stablehlo.add %0, %z : tensor<64x64xf32>
  %1 = stablehlo.multiply %sum, %wide : tensor<64x64xf32>
  %2 = stablehlo.cholesky %1 : tensor<64x64xf32>
  %3 = stablehlo.multiply %2, %wide : tensor<64x64xf32>
  %4 = stablehlo.add %3, %sum : tensor<64x64xf32>
  return %4 : tensor<64x64xf32>
}

// -----

// Joining the two ends would make a cycle through the middle.
// CHECK-LABEL: func @no_cycle
// CHECK-NEXT:    %[[A:.+]] = stablehlo.add %x, %y
// CHECK-NEXT:    %[[C:.+]] = stablehlo.cholesky %[[A]]
// CHECK-NEXT:    stablehlo.multiply %[[A]], %[[C]]
func.func @no_cycle(%x: tensor<8x8xf32>, %y: tensor<8x8xf32>) -> tensor<8x8xf32> {
  %0 = stablehlo.add %x, %y : tensor<8x8xf32>
  %1 = stablehlo.cholesky %0 : tensor<8x8xf32>
  %2 = stablehlo.multiply %0, %1 : tensor<8x8xf32>
  return %2 : tensor<8x8xf32>
}

// -----

// Sums of rows can be used within their rows, which a tile holds.
// CHECK-LABEL: func @within_rows
// CHECK-NEXT:    %[[K:.+]] = stablehlo.composite "meshir.reduction" %x
// CHECK-NEXT:    return %[[K]]
func.func @within_rows(%x: tensor<512x512xf32>) -> tensor<512x512xf32> {
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %0 = stablehlo.reduce(%x init: %zero) applies stablehlo.add across dimensions = [1] : (tensor<512x512xf32>, tensor<f32>) -> tensor<512xf32>
  %1 = stablehlo.broadcast_in_dim %0, dims = [0] : (tensor<512xf32>) -> tensor<512x512xf32>
  %2 = stablehlo.divide %x, %1 : tensor<512x512xf32>
  return %2 : tensor<512x512xf32>
}

// Rows and then columns would need the whole matrix in scratch memory.
// CHECK-LABEL: func @rows_then_columns
// CHECK:         %[[R:.+]] = stablehlo.reduce
// CHECK-NEXT:    %[[K:.+]] = stablehlo.composite "meshir.reduction" %[[R]], %x
// CHECK-NEXT:    return %[[K]]
func.func @rows_then_columns(%x: tensor<512x512xf32>) -> tensor<512x512xf32> {
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %0 = stablehlo.reduce(%x init: %zero) applies stablehlo.add across dimensions = [1] : (tensor<512x512xf32>, tensor<f32>) -> tensor<512xf32>
  %1 = stablehlo.broadcast_in_dim %0, dims = [0] : (tensor<512xf32>) -> tensor<512x512xf32>
  %2 = stablehlo.divide %x, %1 : tensor<512x512xf32>
  %3 = stablehlo.reduce(%2 init: %zero) applies stablehlo.add across dimensions = [0] : (tensor<512x512xf32>, tensor<f32>) -> tensor<512xf32>
  %4 = stablehlo.broadcast_in_dim %3, dims = [1] : (tensor<512xf32>) -> tensor<512x512xf32>
  %5 = stablehlo.divide %2, %4 : tensor<512x512xf32>
  return %5 : tensor<512x512xf32>
}

// -----

// CHECK-LABEL: func @projections
// CHECK-NEXT:    %[[K:.+]]:3 = stablehlo.composite "meshir.grouped_contraction" %x, %q, %k, %v
// CHECK-NEXT:    return %[[K]]#0, %[[K]]#1, %[[K]]#2
func.func @projections(%x: tensor<4096x1024xf32>, %q: tensor<1024x1024xf32>, %k: tensor<1024x256xf32>, %v: tensor<1024x256xf32>) -> (tensor<4096x1024xf32>, tensor<4096x256xf32>, tensor<4096x256xf32>) {
  %0 = stablehlo.dot %x, %q : (tensor<4096x1024xf32>, tensor<1024x1024xf32>) -> tensor<4096x1024xf32>
  %1 = stablehlo.dot %x, %k : (tensor<4096x1024xf32>, tensor<1024x256xf32>) -> tensor<4096x256xf32>
  %2 = stablehlo.dot %x, %v : (tensor<4096x1024xf32>, tensor<1024x256xf32>) -> tensor<4096x256xf32>
  return %0, %1, %2 : tensor<4096x1024xf32>, tensor<4096x256xf32>, tensor<4096x256xf32>
}

// These share an operand too, but the second needs the first.
// CHECK-LABEL: func @dependent_products
// CHECK-NEXT:    stablehlo.dot
// CHECK-NEXT:    stablehlo.dot
func.func @dependent_products(%x: tensor<8x8xf32>, %w: tensor<8x8xf32>) -> tensor<8x8xf32> {
  %0 = stablehlo.dot %x, %w : (tensor<8x8xf32>, tensor<8x8xf32>) -> tensor<8x8xf32>
  %1 = stablehlo.dot %x, %0 : (tensor<8x8xf32>, tensor<8x8xf32>) -> tensor<8x8xf32>
  return %1 : tensor<8x8xf32>
}

// -----

// CHECK-LABEL: func @equal_kernels
// CHECK-NEXT:    {decomposition = @[[F:.+]]} :
// CHECK-NEXT:    stablehlo.cholesky
// CHECK-NEXT:    {decomposition = @[[F]]} :
// CHECK:       func.func private @[[F]](
// CHECK-NOT:   func.func
func.func @equal_kernels(%x: tensor<8x8xf32>) -> tensor<8x8xf32> {
  %0 = stablehlo.sine %x : tensor<8x8xf32>
  %1 = stablehlo.abs %0 : tensor<8x8xf32>
  %2 = stablehlo.cholesky %1 : tensor<8x8xf32>
  %3 = stablehlo.sine %2 : tensor<8x8xf32>
  %4 = stablehlo.abs %3 : tensor<8x8xf32>
  return %4 : tensor<8x8xf32>
}

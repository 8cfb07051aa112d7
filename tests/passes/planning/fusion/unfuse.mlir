// RUN: meshir opt %s -p fuse,unfuse | filecheck %s

// The broadcast was copied into both kernels, and comes back once. The foreign composite stays.
// CHECK-LABEL: func @main
// CHECK-NEXT:    %[[W:.+]] = stablehlo.broadcast_in_dim %b
// CHECK-NEXT:    %sum = stablehlo.add %x, %[[W]]
// CHECK-NEXT:    %[[T:.+]] = stablehlo.composite "their.op" %sum
// CHECK-NEXT:    %product = stablehlo.multiply %[[T]], %[[W]]
// CHECK-NEXT:    return %product
// CHECK-NOT:   meshir.
func.func @main(%x: tensor<8x8xf32>, %b: tensor<8xf32>) -> tensor<8x8xf32> {
  %0 = stablehlo.broadcast_in_dim %b, dims = [1] : (tensor<8xf32>) -> tensor<8x8xf32>
  %sum = stablehlo.add %x, %0 : tensor<8x8xf32>
  %1 = stablehlo.composite "their.op" %sum {decomposition = @theirs} : (tensor<8x8xf32>) -> tensor<8x8xf32>
  %product = stablehlo.multiply %1, %0 : tensor<8x8xf32>
  return %product : tensor<8x8xf32>
}

func.func private @theirs(%x: tensor<8x8xf32>) -> tensor<8x8xf32> {
  return %x : tensor<8x8xf32>
}

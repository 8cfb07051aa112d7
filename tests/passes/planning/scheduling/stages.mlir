// RUN: meshir opt %s --split-input-file --verify-diagnostics -p pipeline-stages{report=false} | filecheck %s

// The products are equally dear. Of the cuts between them, that after the slice sends least.
// CHECK-LABEL: func @thinnest_cut
// CHECK-NEXT:    dot_general {{.*}}meshir.stage = 0
// CHECK-NEXT:    slice {{.*}}meshir.stage = 0
// CHECK-NEXT:    broadcast_in_dim {{.*}}meshir.stage = 1
// CHECK-NEXT:    dot_general {{.*}}meshir.stage = 1
func.func @thinnest_cut(%x: tensor<8192x8192xf32>) -> tensor<8192x8192xf32> {
  %0 = stablehlo.dot_general %x, %x, contracting_dims = [1] x [0] : (tensor<8192x8192xf32>, tensor<8192x8192xf32>) -> tensor<8192x8192xf32>
  %1 = stablehlo.slice %0 [0:1, 0:8192] : (tensor<8192x8192xf32>) -> tensor<1x8192xf32>
  %2 = stablehlo.broadcast_in_dim %1, dims = [0, 1] : (tensor<1x8192xf32>) -> tensor<8192x8192xf32>
  %3 = stablehlo.dot_general %2, %x, contracting_dims = [1] x [0] : (tensor<8192x8192xf32>, tensor<8192x8192xf32>) -> tensor<8192x8192xf32>
  return %3 : tensor<8192x8192xf32>
}

// -----

// A body that is one computation is cut inside it.
// CHECK-LABEL: func @wrapped
// CHECK:         tanh {{.*}}meshir.stage = 0
// CHECK-NEXT:    tanh {{.*}}meshir.stage = 1
func.func @wrapped(%x: tensor<4xf32>) -> tensor<4xf32> {
  %0 = sdy.named_computation<"all">(%x) (%a: tensor<4xf32>) {
    %1 = stablehlo.tanh %a : tensor<4xf32>
    %2 = stablehlo.tanh %1 : tensor<4xf32>
    sdy.return %2 : tensor<4xf32>
  } : (tensor<4xf32>) -> tensor<4xf32>
  return %0 : tensor<4xf32>
}

// -----

// expected-error @+1 {{@short has 1 op to divide, too few for 2 stages}}
func.func @short(%x: tensor<4xf32>) -> tensor<4xf32> {
  %0 = stablehlo.tanh %x : tensor<4xf32>
  return %0 : tensor<4xf32>
}

// -----

func.func @dynamic(%x: tensor<?xf32>) -> tensor<?xf32> {
  // expected-error @+1 {{the size in bytes of tensor<?xf32> is not known}}
  %0 = stablehlo.tanh %x : tensor<?xf32>
  %1 = stablehlo.tanh %0 : tensor<?xf32>
  return %1 : tensor<?xf32>
}

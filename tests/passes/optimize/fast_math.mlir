// RUN: meshir opt %s --optimize | filecheck %s --check-prefix=EXACT
// RUN: meshir opt %s --optimize=fast-math --verify-values | filecheck %s

// CHECK-LABEL: func @cancels
// CHECK-NEXT:    %[[ZERO:.+]] = stablehlo.constant dense<0.0
// CHECK-NEXT:    return %y, %x, %[[ZERO]], %x, %[[ZERO]]
// EXACT-LABEL: func @cancels
// EXACT:         stablehlo.multiply
// EXACT-NEXT:    stablehlo.divide
// EXACT-NEXT:    stablehlo.add
// EXACT-NEXT:    stablehlo.subtract
// EXACT-NEXT:    stablehlo.multiply
// EXACT-NEXT:    stablehlo.add
// EXACT-NEXT:    stablehlo.subtract
func.func @cancels(%x: tensor<f32>, %y: tensor<f32>) -> (tensor<f32>, tensor<f32>, tensor<f32>, tensor<f32>, tensor<f32>) {
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %0 = stablehlo.multiply %x, %y : tensor<f32>
  %1 = stablehlo.divide %0, %x : tensor<f32>
  %2 = stablehlo.add %x, %y : tensor<f32>
  %3 = stablehlo.subtract %2, %y : tensor<f32>
  %4 = stablehlo.multiply %x, %zero : tensor<f32>
  %5 = stablehlo.add %x, %zero : tensor<f32>
  %6 = stablehlo.subtract %x, %x : tensor<f32>
  return %1, %3, %4, %5, %6 : tensor<f32>, tensor<f32>, tensor<f32>, tensor<f32>, tensor<f32>
}

// CHECK-LABEL: func @reassociates
// CHECK-NEXT:    %[[C:.+]] = stablehlo.constant dense<7.5{{0*}}e-01>
// CHECK-NEXT:    stablehlo.multiply %x, %[[C]]
// CHECK-NEXT:    return
// EXACT-LABEL: func @reassociates
// EXACT:         stablehlo.multiply
// EXACT-NEXT:    stablehlo.divide
func.func @reassociates(%x: tensor<4xf32>) -> tensor<4xf32> {
  %three = stablehlo.constant dense<3.0> : tensor<4xf32>
  %four = stablehlo.constant dense<4.0> : tensor<4xf32>
  %0 = stablehlo.multiply %three, %x : tensor<4xf32>
  %1 = stablehlo.divide %0, %four : tensor<4xf32>
  return %1 : tensor<4xf32>
}

// CHECK-LABEL: func @functions
// CHECK-NEXT:    %[[SQUARE:.+]] = stablehlo.multiply %x, %x
// CHECK-NEXT:    %[[SIZE:.+]] = stablehlo.abs %x
// CHECK-NEXT:    return %[[SQUARE]], %[[SIZE]], %x
func.func @functions(%x: tensor<4xf32>) -> (tensor<4xf32>, tensor<4xf32>, tensor<4xf32>) {
  %two = stablehlo.constant dense<2.0> : tensor<4xf32>
  %0 = stablehlo.power %x, %two : tensor<4xf32>
  %1 = stablehlo.sqrt %0 : tensor<4xf32>
  %2 = stablehlo.exponential %x : tensor<4xf32>
  %3 = stablehlo.log %2 : tensor<4xf32>
  return %0, %1, %3 : tensor<4xf32>, tensor<4xf32>, tensor<4xf32>
}

// The product may overflow, and `x` may be 0.
// CHECK-LABEL: func @integer_division_stays
// CHECK:         stablehlo.divide
func.func @integer_division_stays(%x: tensor<i8>, %y: tensor<i8>) -> tensor<i8> {
  %0 = stablehlo.multiply %x, %y : tensor<i8>
  %1 = stablehlo.divide %0, %x : tensor<i8>
  return %1 : tensor<i8>
}

// RUN: meshir opt %s --canonicalize --verify-values | filecheck %s

// The two permutations do not commute, so composing them backwards fails.
// CHECK-LABEL: func @transposes_merge
// CHECK-NEXT:    stablehlo.transpose %x, dims = [1, 2, 0]
// CHECK-NEXT:    return
func.func @transposes_merge(%x: tensor<2x3x4xf32>) -> tensor<3x4x2xf32> {
  %0 = stablehlo.transpose %x, dims = [1, 0, 2] : (tensor<2x3x4xf32>) -> tensor<3x2x4xf32>
  %1 = stablehlo.transpose %0, dims = [0, 2, 1] : (tensor<3x2x4xf32>) -> tensor<3x4x2xf32>
  return %1 : tensor<3x4x2xf32>
}

// CHECK-LABEL: func @work_moves_before_broadcasts
// CHECK-NEXT:    %[[R:.+]] = stablehlo.tanh %x : tensor<4xf32>
// CHECK-NEXT:    stablehlo.broadcast_in_dim %[[R]], dims = [0] : (tensor<4xf32>) -> tensor<4x8xf32>
// CHECK-NEXT:    return
func.func @work_moves_before_broadcasts(%x: tensor<4xf32>) -> tensor<4x8xf32> {
  %0 = stablehlo.reshape %x : (tensor<4xf32>) -> tensor<4x1xf32>
  %1 = stablehlo.tanh %0 : tensor<4x1xf32>
  %2 = stablehlo.broadcast_in_dim %1, dims = [0, 1] : (tensor<4x1xf32>) -> tensor<4x8xf32>
  return %2 : tensor<4x8xf32>
}

// CHECK-LABEL: func @dot_absorbs_transposes
// CHECK-NEXT:    stablehlo.dot_general %b, %a, contracting_dims = [0] x [0], precision = [HIGHEST, DEFAULT]
// CHECK-NEXT:    return
func.func @dot_absorbs_transposes(%a: tensor<3x2xf32>, %b: tensor<3x4xf32>) -> tensor<4x2xf32> {
  %0 = stablehlo.transpose %a, dims = [1, 0] : (tensor<3x2xf32>) -> tensor<2x3xf32>
  %1 = stablehlo.dot_general %0, %b, contracting_dims = [1] x [0], precision = [DEFAULT, HIGHEST] : (tensor<2x3xf32>, tensor<3x4xf32>) -> tensor<2x4xf32>
  %2 = stablehlo.transpose %1, dims = [1, 0] : (tensor<2x4xf32>) -> tensor<4x2xf32>
  return %2 : tensor<4x2xf32>
}

// CHECK-LABEL: func @slices_see_through
// CHECK-NEXT:    stablehlo.slice %b [1:6:4]
// CHECK-NEXT:    return
func.func @slices_see_through(%a: tensor<3xf32>, %b: tensor<8xf32>) -> tensor<2xf32> {
  %0 = stablehlo.concatenate %a, %b, dim = 0 : (tensor<3xf32>, tensor<8xf32>) -> tensor<11xf32>
  %1 = stablehlo.slice %0 [2:11:2] : (tensor<11xf32>) -> tensor<5xf32>
  %2 = stablehlo.slice %1 [1:4:2] : (tensor<5xf32>) -> tensor<2xf32>
  return %2 : tensor<2xf32>
}

// CHECK-LABEL: func @start_is_clamped
// CHECK-NEXT:    stablehlo.slice %x [5:8]
func.func @start_is_clamped(%x: tensor<8xf32>) -> tensor<3xf32> {
  %at = stablehlo.constant dense<100> : tensor<i32>
  %0 = stablehlo.dynamic_slice %x, %at, sizes = [3] : (tensor<8xf32>, tensor<i32>) -> tensor<3xf32>
  return %0 : tensor<3xf32>
}

// CHECK-LABEL: func @only_all_ones_is_neutral_in_and
// CHECK:         %[[LOW:.+]] = stablehlo.and %x
// CHECK-NEXT:    return %[[LOW]], %x
func.func @only_all_ones_is_neutral_in_and(%x: tensor<4xi32>) -> (tensor<4xi32>, tensor<4xi32>) {
  %one = stablehlo.constant dense<1> : tensor<4xi32>
  %all = stablehlo.constant dense<-1> : tensor<4xi32>
  %0 = stablehlo.and %x, %one : tensor<4xi32>
  %1 = stablehlo.and %x, %all : tensor<4xi32>
  return %0, %1 : tensor<4xi32>, tensor<4xi32>
}

// CHECK-LABEL: func @integer_constants_wrap
// CHECK-NEXT:    %[[C:.+]] = stablehlo.constant dense<-56> : tensor<4xi8>
// CHECK-NEXT:    stablehlo.add %x, %[[C]]
// CHECK-NEXT:    return
func.func @integer_constants_wrap(%x: tensor<4xi8>) -> tensor<4xi8> {
  %c = stablehlo.constant dense<100> : tensor<4xi8>
  %0 = stablehlo.add %c, %x : tensor<4xi8>
  %1 = stablehlo.add %0, %c : tensor<4xi8>
  return %1 : tensor<4xi8>
}

// CHECK-LABEL: func @only_lossless_conversions_go
// CHECK-NEXT:    stablehlo.convert %x : (tensor<4xf32>) -> tensor<4xbf16>
// CHECK-NEXT:    %[[ROUNDED:.+]] = stablehlo.convert
// CHECK-NEXT:    stablehlo.convert %n : (tensor<4xi16>) -> tensor<4xf32>
// CHECK-NEXT:    %[[SATURATED:.+]] = stablehlo.convert
// CHECK-NEXT:    return %[[ROUNDED]], %x, %[[SATURATED]]
func.func @only_lossless_conversions_go(%x: tensor<4xf32>, %n: tensor<4xi16>) -> (tensor<4xf32>, tensor<4xf32>, tensor<4xi8>) {
  %0 = stablehlo.convert %x : (tensor<4xf32>) -> tensor<4xbf16>
  %1 = stablehlo.convert %0 : (tensor<4xbf16>) -> tensor<4xf32>
  %2 = stablehlo.convert %x : (tensor<4xf32>) -> tensor<4xf64>
  %3 = stablehlo.convert %2 : (tensor<4xf64>) -> tensor<4xf32>
  %4 = stablehlo.convert %n : (tensor<4xi16>) -> tensor<4xf32>
  %5 = stablehlo.convert %4 : (tensor<4xf32>) -> tensor<4xi8>
  return %1, %3, %5 : tensor<4xf32>, tensor<4xf32>, tensor<4xi8>
}

// CHECK-LABEL: func @nan_keeps_an_order_from_inverting
// CHECK-NEXT:    stablehlo.compare LT
// CHECK-NEXT:    stablehlo.not
// CHECK-NEXT:    stablehlo.compare GE
// CHECK-NEXT:    return
func.func @nan_keeps_an_order_from_inverting(%x: tensor<f32>, %y: tensor<f32>, %m: tensor<i32>, %n: tensor<i32>) -> (tensor<i1>, tensor<i1>) {
  %0 = stablehlo.compare LT, %x, %y : (tensor<f32>, tensor<f32>) -> tensor<i1>
  %1 = stablehlo.not %0 : tensor<i1>
  %2 = stablehlo.compare LT, %m, %n : (tensor<i32>, tensor<i32>) -> tensor<i1>
  %3 = stablehlo.not %2 : tensor<i1>
  return %1, %3 : tensor<i1>, tensor<i1>
}

// CHECK-LABEL: func @known_sizes_become_attributes
// CHECK-NEXT:    stablehlo.reshape %x
// CHECK-NEXT:    return
func.func @known_sizes_become_attributes(%x: tensor<6xf32>) -> tensor<2x3xf32> {
  %shape = stablehlo.constant dense<[2, 3]> : tensor<2xi32>
  %0 = stablehlo.dynamic_reshape %x, %shape : (tensor<6xf32>, tensor<2xi32>) -> tensor<2x3xf32>
  return %0 : tensor<2x3xf32>
}

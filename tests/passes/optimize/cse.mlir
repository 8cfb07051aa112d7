// RUN: meshir opt %s --cse | filecheck %s

// CHECK-LABEL: func @operand_order
// CHECK:         return %[[SUM:[0-9]+]], %[[SUM]], %1, %2
func.func @operand_order(%x: tensor<f32>, %y: tensor<f32>) -> (tensor<f32>, tensor<f32>, tensor<f32>, tensor<f32>) {
  %0 = stablehlo.add %x, %y : tensor<f32>
  %1 = stablehlo.add %y, %x : tensor<f32>
  %2 = stablehlo.subtract %x, %y : tensor<f32>
  %3 = stablehlo.subtract %y, %x : tensor<f32>
  return %0, %1, %2, %3 : tensor<f32>, tensor<f32>, tensor<f32>, tensor<f32>
}

// CHECK-LABEL: func @regions_are_compared
// CHECK-NEXT:    applies stablehlo.add
// CHECK-NEXT:    applies stablehlo.maximum
// CHECK-NEXT:    return %0, %1, %0
func.func @regions_are_compared(%x: tensor<4xf32>, %z: tensor<f32>) -> (tensor<f32>, tensor<f32>, tensor<f32>) {
  %0 = stablehlo.reduce(%x init: %z) applies stablehlo.add across dimensions = [0] : (tensor<4xf32>, tensor<f32>) -> tensor<f32>
  %1 = stablehlo.reduce(%x init: %z) applies stablehlo.maximum across dimensions = [0] : (tensor<4xf32>, tensor<f32>) -> tensor<f32>
  %2 = stablehlo.reduce(%x init: %z) applies stablehlo.add across dimensions = [0] : (tensor<4xf32>, tensor<f32>) -> tensor<f32>
  return %0, %1, %2 : tensor<f32>, tensor<f32>, tensor<f32>
}

// A branch may use what is before it, but not what is in the other branch. Constants move out.
// CHECK-LABEL: func @scopes
// CHECK-NEXT:    stablehlo.constant
// CHECK-NEXT:    stablehlo.sine
// CHECK-NEXT:    stablehlo.if
// CHECK-NEXT:      stablehlo.add
// CHECK-NEXT:      stablehlo.return
// CHECK-NEXT:    }, {
// CHECK-NEXT:      stablehlo.add
func.func @scopes(%p: tensor<i1>, %x: tensor<f32>) -> (tensor<f32>, tensor<f32>) {
  %0 = stablehlo.sine %x : tensor<f32>
  %1 = "stablehlo.if"(%p) ({
    %one = stablehlo.constant dense<1.0> : tensor<f32>
    %2 = stablehlo.sine %x : tensor<f32>
    %3 = stablehlo.add %2, %one : tensor<f32>
    stablehlo.return %3 : tensor<f32>
  }, {
    %one = stablehlo.constant dense<1.0> : tensor<f32>
    %3 = stablehlo.add %0, %one : tensor<f32>
    stablehlo.return %3 : tensor<f32>
  }) : (tensor<i1>) -> tensor<f32>
  return %0, %1 : tensor<f32>, tensor<f32>
}

// CHECK-LABEL: func @zeros_differ_and_effects_repeat
// CHECK-NEXT:    dense<0.0
// CHECK-NEXT:    dense<-0.0
// CHECK-NEXT:    stablehlo.custom_call @tick
// CHECK-NEXT:    stablehlo.custom_call @tick
func.func @zeros_differ_and_effects_repeat() {
  %0 = stablehlo.constant dense<0.0> : tensor<f32>
  %1 = stablehlo.constant dense<-0.0> : tensor<f32>
  %2 = stablehlo.custom_call @tick() {has_side_effect = true} : () -> tensor<f32>
  %3 = stablehlo.custom_call @tick() {has_side_effect = true} : () -> tensor<f32>
  return
}

// RUN: meshir opt %s --dce | filecheck %s

// The sum feeds only itself.
// CHECK-LABEL: func @dead_carried_value
// CHECK-NEXT:    stablehlo.while(%{{[a-zA-Z]+}} = %n) : tensor<i32>
// CHECK-NOT:     stablehlo.add
// CHECK:         {{^}}  }
func.func @dead_carried_value(%n: tensor<i32>, %x: tensor<f32>) -> tensor<i32> {
  %start = stablehlo.sine %x : tensor<f32>
  %0:2 = stablehlo.while(%sum = %start, %i = %n) : tensor<f32>, tensor<i32> cond {
    %more = stablehlo.convert %i : (tensor<i32>) -> tensor<i1>
    stablehlo.return %more : tensor<i1>
  } do {
    %1 = stablehlo.add %sum, %x : tensor<f32>
    %2 = stablehlo.subtract %i, %i : tensor<i32>
    stablehlo.return %1, %2 : tensor<f32>, tensor<i32>
  }
  return %0#1 : tensor<i32>
}

// CHECK-LABEL: func @dead_branch_result
// CHECK-NOT:     stablehlo.sine
// CHECK:         }) : (tensor<i1>) -> tensor<f32>
func.func @dead_branch_result(%p: tensor<i1>, %x: tensor<f32>, %y: tensor<f32>) -> tensor<f32> {
  %0:2 = "stablehlo.if"(%p) ({
    %1 = stablehlo.sine %x : tensor<f32>
    stablehlo.return %1, %x : tensor<f32>, tensor<f32>
  }, {
    stablehlo.return %x, %y : tensor<f32>, tensor<f32>
  }) : (tensor<i1>) -> (tensor<f32>, tensor<f32>)
  return %0#1 : tensor<f32>
}

// CHECK-LABEL: func @public_signature_stays(%x: tensor<f32>, %unused: tensor<f32>)
// CHECK-NEXT:    call @pair(%x) : (tensor<f32>) -> tensor<f32>
// CHECK-NEXT:    call @logs(%x) : (tensor<f32>) -> ()
func.func @public_signature_stays(%x: tensor<f32>, %unused: tensor<f32>) -> tensor<f32> {
  %0 = stablehlo.sine %unused : tensor<f32>
  %1:2 = call @pair(%0, %x) : (tensor<f32>, tensor<f32>) -> (tensor<f32>, tensor<f32>)
  %2 = call @logs(%x) : (tensor<f32>) -> tensor<f32>
  return %1#1 : tensor<f32>
}

// CHECK-LABEL: func private @pair(%b: tensor<f32>) -> tensor<f32>
// CHECK-NEXT:    return %b
func.func private @pair(%a: tensor<f32>, %b: tensor<f32>) -> (tensor<f32>, tensor<f32>) {
  %0 = stablehlo.add %a, %b : tensor<f32>
  return %0, %b : tensor<f32>, tensor<f32>
}

// CHECK-LABEL: func private @logs
// CHECK-NEXT:    stablehlo.custom_call @log
func.func private @logs(%a: tensor<f32>) -> tensor<f32> {
  stablehlo.custom_call @log(%a) {has_side_effect = true} : (tensor<f32>) -> ()
  return %a : tensor<f32>
}

// CHECK-LABEL: func private @decomposition(%a: tensor<f32>, %b: tensor<f32>)
func.func private @decomposition(%a: tensor<f32>, %b: tensor<f32>) -> tensor<f32> {
  return %a : tensor<f32>
}
func.func @composite(%x: tensor<f32>) -> tensor<f32> {
  %0 = stablehlo.composite "my.first" %x, %x {decomposition = @decomposition} : (tensor<f32>, tensor<f32>) -> tensor<f32>
  %1 = call @decomposition(%0, %x) : (tensor<f32>, tensor<f32>) -> tensor<f32>
  return %1 : tensor<f32>
}

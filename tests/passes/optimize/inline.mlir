// RUN: meshir opt %s --inline | filecheck %s
// RUN: meshir opt %s --inline --mlir-print-debuginfo | filecheck %s --check-prefix=PLACE

sdy.mesh @mesh = <["x"=2, "y"=2]>

// CHECK-LABEL: func @main
// CHECK-NEXT:    %[[IN:.+]] = sdy.sharding_constraint %x <@mesh, [{"x"}]>
// CHECK-NEXT:    %[[SINE:.+]] = stablehlo.sine %[[IN]]
// CHECK-NEXT:    %[[OUT:.+]] = sdy.sharding_constraint %[[SINE]] <@mesh, [{"y"}]>
// CHECK-NEXT:    %[[CALL:.+]] = sdy.sharding_constraint %[[OUT]] <@mesh, [{}]>
// CHECK-NEXT:    call @kept(%[[CALL]])
// CHECK-NEXT:    call @endless
// CHECK-NEXT:    call @inner({{.*}}) {no_inline}
// CHECK-NOT:   @outer
// PLACE:       callsite(
func.func @main(%x: tensor<8xf32>) -> tensor<8xf32> {
  %0 = call @outer(%x) {sdy.sharding = #sdy.sharding_per_value<[<@mesh, [{}]>]>} : (tensor<8xf32>) -> tensor<8xf32>
  %1 = call @kept(%0) : (tensor<8xf32>) -> tensor<8xf32>
  %2 = call @endless(%1) : (tensor<8xf32>) -> tensor<8xf32>
  %3 = call @inner(%2) {no_inline} : (tensor<8xf32>) -> tensor<8xf32>
  return %3 : tensor<8xf32>
}
func.func private @outer(%a: tensor<8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}]>}) -> (tensor<8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"y"}]>}) {
  %0 = call @inner(%a) : (tensor<8xf32>) -> tensor<8xf32>
  return %0 : tensor<8xf32>
}
func.func private @inner(%a: tensor<8xf32>) -> tensor<8xf32> {
  %0 = stablehlo.sine %a : tensor<8xf32>
  return %0 : tensor<8xf32>
}

// CHECK-LABEL: func private @kept
// CHECK-NEXT:    stablehlo.sine
func.func private @kept(%a: tensor<8xf32>) -> tensor<8xf32> attributes {no_inline} {
  %0 = call @inner(%a) : (tensor<8xf32>) -> tensor<8xf32>
  return %0 : tensor<8xf32>
}
func.func private @endless(%a: tensor<8xf32>) -> tensor<8xf32> {
  %0 = call @endless(%a) : (tensor<8xf32>) -> tensor<8xf32>
  return %0 : tensor<8xf32>
}

// RUN: meshir opt %s | filecheck %s
// RUN: meshir opt %s --mlir-print-op-generic | filecheck %s --check-prefix GENERIC

// Authors' names stay. Numbers, and the names that MLIR makes up, are given afresh.
// CHECK:      func.func @main(%x: tensor<f32>, %arg0: tensor<f32>)
// CHECK-NEXT:   %0 = stablehlo.negate %x
// CHECK-NEXT:   %cst_0 = stablehlo.constant
// CHECK-NEXT:   %cst = stablehlo.add %0, %cst_0
// CHECK-NEXT:   %pair:2 = stablehlo.optimization_barrier %cst, %arg0
// CHECK-NEXT:   %left, %right = stablehlo.optimization_barrier %pair#1, %pair#0
// CHECK-NEXT:   %1:2 = stablehlo.optimization_barrier %left, %right
// CHECK-NEXT:   return %1#1
// GENERIC:      %1 = "stablehlo.constant"()
// GENERIC-NEXT: %cst = "stablehlo.add"(%0, %1)
func.func @main(%x: tensor<f32>, %arg7: tensor<f32>) -> tensor<f32> {
  %40 = stablehlo.negate %x : tensor<f32>
  %9 = stablehlo.constant dense<1.0> : tensor<f32>
  %cst = stablehlo.add %40, %9 : tensor<f32>
  %pair:2 = stablehlo.optimization_barrier %cst, %arg7 : tensor<f32>, tensor<f32>
  %left, %right = stablehlo.optimization_barrier %pair#1, %pair : tensor<f32>, tensor<f32>
  %5, %6 = stablehlo.optimization_barrier %left, %right : tensor<f32>, tensor<f32>
  return %6 : tensor<f32>
}

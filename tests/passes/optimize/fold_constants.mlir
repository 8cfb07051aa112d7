// RUN: meshir opt %s --fold-constants=max-elements=4 | filecheck %s

// CHECK-LABEL: func @splats_stay_splats
// CHECK-NEXT:    stablehlo.constant dense<4.000000e+00> : tensor<100000x100000xf32>
// CHECK-NEXT:    return
func.func @splats_stay_splats() -> tensor<100000x100000xf32> {
  %two = stablehlo.constant dense<2.0> : tensor<f32>
  %0 = stablehlo.broadcast_in_dim %two, dims = [] : (tensor<f32>) -> tensor<100000x100000xf32>
  %1 = stablehlo.multiply %0, %0 : tensor<100000x100000xf32>
  return %1 : tensor<100000x100000xf32>
}

// CHECK-LABEL: func @size_limit
// CHECK-NEXT:    stablehlo.constant dense<[0, 1, 4, 9]>
// CHECK-NEXT:    stablehlo.iota
// CHECK-NEXT:    stablehlo.multiply
func.func @size_limit() -> (tensor<4xi32>, tensor<5xi32>) {
  %0 = stablehlo.iota dim = 0 : tensor<4xi32>
  %1 = stablehlo.multiply %0, %0 : tensor<4xi32>
  %2 = stablehlo.iota dim = 0 : tensor<5xi32>
  %3 = stablehlo.multiply %2, %2 : tensor<5xi32>
  return %1, %3 : tensor<4xi32>, tensor<5xi32>
}

// CHECK-LABEL: func @regions_run
// CHECK-NEXT:    stablehlo.constant dense<7> : tensor<i32>
// CHECK-NEXT:    return
func.func @regions_run(%x: tensor<?x1xf32>) -> tensor<i32> {
  %terms = stablehlo.constant dense<[1, 2, 3]> : tensor<3xi32>
  %one = stablehlo.get_dimension_size %x, dim = 1 : (tensor<?x1xf32>) -> tensor<i32>
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %0 = stablehlo.reduce(%terms init: %zero) applies stablehlo.add across dimensions = [0] : (tensor<3xi32>, tensor<i32>) -> tensor<i32>
  %1 = stablehlo.add %0, %one : tensor<i32>
  return %1 : tensor<i32>
}

// CHECK-LABEL: func @index_out_of_range_takes_the_last_branch
// CHECK-NEXT:    stablehlo.cosine
// CHECK-NEXT:    return
func.func @index_out_of_range_takes_the_last_branch(%x: tensor<f32>) -> tensor<f32> {
  %index = stablehlo.constant dense<-1> : tensor<i32>
  %0 = "stablehlo.case"(%index) ({
    stablehlo.return %x : tensor<f32>
  }, {
    %1 = stablehlo.cosine %x : tensor<f32>
    stablehlo.return %1 : tensor<f32>
  }) : (tensor<i32>) -> tensor<f32>
  return %0 : tensor<f32>
}

// CHECK-LABEL: func @loop_never_runs
// CHECK-NEXT:    return %x
func.func @loop_never_runs(%x: tensor<f32>) -> tensor<f32> {
  %start = stablehlo.constant dense<3.0> : tensor<f32>
  %0:2 = stablehlo.while(%i = %start, %y = %x) : tensor<f32>, tensor<f32> cond {
    %root = stablehlo.sqrt %i : tensor<f32>
    %more = stablehlo.compare GT, %root, %i : (tensor<f32>, tensor<f32>) -> tensor<i1>
    stablehlo.return %more : tensor<i1>
  } do {
    stablehlo.return %y, %i : tensor<f32>, tensor<f32>
  }
  return %0#1 : tensor<f32>
}

// CHECK-LABEL: func @endless_loop_is_left
// CHECK:         stablehlo.while
func.func @endless_loop_is_left() -> tensor<i1> {
  %true = stablehlo.constant dense<true> : tensor<i1>
  %0 = stablehlo.while(%p = %true) : tensor<i1> cond {
    stablehlo.return %p : tensor<i1>
  } do {
    stablehlo.return %p : tensor<i1>
  }
  return %0 : tensor<i1>
}

// CHECK-LABEL: func @barriers_and_randomness_stay
// CHECK:         stablehlo.optimization_barrier
// CHECK-NEXT:    stablehlo.negate
// CHECK-NEXT:    stablehlo.rng
func.func @barriers_and_randomness_stay() -> tensor<f32> {
  %one = stablehlo.constant dense<1.0> : tensor<f32>
  %shape = stablehlo.constant dense<1> : tensor<1xi64>
  %0 = stablehlo.optimization_barrier %one : tensor<f32>
  %1 = stablehlo.negate %0 : tensor<f32>
  %2 = stablehlo.rng %one, %one, %shape, distribution = NORMAL : (tensor<f32>, tensor<f32>, tensor<1xi64>) -> tensor<1xf32>
  return %1 : tensor<f32>
}

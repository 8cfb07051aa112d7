// RUN: meshir opt %s --split-input-file -p fuse | filecheck %s

// CHECK-LABEL: func @effect
// CHECK-NEXT:    stablehlo.sine
// CHECK-NEXT:    stablehlo.custom_call @tick
// CHECK-NEXT:    stablehlo.abs
func.func @effect(%x: tensor<8xf32>) -> tensor<8xf32> {
  %0 = stablehlo.sine %x : tensor<8xf32>
  stablehlo.custom_call @tick() {has_side_effect = true} : () -> ()
  %1 = stablehlo.abs %0 : tensor<8xf32>
  return %1 : tensor<8xf32>
}

// CHECK-LABEL: func @barrier
// CHECK-NEXT:    stablehlo.sine
// CHECK-NEXT:    stablehlo.optimization_barrier
// CHECK-NEXT:    stablehlo.abs
func.func @barrier(%x: tensor<8xf32>) -> tensor<8xf32> {
  %0 = stablehlo.sine %x : tensor<8xf32>
  %1 = stablehlo.optimization_barrier %0 : tensor<8xf32>
  %2 = stablehlo.abs %1 : tensor<8xf32>
  return %2 : tensor<8xf32>
}

// CHECK-LABEL: func @unknown_size
// CHECK-NEXT:    stablehlo.sine
// CHECK-NEXT:    stablehlo.abs
func.func @unknown_size(%x: tensor<?xf32>) -> tensor<?xf32> {
  %0 = stablehlo.sine %x : tensor<?xf32>
  %1 = stablehlo.abs %0 : tensor<?xf32>
  return %1 : tensor<?xf32>
}

// The counter stays in sight, so that the trip count does.
// CHECK-LABEL: func @loop
// CHECK:       } do {
// CHECK-DAG:     stablehlo.add
// CHECK-DAG:     stablehlo.composite "meshir.loop"
// CHECK:         stablehlo.return
func.func @loop(%x: tensor<8xf32>) -> tensor<8xf32> {
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %one = stablehlo.constant dense<1> : tensor<i32>
  %five = stablehlo.constant dense<5> : tensor<i32>
  %r:2 = stablehlo.while(%i = %zero, %v = %x) : tensor<i32>, tensor<8xf32>
  cond {
    %go = stablehlo.compare LT, %i, %five : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %go : tensor<i1>
  } do {
    %next = stablehlo.add %i, %one : tensor<i32>
    %0 = stablehlo.sine %v : tensor<8xf32>
    %1 = stablehlo.multiply %0, %x : tensor<8xf32>
    stablehlo.return %next, %1 : tensor<i32>, tensor<8xf32>
  }
  return %r#1 : tensor<8xf32>
}

// -----

sdy.mesh @mesh = <["x"=2]>

// CHECK-LABEL: func @collective
// CHECK-NEXT:    sdy.manual_computation
// CHECK-NEXT:      stablehlo.composite "meshir.loop"
// CHECK-NEXT:      stablehlo.collective_permute
// CHECK-NEXT:      stablehlo.composite "meshir.loop"
// CHECK-NEXT:      sdy.return
func.func @collective(%x: tensor<8xf32>) -> tensor<8xf32> {
  %r = sdy.manual_computation(%x) in_shardings=[<@mesh, [{"x"}]>] out_shardings=[<@mesh, [{"x"}]>] manual_axes={"x"} (%a: tensor<4xf32>) {
    %0 = stablehlo.sine %a : tensor<4xf32>
    %1 = stablehlo.abs %0 : tensor<4xf32>
    %2 = "stablehlo.collective_permute"(%1) {source_target_pairs = dense<[[0, 1], [1, 0]]> : tensor<2x2xi64>, channel_handle = #stablehlo.channel_handle<handle = 1, type = 1>} : (tensor<4xf32>) -> tensor<4xf32>
    %3 = stablehlo.add %2, %1 : tensor<4xf32>
    %4 = stablehlo.tanh %3 : tensor<4xf32>
    sdy.return %4 : tensor<4xf32>
  } : (tensor<8xf32>) -> tensor<8xf32>
  return %r : tensor<8xf32>
}

// CHECK-LABEL: func @constraint
// CHECK-NEXT:    stablehlo.sine
// CHECK-NEXT:    sdy.sharding_constraint
// CHECK-NEXT:    stablehlo.abs
func.func @constraint(%x: tensor<8x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}, {}]>}) -> tensor<8x8xf32> {
  %0 = stablehlo.sine %x : tensor<8x8xf32>
  %1 = sdy.sharding_constraint %0 <@mesh, [{}, {"x"}]> : tensor<8x8xf32>
  %2 = stablehlo.abs %1 : tensor<8x8xf32>
  return %2 : tensor<8x8xf32>
}

// CHECK-LABEL: func @idle_constraint
// CHECK-NEXT:    %[[K:.+]] = stablehlo.composite "meshir.loop" %x
// CHECK-NEXT:    return %[[K]]
func.func @idle_constraint(%x: tensor<8x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}, {}]>}) -> tensor<8x8xf32> {
  %0 = stablehlo.sine %x : tensor<8x8xf32>
  %1 = sdy.sharding_constraint %0 <@mesh, [{"x"}, {}]> : tensor<8x8xf32>
  %2 = stablehlo.abs %1 : tensor<8x8xf32>
  return %2 : tensor<8x8xf32>
}

// The product is a partial sum, which an all-reduce must finish.
// CHECK-LABEL: func @partial_sums
// CHECK-NEXT:    stablehlo.dot
// CHECK-NEXT:    stablehlo.tanh
func.func @partial_sums(%x: tensor<8x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{}, {"x"}]>}, %w: tensor<8x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}, {}]>}) -> tensor<8x8xf32> {
  %0 = stablehlo.dot %x, %w : (tensor<8x8xf32>, tensor<8x8xf32>) -> tensor<8x8xf32>
  %1 = stablehlo.tanh %0 : tensor<8x8xf32>
  return %1 : tensor<8x8xf32>
}

// -----

sdy.mesh @mesh = <["x"=2]>

// CHECK-LABEL: func @propagated
// CHECK-NEXT:    stablehlo.composite "meshir.loop" %x {{.*}}[{"x"}, {}]
// CHECK-NEXT:    stablehlo.composite "meshir.loop" {{.*}}[{}, {"x"}]
// CHECK-NEXT:    return
func.func @propagated(%x: tensor<8x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}, {}]>}, %y: tensor<8x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{}, {"x"}]>}) -> tensor<8x8xf32> {
  %0 = stablehlo.sine %x {sdy.sharding = #sdy.sharding_per_value<[<@mesh, [{"x"}, {}]>]>} : tensor<8x8xf32>
  %1 = stablehlo.abs %0 {sdy.sharding = #sdy.sharding_per_value<[<@mesh, [{"x"}, {}]>]>} : tensor<8x8xf32>
  %2 = stablehlo.add %1, %y {sdy.sharding = #sdy.sharding_per_value<[<@mesh, [{}, {"x"}]>]>} : tensor<8x8xf32>
  %3 = stablehlo.tanh %2 {sdy.sharding = #sdy.sharding_per_value<[<@mesh, [{}, {"x"}]>]>} : tensor<8x8xf32>
  return %3 : tensor<8x8xf32>
}

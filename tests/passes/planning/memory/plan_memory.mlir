// RUN: meshir opt %s --split-input-file --verify-diagnostics -p plan-memory | filecheck %s

// The chain runs in place, a reshape is a view, and the product cannot overwrite what it reads.
// CHECK-LABEL: func @chain
// CHECK-SAME:    size = 128 : i64}, meshir.argument_offsets = array<i64: -1>
// CHECK-NEXT:    tanh {{.*}} array<i64: [[A:[0-9]+]]>
// CHECK-NEXT:    negate {{.*}} array<i64: [[A]]>
// CHECK-NEXT:    reshape {{.*}} array<i64: [[A]]>
// CHECK-NOT:     array<i64: [[A]]>
func.func @chain(%x: tensor<4xf32>) -> tensor<2x2xf32> {
  %0 = stablehlo.tanh %x : tensor<4xf32>
  %1 = stablehlo.negate %0 : tensor<4xf32>
  %2 = stablehlo.reshape %1 : (tensor<4xf32>) -> tensor<2x2xf32>
  %3 = stablehlo.dot_general %2, %2, contracting_dims = [1] x [0] : (tensor<2x2xf32>, tensor<2x2xf32>) -> tensor<2x2xf32>
  return %3 : tensor<2x2xf32>
}

// -----

// %0 dies at the negation, but its view lives on.
// CHECK-LABEL: func @live_view
// CHECK-SAME:    size = 128 : i64
func.func @live_view(%x: tensor<4xf32>) -> (tensor<4xf32>, tensor<2x2xf32>) {
  %0 = stablehlo.tanh %x : tensor<4xf32>
  %1 = stablehlo.reshape %0 : (tensor<4xf32>) -> tensor<2x2xf32>
  %2 = stablehlo.negate %0 : tensor<4xf32>
  return %2, %1 : tensor<4xf32>, tensor<2x2xf32>
}

// -----

// Each result ends up in its argument, though it was computed in the other.
// CHECK-LABEL: func @aliased
// CHECK-SAME:    argument_offsets = array<i64: [[X:[0-9]+]], [[Y:[0-9]+]]>, meshir.result_offsets = array<i64: [[Y]], [[X]]>
func.func @aliased(%x: tensor<4xf32> {tf.aliasing_output = 1 : i32}, %y: tensor<4xf32> {tf.aliasing_output = 0 : i32}) -> (tensor<4xf32>, tensor<4xf32>) {
  %0 = stablehlo.tanh %x : tensor<4xf32>
  %1 = stablehlo.tanh %y : tensor<4xf32>
  return %0, %1 : tensor<4xf32>, tensor<4xf32>
}

// -----

// The donated cache is updated in place through the loop, and the weights are never copied.
// CHECK-LABEL: func @cache
// CHECK-SAME:    argument_offsets = array<i64: [[CACHE:[0-9]+]], -1, -1>, meshir.result_offsets = array<i64: [[CACHE]]>
// CHECK:         while{{.*}} meshir.offsets = array<i64: {{[0-9]+}}, [[CACHE]], -1>
// CHECK:         dynamic_update_slice {{.*}} array<i64: [[CACHE]]>
func.func @cache(%cache: tensor<256xi32> {jax.buffer_donor = true}, %w: tensor<1xi32>, %n: tensor<i32>) -> tensor<256xi32> {
  %0:3 = stablehlo.while(%i = %n, %c = %cache, %same = %w) : tensor<i32>, tensor<256xi32>, tensor<1xi32>
  cond {
    %more = stablehlo.compare LE, %i, %n : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %more : tensor<i1>
  } do {
    %new = stablehlo.dynamic_update_slice %c, %same, %i : (tensor<256xi32>, tensor<1xi32>, tensor<i32>) -> tensor<256xi32>
    %next = stablehlo.add %i, %n : tensor<i32>
    stablehlo.return %next, %new, %same : tensor<i32>, tensor<256xi32>, tensor<1xi32>
  }
  return %0#1 : tensor<256xi32>
}

// -----

// A function has a row of offsets for each call.
// CHECK-LABEL: func @main
// CHECK:         call @step{{.*}}meshir.callee_rows = array<i64: 0>, meshir.offsets = array<i64: [[A:[0-9]+]]>
// CHECK:         call @step{{.*}}meshir.callee_rows = array<i64: 1>, meshir.offsets = array<i64: [[B:[0-9]+]]>
// CHECK:         tanh {{.*}} array<i64: [[A]], [[B]]>
func.func @main(%x: tensor<4xf32>) -> (tensor<4xf32>, tensor<4xf32>) {
  %0 = call @step(%x) : (tensor<4xf32>) -> tensor<4xf32>
  %1 = call @step(%0) : (tensor<4xf32>) -> tensor<4xf32>
  return %0, %1 : tensor<4xf32>, tensor<4xf32>
}
func.func private @step(%x: tensor<4xf32>) -> tensor<4xf32> {
  %0 = stablehlo.tanh %x : tensor<4xf32>
  return %0 : tensor<4xf32>
}

// -----

// A kernel's inner values take no space. It runs in place only if it reads element by element.
// CHECK-LABEL: func @main
// CHECK-SAME:    size = 128 : i64
// CHECK-SAME:    argument_offsets = array<i64: [[X:[0-9]+]]>
// CHECK-NEXT:    composite {{.*}} array<i64: [[X]]>
// CHECK-NOT:     array<i64: [[X]]>
// CHECK:       func private @pointwise
// CHECK-NOT:     meshir.offsets
func.func @main(%x: tensor<4xf32> {jax.buffer_donor = true}) -> tensor<4xf32> {
  %0 = stablehlo.composite "meshir.a" %x {decomposition = @pointwise} : (tensor<4xf32>) -> tensor<4xf32>
  %1 = stablehlo.composite "meshir.b" %0 {decomposition = @mirrored} : (tensor<4xf32>) -> tensor<4xf32>
  return %1 : tensor<4xf32>
}
func.func private @pointwise(%x: tensor<4xf32>) -> tensor<4xf32> {
  %0 = stablehlo.tanh %x : tensor<4xf32>
  %1 = stablehlo.add %0, %x : tensor<4xf32>
  return %1 : tensor<4xf32>
}
func.func private @mirrored(%x: tensor<4xf32>) -> tensor<4xf32> {
  %0 = stablehlo.tanh %x : tensor<4xf32>
  %1 = stablehlo.reverse %0, dims = [0] : tensor<4xf32>
  return %1 : tensor<4xf32>
}

// -----

// A device holds a quarter of each. The second reshape moves data between devices, so it copies.
// CHECK-LABEL: func @sharded
// CHECK-SAME:    size = 512 : i64
// CHECK-SAME:    argument_offsets = array<i64: [[X:[0-9]+]]>
// CHECK-NEXT:    reshape {{.*}} array<i64: [[X]]>
sdy.mesh @mesh = <["x"=4]>
func.func @sharded(%x: tensor<256xf32> {jax.buffer_donor = true, sdy.sharding = #sdy.sharding<@mesh, [{"x"}]>}) -> tensor<8x32xf32> {
  %0 = stablehlo.reshape %x {sdy.sharding = #sdy.sharding_per_value<[<@mesh, [{"x"}, {}]>]>} : (tensor<256xf32>) -> tensor<16x16xf32>
  %1 = stablehlo.reshape %0 {sdy.sharding = #sdy.sharding_per_value<[<@mesh, [{}, {"x"}]>]>} : (tensor<16x16xf32>) -> tensor<8x32xf32>
  return %1 : tensor<8x32xf32>
}

// -----

func.func @dynamic(%n: tensor<1xi32>) -> tensor<?xf32> {
  // expected-error @+1 {{the size in bytes of tensor<?xf32> is not known}}
  %0 = stablehlo.dynamic_iota %n, dim = 0 : (tensor<1xi32>) -> tensor<?xf32>
  return %0 : tensor<?xf32>
}

// -----

func.func @endless() {
  // expected-error @+1 {{is recursive, so the memory that @endless needs is unknown}}
  call @endless() : () -> ()
  return
}

// -----

// expected-error @+1 {{has 1 result, but argument 0 has tf.aliasing_output = 1 : i32}}
func.func @no_such_result(%x: tensor<f32> {tf.aliasing_output = 1 : i32}) -> tensor<f32> {
  return %x : tensor<f32>
}

// -----

// expected-error @+1 {{aliases result 0 to arguments 0 and 1}}
func.func @twice(%x: tensor<f32> {tf.aliasing_output = 0 : i32}, %y: tensor<f32> {tf.aliasing_output = 0 : i32}) -> tensor<f32> {
  return %x : tensor<f32>
}

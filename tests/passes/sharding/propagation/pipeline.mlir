// RUN: meshir opt %s --split-input-file --verify-diagnostics --sdy-propagation-pipeline | filecheck %s

// The lower priority number wins, although the other sharding comes first.
// CHECK-LABEL: func @priorities
// CHECK-NEXT:    %sum = stablehlo.add {{.*}} [{"y"}, {}]
sdy.mesh @mesh = <["x"=2, "y"=2, "z"=4]>
func.func @priorities(%a: tensor<8x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}p1, {}]>}, %b: tensor<8x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"y"}p0, {}]>}) -> tensor<8x8xf32> {
  %sum = stablehlo.add %a, %b : tensor<8x8xf32>
  return %sum : tensor<8x8xf32>
}

// -----

// CHECK-LABEL: func @reshape_cuts_an_axis
// CHECK-NEXT:    stablehlo.reshape {{.*}} [{"z":(1)2}, {"z":(2)2}, {}]
sdy.mesh @mesh = <["x"=2, "y"=2, "z"=4]>
func.func @reshape_cuts_an_axis(%a: tensor<8x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"z"}, {}]>}) -> tensor<2x4x8xf32> {
  %0 = stablehlo.reshape %a : (tensor<8x8xf32>) -> tensor<2x4x8xf32>
  return %0 : tensor<2x4x8xf32>
}

// -----

// Each call is sharded on its own, equal copies merge, and names survive.
// CHECK-LABEL: func @main
// CHECK-NEXT:    %first = call @twice(%a)
// CHECK-NEXT:    %second = call @twice_0(%b)
// CHECK-NEXT:    %third = call @twice(%a)
// CHECK-DAG:   func private @twice(%in: tensor<8x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}, {}]>})
// CHECK-DAG:     %out = stablehlo.add
// CHECK-DAG:   func private @twice_0(%in: tensor<8x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"y"}, {}]>})
// CHECK-NOT:   func private @twice
sdy.mesh @mesh = <["x"=2, "y"=2, "z"=4]>
func.func @main(%a: tensor<8x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}, {}]>}, %b: tensor<8x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"y"}, {}]>}) -> (tensor<8x8xf32>, tensor<8x8xf32>, tensor<8x8xf32>) {
  %first = call @twice(%a) : (tensor<8x8xf32>) -> tensor<8x8xf32>
  %second = call @twice(%b) : (tensor<8x8xf32>) -> tensor<8x8xf32>
  %third = call @twice(%a) : (tensor<8x8xf32>) -> tensor<8x8xf32>
  return %first, %second, %third : tensor<8x8xf32>, tensor<8x8xf32>, tensor<8x8xf32>
}
func.func private @twice(%in: tensor<8x8xf32>) -> tensor<8x8xf32> {
  %out = stablehlo.add %in, %in : tensor<8x8xf32>
  return %out : tensor<8x8xf32>
}

// -----

// The operand takes the manual axis, and the body only the free one.
// CHECK-LABEL: func @manual(%a: tensor<8x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"x", "y"}, {}]>})
// CHECK:         stablehlo.negate {{.*}} [{"y"}, {}]
sdy.mesh @mesh = <["x"=2, "y"=2, "z"=4]>
func.func @manual(%a: tensor<8x8xf32>) -> (tensor<8x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"x", "y"}, {}]>}) {
  %0 = sdy.manual_computation(%a) in_shardings=[<@mesh, [{"x", ?}, {}]>] out_shardings=[<@mesh, [{"x", ?}, {}]>] manual_axes={"x"} (%local: tensor<4x8xf32>) {
    %1 = stablehlo.negate %local : tensor<4x8xf32>
    sdy.return %1 : tensor<4x8xf32>
  } : (tensor<8x8xf32>) -> tensor<8x8xf32>
  return %0 : tensor<8x8xf32>
}

// -----

// jaxlib refuses a named computation here, and crashes on a priority in dead code.
// CHECK-LABEL: func @main
// CHECK-NEXT:    {{call @block|named_computation<"block">}}(%a) {{.*}} [{"x"}, {}]
// CHECK-NEXT:    return
sdy.mesh @mesh = <["x"=2, "y"=2, "z"=4]>
func.func @main(%a: tensor<8x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}, {}]>}) -> tensor<8x8xf32> {
  %dead = stablehlo.abs %a {sdy.sharding = #sdy.sharding_per_value<[<@mesh, [{"y"}p1, {}]>]>} : tensor<8x8xf32>
  %0 = sdy.named_computation<"block">(%a) (%in: tensor<8x8xf32>) {
    sdy.return %in : tensor<8x8xf32>
  } : (tensor<8x8xf32>) -> tensor<8x8xf32>
  return %0 : tensor<8x8xf32>
}

// -----

// Without a @main, every public function is an entry, and a declaration stays opaque.
// CHECK: func @second(%a: tensor<8x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{}, {"y"}]>})
// CHECK: func @first(%a: tensor<8x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}, {}]>}) -> tensor<8x8xf32> {
// CHECK: func private @outside(tensor<8x8xf32>) -> tensor<8x8xf32>
sdy.mesh @mesh = <["x"=2, "y"=2, "z"=4]>
func.func @first(%a: tensor<8x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}, {}]>}) -> tensor<8x8xf32> {
  %0 = call @outside(%a) : (tensor<8x8xf32>) -> tensor<8x8xf32>
  return %0 : tensor<8x8xf32>
}
func.func @second(%a: tensor<8x8xf32>) -> (tensor<8x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{}, {"y"}]>}) {
  return %a : tensor<8x8xf32>
}
func.func private @outside(tensor<8x8xf32>) -> tensor<8x8xf32>

// -----

sdy.mesh @mesh = <["x"=2, "y"=2, "z"=4]>
func.func @groups(%a: tensor<8x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}, {}]>}, %b: tensor<8x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"y"}, {}]>}) {
  // expected-warning @+1 {{has members with different shardings}}
  sdy.sharding_group %a group_id=7 : tensor<8x8xf32>
  sdy.sharding_group %b group_id=7 : tensor<8x8xf32>
  return
}

// -----

func.func @main(%a: tensor<8x8xf32>) -> tensor<8x8xf32> {
  // expected-error @+1 {{is recursive: @main ends up calling itself}}
  %0 = call @main(%a) : (tensor<8x8xf32>) -> tensor<8x8xf32>
  return %0 : tensor<8x8xf32>
}

// -----

func.func @dynamic(%a: tensor<?xf32>) -> tensor<?xf32> {
  // expected-error @+1 {{gives tensor<?xf32>, but sharding propagation needs static shapes}}
  %0 = stablehlo.abs %a : tensor<?xf32>
  return %0 : tensor<?xf32>
}

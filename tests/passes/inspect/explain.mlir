// RUN: meshir explain %s sum | filecheck %s --check-prefix=CONFLICT
// RUN: meshir explain %s closed | filecheck %s --check-prefix=CLOSED
// RUN: meshir explain %s beyond | filecheck %s --check-prefix=BARRIER
// RUN: meshir explain %s opaque | filecheck %s --check-prefix=RULE
// RUN: meshir explain %s outer | filecheck %s --check-prefix=USED
// RUN: meshir explain %s result0 | filecheck %s --check-prefix=DROP
// RUN: meshir explain %s @twice:%t | filecheck %s --check-prefix=CALLS
// RUN: meshir explain %s ones | filecheck %s --check-prefix=CONSTANT
// RUN: meshir explain %s carry | filecheck %s --check-prefix=LOOP
// RUN: meshir explain %s member | filecheck %s --check-prefix=GROUP
// RUN: meshir explain %s local | filecheck %s --check-prefix=MANUAL
// RUN: meshir explain %s dead | filecheck %s --check-prefix=DEAD
// RUN: meshir explain %s passed | filecheck %s --check-prefix=INLINED
// RUN: meshir explain %s never | filecheck %s --check-prefix=NEVER

sdy.mesh @mesh = <["x"=2, "y"=2]>

// CALLS: called by func.call @twice
// CALLS-NEXT: and 1 more call with the same sharding
// CALLS-NEXT: sharding <@mesh, [{"x"}, {}]>
// CALLS: called by func.call @twice
// CALLS-NEXT: sharding <@mesh, [{"y"}, {}]>
func.func private @twice(%t: tensor<8x8xf32>) -> tensor<8x8xf32> {
  %r = stablehlo.custom_call @sink(%t) : (tensor<8x8xf32>) -> tensor<8x8xf32>
  return %r : tensor<8x8xf32>
}

func.func private @same(%s: tensor<8x8xf32>) -> tensor<8x8xf32> {
  return %s : tensor<8x8xf32>
}

// NEVER: nothing calls @unused
func.func private @unused(%never: tensor<8xf32>) {
  return
}

func.func @main(
    %a: tensor<8x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}, {}]>},
    %b: tensor<8x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"y"}, {}]>},
    %c: tensor<8x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{}, {"x"}]>},
    %odd: tensor<3xf32>, %member: tensor<8x8xf32>, %go: tensor<i1>)
    -> (tensor<3xf32>, tensor<8x8xf32>, tensor<8x8xf32>, tensor<8x8xf32>, tensor<8x8xf32>, tensor<8x8xf32>, tensor<8x8xf32>, tensor<8x8xf32>, tensor<8x8xf32>) {
  // CONFLICT: dimension 0 (size 8): not split
  // CONFLICT-NEXT: "x" on dimension 0 of %a stops at stablehlo.add: a conflict with "y" on dimension 0 of %b
  // CONFLICT-NEXT: "x" is written in the annotation on %a
  // CONFLICT-NEXT: "y" is written in the annotation on %b
  // CONFLICT-NEXT: dimension 1
  %sum = stablehlo.add %a, %b : tensor<8x8xf32>

  // CLOSED: "x" on dimension 0 of %a stops at stablehlo.abs: the dimension is closed
  // CLOSED-NEXT: the constraint %whole closes it
  // CLOSED: dimension 1 (size 8): not split
  // CLOSED-NEXT: it is closed by the constraint %whole
  %closed = stablehlo.abs %a : tensor<8x8xf32>
  %whole = sdy.sharding_constraint %closed <@mesh, [{}, {}]> : tensor<8x8xf32>

  // BARRIER: it is tied to dimension 0 of %wall, 1 op away
  // BARRIER-NEXT: "x" on dimension 0 of %a stops at sdy.propagation_barrier: it is a barrier that allows BACKWARD
  // BARRIER: nothing reaches it: it is tied to dimension 1 of %a, 2 ops away, closed by the annotation on %a
  %wall = sdy.propagation_barrier %a allowed_direction=BACKWARD : tensor<8x8xf32>
  %beyond = stablehlo.abs %wall : tensor<8x8xf32>

  // RULE: dimension 0 (size 8): not split
  // RULE-NEXT: "x" on dimension 0 of %a stops at stablehlo.custom_call @kernel: the op has no sharding rule
  // RULE: dimension 1 (size 8): not split
  // RULE-NEXT: nothing reaches it
  %opaque = stablehlo.custom_call @kernel(%a) : (tensor<8x8xf32>) -> tensor<8x8xf32>

  // USED: dimension 0 (size 8): split by "x"
  // USED: dimension 1 (size 8): not split
  // USED-NEXT: "x" on dimension 1 of %c stops at stablehlo.dot_general: the axis already splits dimension 0 of %outer
  %outer = stablehlo.dot_general %a, %c, contracting_dims = [1] x [0] : (tensor<8x8xf32>, tensor<8x8xf32>) -> tensor<8x8xf32>

  // DROP: export drops "y": what enters or leaves a function
  // DROP-NEXT: "y" comes from the constraint %padded, dimension 0
  // DROP-NEXT: through return to dimension 0 of result 0 of @main
  %padded = sdy.sharding_constraint %odd <@mesh, [{"y"}]> : tensor<3xf32>

  // INLINED: after inlining and simplifying, it is %b
  // INLINED-NEXT: dimension 0 (size 8): split by "y"
  %passed = func.call @same(%b) : (tensor<8x8xf32>) -> tensor<8x8xf32>

  %0 = func.call @twice(%a) : (tensor<8x8xf32>) -> tensor<8x8xf32>
  %1 = func.call @twice(%b) : (tensor<8x8xf32>) -> tensor<8x8xf32>
  %2 = func.call @twice(%a) : (tensor<8x8xf32>) -> tensor<8x8xf32>

  // CONSTANT: the copy for stablehlo.divide
  // CONSTANT-NEXT: sharding <@mesh, [{"y"}, {}]>
  // CONSTANT: the copy for stablehlo.multiply
  // CONSTANT-NEXT: sharding <@mesh, [{"x"}, {}]>
  %ones = stablehlo.constant dense<1.0> : tensor<8x8xf32>
  %p = stablehlo.multiply %a, %ones : tensor<8x8xf32>
  %q = stablehlo.divide %b, %ones : tensor<8x8xf32>

  // LOOP: it shares one sharding with the result %loop of stablehlo.while
  // LOOP: "x" comes from the annotation on %a, dimension 0
  // LOOP-NEXT: through stablehlo.multiply to dimension 0 of %p
  // LOOP-NEXT: through stablehlo.while to dimension 0 of %loop
  // LOOP-NOT: %carry:
  %loop = stablehlo.while(%carry = %p) : tensor<8x8xf32> cond {
    stablehlo.return %go : tensor<i1>
  } do {
    %next = stablehlo.tanh %carry : tensor<8x8xf32>
    stablehlo.return %next : tensor<8x8xf32>
  }

  // GROUP: it is a member of sharding group 3
  // GROUP: "y" comes from the annotation on %b
  // GROUP: through a sharding group to dimension 0 of %member
  sdy.sharding_group %q group_id=3 : tensor<8x8xf32>
  sdy.sharding_group %member group_id=3 : tensor<8x8xf32>

  // MANUAL: it is a local block, in a computation manual on {"x"}
  // MANUAL: "y" comes from the annotation on %b
  // MANUAL-NEXT: through sdy.manual_computation to dimension 0 of %local
  // MANUAL: 2 blocks of 4x4, each on 2 devices along "x"; along "x", each has its own tensor
  %manual = sdy.manual_computation(%b) in_shardings=[<@mesh, [{?}, {"x"}]>] out_shardings=[<@mesh, [{?}, {"x"}]>] manual_axes={"x"} (%local: tensor<8x4xf32>) {
    sdy.return %local : tensor<8x4xf32>
  } : (tensor<8x8xf32>) -> tensor<8x8xf32>

  // DEAD: nothing needs this value
  %dead = stablehlo.negate %a : tensor<8x8xf32>
  return %padded, %sum, %whole, %beyond, %opaque, %outer, %loop, %q, %manual : tensor<3xf32>, tensor<8x8xf32>, tensor<8x8xf32>, tensor<8x8xf32>, tensor<8x8xf32>, tensor<8x8xf32>, tensor<8x8xf32>, tensor<8x8xf32>, tensor<8x8xf32>
}

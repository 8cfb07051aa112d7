// RUN: meshir opt %s --split-input-file --verify-diagnostics

// Every independent fault is reported, and nothing that merely follows from one.
func.func @first(%input: tensor<4xf32>) -> tensor<4xf32> {
  // expected-error @+1 {{no op 'stablehlo.tahn'; did you mean 'stablehlo.tanh'?}}
  %a = stablehlo.tahn %input : tensor<4xf32>
  // expected-error @+1 {{%inptu is not defined; did you mean %input?}}
  %b = stablehlo.add %a, %inptu : tensor<4xf32>
  // expected-error @+1 {{expected ',', but found '%b'}}
  %c = stablehlo.add %a %b : tensor<4xf32>
  // expected-error @+1 {{'stablehlo.and' op takes booleans or integers}}
  %d = stablehlo.and %c, %c : tensor<4xf32>
  return %d : tensor<4xf32>
}
// expected-error @+1 {{expected a type, but found 'float32'; did you mean 'f32'?}}
func.func private @second(%x: tensor<4xfloat32>) {
  return
}
func.func @third(%x: tensor<4xf32>) -> tensor<4xf32> {
  call @second(%x) : (tensor<4xf32>) -> ()
  // expected-error @+1 {{%x is used as tensor<8xf32>, but has type tensor<4xf32>}}
  %a = stablehlo.negate %x : tensor<8xf32>
  // expected-error @+1 {{%a is defined a second time}}
  %a = stablehlo.negate %x : tensor<4xf32>
  // expected-error @+1 {{expected a value such as %x, but found '}'}}
  return %x,
}

// -----

func.func @constants() {
  // expected-error @+1 {{1 is an integer, but the type is f32; write 1.0}}
  %a = stablehlo.constant dense<1> : tensor<f32>
  // expected-error @+1 {{300 is out of range for i8}}
  %b = stablehlo.constant dense<300> : tensor<i8>
  // expected-error @+1 {{the literal has shape [2], but the type is tensor<3xi32>}}
  %c = stablehlo.constant dense<[1, 2]> : tensor<3xi32>
  // expected-error @+1 {{the items of this list differ in shape: [1] and [2]}}
  %d = stablehlo.constant dense<[[1, 2], [3]]> : tensor<2x2xi32>
  // expected-error @+1 {{the string holds 3 bytes, but tensor<2xi32> takes 8}}
  %e = stablehlo.constant dense<"0x010203"> : tensor<2xi32>
  // expected-error @+1 {{needs a tensor type with a static shape}}
  %f = stablehlo.constant dense<1> : tensor<?xi32>
  return
}

// -----

func.func @names(%x: tensor<f32>, %i: tensor<i32>) {
  // expected-error @+1 {{has 1 result, but names 2}}
  %a:2 = stablehlo.negate %x : tensor<f32>
  %b = "stablehlo.case"(%i) ({
    %inner = stablehlo.negate %x : tensor<f32>
    stablehlo.return %inner : tensor<f32>
  }) : (tensor<i32>) -> tensor<f32>
  // expected-error @+1 {{%inner is not visible outside its region}}
  %c = stablehlo.negate %inner : tensor<f32>
  // expected-error @+1 {{%b has no result #1; it has 1}}
  %d = stablehlo.negate %b#1 : tensor<f32>
  // expected-error @+1 {{'negate' is not an op; did you mean 'stablehlo.negate'?}}
  %e = negate %x : tensor<f32>
  // expected-error @+1 {{use --allow-unregistered-dialect}}
  "acme.launch"() : () -> ()
  // expected-error @+1 {{has no custom form}}
  %f = stablehlo.case %i
  // expected-error @+1 {{the alias #nowhere is not defined}}
  return loc(#nowhere)
}

// -----

func.func @misspelt_property(%x: tensor<2xf32>) {
  // expected-error @+1 {{has no property 'is_stabel'; did you mean 'is_stable'?}}
  %a = "stablehlo.sort"(%x) <{is_stabel = true}> ({
  ^bb0(%p: tensor<f32>, %q: tensor<f32>):
    %less = stablehlo.compare LT, %p, %q : (tensor<f32>, tensor<f32>) -> tensor<i1>
    stablehlo.return %less : tensor<i1>
  }) : (tensor<2xf32>) -> tensor<2xf32>
  return
}

// -----

// expected-error @+1 {{the sdy dialect has no attribute 'shardng'; did you mean 'sharding'?}}
module attributes {a.b = #sdy.shardng<@mesh, []>} {}

// -----

module attributes {a.b = #stablehlo.gather<
    offset_dims = [0],
    // expected-error @+1 {{has no field 'index_vector_dims'; did you mean 'index_vector_dim'?}}
    index_vector_dims = 1>} {}

// -----

func.func @wrong_kind_in_a_dictionary(%x: tensor<f32>) {
  stablehlo.custom_call @f(%x)
      // expected-error @+1 {{attribute 'has_side_effect' must be true or false, but is "yes"}}
      {has_side_effect = "yes"} : (tensor<f32>) -> ()
  return
}

// -----

func.func @upstream(%x: f32) {
  // expected-error @+1 {{meshir does not implement 'arith.negf'}}
  %y = "arith.negf"(%x) : (f32) -> f32
  return
}

// -----

func.func @hints(%x: tensor<4xf32>) {
  // expected-note @unknown {{the op is written: stablehlo.transpose %x, dims = PERMUTATION : (OPERAND_TYPES) -> RESULT_TYPES}}
  // expected-error @+1 {{expected ',', but found 'dims'}}
  %a = stablehlo.transpose %x dims = [0] : (tensor<4xf32>) -> tensor<4xf32>
  // expected-error @+1 {{as in (tensor<4xf32>) -> tensor<4xf32>, not a single type}}
  %b = stablehlo.transpose %x, dims = [0] : tensor<4xf32>
  // expected-error @+1 {{did you mean "data"?}}
  %c = sdy.sharding_constraint %x <@mesh, [{data}]> : tensor<4xf32>
  // expected-error @+1 {{the form is tensor<4x8xf32>}}
  %d = stablehlo.abs %x : tensor<4, f32>
  // expected-error @+1 {{write dense<1.0>}}
  %e = stablehlo.constant 1.0 : tensor<f32>
  return
}

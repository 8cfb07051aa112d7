// RUN: meshir opt %s --split-input-file --verify-diagnostics --allow-unregistered-dialect

func.func @use_before_definition(%x: tensor<f32>) -> tensor<f32> {
  // expected-error @+1 {{operand 0 (%b) is used before it is defined}}
  %a = stablehlo.negate %b : tensor<f32>
  // expected-note @+1 {{defined here}}
  %b = stablehlo.negate %x : tensor<f32>
  return %a : tensor<f32>
}

// -----

func.func @own_result() -> tensor<f32> {
  // expected-error @+1 {{is used before it is defined}}
  %a = stablehlo.negate %a : tensor<f32>
  return %a : tensor<f32>
}

// -----

func.func @isolation(%x: tensor<f32>) -> tensor<f32> {
  %y = sdy.named_computation<"f">() () {
    // expected-error @+1 {{is defined outside the enclosing 'sdy.named_computation'}}
    sdy.return %x : tensor<f32>
  } : () -> tensor<f32>
  return %y : tensor<f32>
}

// -----

func.func @no_terminator(%x: tensor<f32>) {
  // expected-error @+1 {{add a return after it}}
  %a = stablehlo.negate %x : tensor<f32>
}

// -----

func.func @early_terminator(%x: tensor<f32>) {
  // expected-error @+1 {{must be the last op in its block}}
  "func.return"() : () -> ()
  %a = stablehlo.negate %x : tensor<f32>
  return
}

// -----

func.func @wrong_return(%x: tensor<f32>) -> tensor<i32> {
  // expected-error @+1 {{returns tensor<f32> as value 0, but @wrong_return returns tensor<i32>}}
  return %x : tensor<f32>
}

// -----

func.func private @layer()
// expected-error @+1 {{defines @layer a second time}}
func.func private @layer()
func.func @calls(%x: tensor<f32>) {
  // expected-error @+1 {{calls @layr, which is not a function of this module; did you mean @layer?}}
  call @layr() : () -> ()
  // expected-error @+1 {{passes 1 argument, but @layer takes 0}}
  call @layer(%x) : (tensor<f32>) -> ()
  return
}

// -----

func.func @fields(%x: tensor<2xf32>) {
  // expected-error @+1 {{takes 2 operands, but has 1}}
  %a = "stablehlo.add"(%x) : (tensor<2xf32>) -> tensor<2xf32>
  // expected-error @+1 {{requires the attribute 'permutation'}}
  %b = "stablehlo.transpose"(%x) : (tensor<2xf32>) -> tensor<2xf32>
  // expected-error @+1 {{attribute 'permutation' must be an array<i64: ...>, but is [0]}}
  %c = "stablehlo.transpose"(%x) <{permutation = [0]}> : (tensor<2xf32>) -> tensor<2xf32>
  return
}

// -----

func.func @one_branch_does_not_dominate_the_join(%x: tensor<f32>) -> tensor<f32> {
  "test.branch"()[^left, ^right] : () -> ()
^left:
  %a = stablehlo.negate %x : tensor<f32>
  "test.jump"()[^join] : () -> ()
^right:
  "test.jump"()[^join] : () -> ()
^join:
  // expected-error @+1 {{where its definition does not dominate}}
  return %a : tensor<f32>
}

// -----

func.func @a_later_block_may_dominate(%x: tensor<f32>) -> tensor<f32> {
  "test.jump"()[^first] : () -> ()
^second:
  return %a : tensor<f32>
^first:
  %a = stablehlo.negate %x : tensor<f32>
  "test.jump"()[^second] : () -> ()
}

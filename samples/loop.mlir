// Shardings cross calls and loops. A loop-carried value has one sharding in every iteration.
sdy.mesh @mesh = <["data"=4]>

func.func @main(%x: tensor<8x4xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"data"}, {}]>},
                %w: tensor<4x4xf32>) -> tensor<8x4xf32> {
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %steps, %y = stablehlo.while(%step = %zero, %state = %x) : tensor<i32>, tensor<8x4xf32>
  cond {
    %three = stablehlo.constant dense<3> : tensor<i32>
    %more = stablehlo.compare LT, %step, %three : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %more : tensor<i1>
  } do {
    %one = stablehlo.constant dense<1> : tensor<i32>
    %next_step = stablehlo.add %step, %one : tensor<i32>
    %next_state = func.call @layer(%state, %w) : (tensor<8x4xf32>, tensor<4x4xf32>) -> tensor<8x4xf32>
    stablehlo.return %next_step, %next_state : tensor<i32>, tensor<8x4xf32>
  }
  return %y : tensor<8x4xf32>
}

func.func private @layer(%input: tensor<8x4xf32>, %weights: tensor<4x4xf32>) -> tensor<8x4xf32> {
  %mixed = stablehlo.dot_general %input, %weights, contracting_dims = [1] x [0] : (tensor<8x4xf32>, tensor<4x4xf32>) -> tensor<8x4xf32>
  %output = stablehlo.tanh %mixed : tensor<8x4xf32>
  return %output : tensor<8x4xf32>
}

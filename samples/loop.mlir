// Shardings cross calls and loops. A loop-carried value has one sharding in every iteration.
sdy.mesh @mesh = <["data"=4]>

func.func @main(%x: tensor<8x4xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"data"}, {}]>},
                %w: tensor<4x4xf32>) -> tensor<8x4xf32> {
  %y = stablehlo.while(%state = %x) for %step in range(3) {
    %next_state = call @layer(%state, %w)
    return %next_state
  }
  return %y
}

func.func private @layer(%input: tensor<8x4xf32>, %weights: tensor<4x4xf32>) -> tensor<8x4xf32> {
  %mixed = stablehlo.dot_general %input, %weights, contracting_dims = [1] x [0]
  %output = stablehlo.tanh %mixed
  return %output
}

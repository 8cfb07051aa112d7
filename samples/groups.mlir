// Sharding groups tie together values that no data flows between.
sdy.mesh @mesh = <["x"=2, "y"=2]>

func.func @main(%weights: tensor<8x4xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}, {"y"}]>})
    -> tensor<8x4xf32> {
  // Nothing links %momentum to %weights, so without the group it would be replicated.
  %momentum = stablehlo.constant dense<0.0> : tensor<8x4xf32>
  sdy.sharding_group %weights group_id=0
  sdy.sharding_group %momentum group_id=0
  return %momentum
}

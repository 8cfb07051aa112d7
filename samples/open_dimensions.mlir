// Open and closed dimensions. Propagation may add axes to a dimension with a `?`, and no other.
sdy.mesh @mesh = <["x"=2, "y"=2]>

func.func @main(
    %a: tensor<8x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}, {"y"}]>},
    // Gains "y" from %a.
    %open: tensor<8x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}, {?}]>},
    // Stays as it is written.
    %closed: tensor<8x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}, {}]>},
    // Gains "x", but `replicated` keeps "y" out of every dimension.
    %no_y: tensor<8x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{?}, {?}], replicated={"y"}>}
) -> tensor<8x8xf32> {
  %sum = stablehlo.add %a, %open
  %product = stablehlo.multiply %sum, %closed
  %y = stablehlo.subtract %product, %no_y
  return %y
}

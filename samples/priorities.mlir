// Priorities settle conflicts: p0 propagates through the whole program before p1 starts.
sdy.mesh @mesh = <["x"=4]>

// %a and %b want "x" on different dimensions. Swap p0 and p1, and the sum is split by rows.
func.func @main(
    %a: tensor<8x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}p1, {}]>},
    %b: tensor<8x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{}, {"x"}p0]>}) -> tensor<8x8xf32> {
  %sum = stablehlo.add %a, %b
  return %sum
}

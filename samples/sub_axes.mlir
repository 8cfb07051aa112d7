// Sub-axes let a reshape keep every element on its device.
sdy.mesh @mesh = <["x"=4]>

func.func @main(%flat: tensor<8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}]>}) -> tensor<8xf32> {
  // Two rows cannot be split four ways, so "x" splits in two: "x":(1)2 takes the rows, and
  // "x":(2)2 the columns. "x":(m)k is the piece of size k that has a piece of size m before it.
  %grid = stablehlo.reshape %flat -> tensor<2x4xf32>
  %squares = stablehlo.multiply %grid, %grid
  // The pieces join up again.
  %y = stablehlo.reshape %squares -> tensor<8xf32>
  return %y
}

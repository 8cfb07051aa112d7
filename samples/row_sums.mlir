// Sums each row on a 2x2 mesh. Each device holds two numbers, so it is easy to follow by hand:
//   meshir run samples/row_sums.mlir --value "x=[[1,2],[3,4],[5,6],[7,8]]"
sdy.mesh @mesh = <["rows"=2, "columns"=2]>

func.func @main(%x: tensor<4x2xf32>) -> tensor<4xf32> {
  %sums = sdy.manual_computation(%x)
      in_shardings=[<@mesh, [{"rows"}, {"columns"}]>]
      out_shardings=[<@mesh, [{"rows"}], replicated={"columns"}>]
      manual_axes={"rows", "columns"} (%block) {
    %column = stablehlo.reshape %block -> tensor<2xf32>
    // Devices 0 and 1 add up the upper rows, and devices 2 and 3 the lower ones.
    %total = stablehlo.all_reduce %column applies stablehlo.add over {"columns"}
    return %total
  }
  return %sums
}

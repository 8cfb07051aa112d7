// A manual computation is a per-device program: local shapes, and collectives written out.
sdy.mesh @mesh = <["model"=4]>

func.func @main(%x: tensor<8x16xf32>, %w: tensor<16x4xf32>) -> tensor<8x4xf32> {
  // Each device gets a quarter of the contracted dimension: 16 / 4 = 4.
  %y = sdy.manual_computation(%x, %w)
      in_shardings=[<@mesh, [{}, {"model"}]>, <@mesh, [{"model"}, {}]>]
      out_shardings=[<@mesh, [{}, {}], replicated={"model"}>]
      manual_axes={"model"} (%x_part, %w_part) {
    %partial = stablehlo.dot_general %x_part, %w_part, contracting_dims = [1] x [0]
    // The result is declared replicated, so the partial sums must be added up.
    %total = stablehlo.all_reduce %partial applies stablehlo.add over {"model"}
    return %total
  }
  return %y
}

// Manual computations nest, each over axes of its own. Axes that are not manual are free:
// propagation carries them in and out.
sdy.mesh @mesh = <["data"=2, "model"=2]>

func.func @main(%x: tensor<8x16xf32>) -> tensor<8x16xf32> {
  // Manual over "data" only, so the body sees 8 / 2 rows and all 16 columns.
  %y = sdy.manual_computation(%x)
      in_shardings=[<@mesh, [{"data"}, {?}]>] out_shardings=[<@mesh, [{"data"}, {?}]>]
      manual_axes={"data"} (%rows) {
    %waves = stablehlo.sine %rows
    // "data" is used up and may not be named in here. "model" spreads from here to %x and %y.
    %inner = sdy.manual_computation(%waves)
        in_shardings=[<@mesh, [{}, {"model"}]>] out_shardings=[<@mesh, [{}, {"model"}]>]
        manual_axes={"model"} (%block) {
      %squares = stablehlo.multiply %block, %block
      return %squares
    }
    return %inner
  }
  return %y
}

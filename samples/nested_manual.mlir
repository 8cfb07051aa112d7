// Manual computations nest, each over axes of its own. Axes that are not manual are free:
// propagation carries them in and out.
sdy.mesh @mesh = <["data"=2, "model"=2]>

func.func @main(%x: tensor<8x16xf32>) -> tensor<8x16xf32> {
  // Manual over "data" only, so the body sees 8 / 2 rows and all 16 columns.
  %y = sdy.manual_computation(%x)
      in_shardings=[<@mesh, [{"data"}, {?}]>] out_shardings=[<@mesh, [{"data"}, {?}]>]
      manual_axes={"data"} (%rows: tensor<4x16xf32>) {
    %waves = stablehlo.sine %rows : tensor<4x16xf32>
    // "data" is used up and may not be named in here. "model" spreads from here to %x and %y.
    %inner = sdy.manual_computation(%waves)
        in_shardings=[<@mesh, [{}, {"model"}]>] out_shardings=[<@mesh, [{}, {"model"}]>]
        manual_axes={"model"} (%block: tensor<4x8xf32>) {
      %squares = stablehlo.multiply %block, %block : tensor<4x8xf32>
      sdy.return %squares : tensor<4x8xf32>
    } : (tensor<4x16xf32>) -> tensor<4x16xf32>
    sdy.return %inner : tensor<4x16xf32>
  } : (tensor<8x16xf32>) -> tensor<8x16xf32>
  return %y : tensor<8x16xf32>
}

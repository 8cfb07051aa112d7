// A collective matmul. In place of gathering %x, the two devices swap their halves of it,
// and can multiply one half while the other is on its way.
sdy.mesh @mesh = <["ring"=2]>

func.func @main(%x: tensor<8x16xf32>, %w: tensor<16x8xf32>) -> tensor<8x8xf32> {
  %y = sdy.manual_computation(%x, %w)
      in_shardings=[<@mesh, [{}, {"ring"}]>, <@mesh, [{}, {"ring"}]>]
      out_shardings=[<@mesh, [{}, {"ring"}]>]
      manual_axes={"ring"}
      (%mine: tensor<8x8xf32>, %columns: tensor<16x4xf32>) {
    %theirs = "stablehlo.collective_permute"(%mine) <{
        source_target_pairs = dense<[[0, 1], [1, 0]]> : tensor<2x2xi64>,
        channel_handle = #stablehlo.channel_handle<handle = 1, type = 1>}>
        : (tensor<8x8xf32>) -> tensor<8x8xf32>

    // The half of %x on device d meets the rows of %w that start at 8 * d.
    %device = stablehlo.partition_id : tensor<ui32>
    %zero = stablehlo.constant dense<0> : tensor<ui32>
    %half = stablehlo.constant dense<8> : tensor<ui32>
    %my_start = stablehlo.multiply %device, %half : tensor<ui32>
    %their_start = stablehlo.subtract %half, %my_start : tensor<ui32>
    %my_rows = stablehlo.dynamic_slice %columns, %my_start, %zero, sizes = [8, 4] : (tensor<16x4xf32>, tensor<ui32>, tensor<ui32>) -> tensor<8x4xf32>
    %their_rows = stablehlo.dynamic_slice %columns, %their_start, %zero, sizes = [8, 4] : (tensor<16x4xf32>, tensor<ui32>, tensor<ui32>) -> tensor<8x4xf32>

    %first = stablehlo.dot_general %mine, %my_rows, contracting_dims = [1] x [0] : (tensor<8x8xf32>, tensor<8x4xf32>) -> tensor<8x4xf32>
    %second = stablehlo.dot_general %theirs, %their_rows, contracting_dims = [1] x [0] : (tensor<8x8xf32>, tensor<8x4xf32>) -> tensor<8x4xf32>
    %sum = stablehlo.add %first, %second : tensor<8x4xf32>
    sdy.return %sum : tensor<8x4xf32>
  } : (tensor<8x16xf32>, tensor<16x8xf32>) -> tensor<8x8xf32>
  return %y : tensor<8x8xf32>
}

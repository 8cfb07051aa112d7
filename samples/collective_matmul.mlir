// A collective matmul. In place of gathering %x, the two devices swap their halves of it,
// and can multiply one half while the other is on its way.
sdy.mesh @mesh = <["ring"=2]>

func.func @main(%x: tensor<8x16xf32>, %w: tensor<16x8xf32>) -> tensor<8x8xf32> {
  %y = sdy.manual_computation(%x, %w)
      in_shardings=[<@mesh, [{}, {"ring"}]>, <@mesh, [{}, {"ring"}]>]
      out_shardings=[<@mesh, [{}, {"ring"}]>]
      manual_axes={"ring"} (%mine, %columns) {
    %theirs = stablehlo.collective_permute %mine, shift = 1 over {"ring"}

    // The half of %x on device d meets the rows of %w that start at 8 * d.
    %device = stablehlo.partition_id over {"ring"}
    %zero = stablehlo.constant dense<0> : tensor<i32>
    %half = stablehlo.constant dense<8> : tensor<i32>
    %my_start = stablehlo.multiply %device, %half
    %their_start = stablehlo.subtract %half, %my_start
    %my_rows = stablehlo.dynamic_slice %columns, %my_start, %zero, sizes = [8, 4]
    %their_rows = stablehlo.dynamic_slice %columns, %their_start, %zero, sizes = [8, 4]

    %first = stablehlo.dot_general %mine, %my_rows, contracting_dims = [1] x [0]
    %second = stablehlo.dot_general %theirs, %their_rows, contracting_dims = [1] x [0]
    %sum = stablehlo.add %first, %second
    return %sum
  }
  return %y
}

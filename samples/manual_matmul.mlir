// A manual computation is a per-device program: local shapes, and collectives written out.
sdy.mesh @mesh = <["model"=4]>

func.func @main(%x: tensor<8x16xf32>, %w: tensor<16x4xf32>) -> tensor<8x4xf32> {
  // Each device gets a quarter of the contracted dimension: 16 / 4 = 4.
  %y = sdy.manual_computation(%x, %w)
      in_shardings=[<@mesh, [{}, {"model"}]>, <@mesh, [{"model"}, {}]>]
      out_shardings=[<@mesh, [{}, {}], replicated={"model"}>]
      manual_axes={"model"}
      (%x_part: tensor<8x4xf32>, %w_part: tensor<4x4xf32>) {
    %partial = stablehlo.dot_general %x_part, %w_part, contracting_dims = [1] x [0] : (tensor<8x4xf32>, tensor<4x4xf32>) -> tensor<8x4xf32>
    // The result is declared replicated, so the partial sums must be added up.
    %total = "stablehlo.all_reduce"(%partial) <{
        replica_groups = dense<[[0, 1, 2, 3]]> : tensor<1x4xi64>, use_global_device_ids,
        channel_handle = #stablehlo.channel_handle<handle = 1, type = 1>}> ({
    ^bb0(%a: tensor<f32>, %b: tensor<f32>):
      %sum = stablehlo.add %a, %b : tensor<f32>
      stablehlo.return %sum : tensor<f32>
    }) : (tensor<8x4xf32>) -> tensor<8x4xf32>
    sdy.return %total : tensor<8x4xf32>
  } : (tensor<8x16xf32>, tensor<16x4xf32>) -> tensor<8x4xf32>
  return %y : tensor<8x4xf32>
}

// Shardings on a signature. Only the inputs are annotated, and propagation does the rest:
//
//   meshir-opt samples/mlp.mlir --sdy-propagation-pipeline
//
// A mesh names the axes of a grid of devices: here 2 x 4 of them.
sdy.mesh @mesh = <["data"=2, "model"=4]>

// A sharding lists, for each dimension, the axes that split it. `{}` leaves a dimension whole.
func.func @main(
    %x: tensor<16x32xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"data"}, {}]>},
    %w_up: tensor<32x64xf32> {sdy.sharding = #sdy.sharding<@mesh, [{}, {"model"}]>},
    %w_down: tensor<64x32xf32>) -> tensor<16x32xf32> {
  %hidden = stablehlo.dot_general %x, %w_up, contracting_dims = [1] x [0] : (tensor<16x32xf32>, tensor<32x64xf32>) -> tensor<16x64xf32>
  %active = stablehlo.tanh %hidden : tensor<16x64xf32>
  // "model" reaches %w_down backwards, through the dimension that it contracts with %active.
  %y = stablehlo.dot_general %active, %w_down, contracting_dims = [1] x [0] : (tensor<16x64xf32>, tensor<64x32xf32>) -> tensor<16x32xf32>
  return %y : tensor<16x32xf32>
}

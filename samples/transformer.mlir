// A transformer block with its batch split over "data", and its heads and hidden units over
// "model". It computes the right thing, but one sharding is costly: `meshir check` finds it.
//
//   meshir check samples/transformer.mlir
//
// Sizes: 8 sequences of 128 tokens, 256 features, 4 heads of 64, 1024 hidden units.
sdy.mesh @mesh = <["data"=2, "model"=4]>

func.func @main(
    %x: tensor<8x128x256xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"data"}, {}, {}]>},
    %w_q: tensor<256x4x64xf32> {sdy.sharding = #sdy.sharding<@mesh, [{}, {"model"}, {}]>},
    %w_k: tensor<256x4x64xf32> {sdy.sharding = #sdy.sharding<@mesh, [{}, {"model"}, {}]>},
    %w_v: tensor<256x4x64xf32> {sdy.sharding = #sdy.sharding<@mesh, [{}, {"model"}, {}]>},
    %w_o: tensor<4x64x256xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"model"}, {}, {}]>},
    %w_up: tensor<256x1024xf32> {sdy.sharding = #sdy.sharding<@mesh, [{}, {"model"}]>},
    %w_down: tensor<1024x256xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"model"}, {}]>}
) -> tensor<8x128x256xf32> {
  // Attention
  %normed = call @rms_norm(%x) : (tensor<8x128x256xf32>) -> tensor<8x128x256xf32>
  %q = stablehlo.dot_general %normed, %w_q, contracting_dims = [2] x [0] : (tensor<8x128x256xf32>, tensor<256x4x64xf32>) -> tensor<8x128x4x64xf32>
  %k = stablehlo.dot_general %normed, %w_k, contracting_dims = [2] x [0] : (tensor<8x128x256xf32>, tensor<256x4x64xf32>) -> tensor<8x128x4x64xf32>
  %v = stablehlo.dot_general %normed, %w_v, contracting_dims = [2] x [0] : (tensor<8x128x256xf32>, tensor<256x4x64xf32>) -> tensor<8x128x4x64xf32>
  %scores = stablehlo.dot_general %q, %k, batching_dims = [0, 2] x [0, 2], contracting_dims = [3] x [3] : (tensor<8x128x4x64xf32>, tensor<8x128x4x64xf32>) -> tensor<8x4x128x128xf32>
  %scale = stablehlo.constant dense<0.125> : tensor<8x4x128x128xf32>
  %scaled = stablehlo.multiply %scores, %scale : tensor<8x4x128x128xf32>
  %weights = call @softmax(%scaled) : (tensor<8x4x128x128xf32>) -> tensor<8x4x128x128xf32>
  %heads = stablehlo.dot_general %weights, %v, batching_dims = [0, 1] x [0, 2], contracting_dims = [3] x [1] : (tensor<8x4x128x128xf32>, tensor<8x128x4x64xf32>) -> tensor<8x4x128x64xf32>
  %mixed = stablehlo.dot_general %heads, %w_o, contracting_dims = [1, 3] x [0, 1] : (tensor<8x4x128x64xf32>, tensor<4x64x256xf32>) -> tensor<8x128x256xf32>
  %attended = stablehlo.add %x, %mixed : tensor<8x128x256xf32>

  // Feed-forward
  %renormed = call @rms_norm(%attended) : (tensor<8x128x256xf32>) -> tensor<8x128x256xf32>
  %up = stablehlo.dot_general %renormed, %w_up, contracting_dims = [2] x [0] : (tensor<8x128x256xf32>, tensor<256x1024xf32>) -> tensor<8x128x1024xf32>
  %gate = stablehlo.logistic %up : tensor<8x128x1024xf32>
  %silu = stablehlo.multiply %up, %gate : tensor<8x128x1024xf32>
  %hidden = sdy.sharding_constraint %silu <@mesh, [{"data"}, {}, {}]> : tensor<8x128x1024xf32>
  %down = stablehlo.dot_general %hidden, %w_down, contracting_dims = [2] x [0] : (tensor<8x128x1024xf32>, tensor<1024x256xf32>) -> tensor<8x128x256xf32>
  %y = stablehlo.add %attended, %down : tensor<8x128x256xf32>
  return %y : tensor<8x128x256xf32>
}

func.func private @rms_norm(%input: tensor<8x128x256xf32>) -> tensor<8x128x256xf32> {
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %features = stablehlo.constant dense<256.0> : tensor<8x128xf32>
  %epsilon = stablehlo.constant dense<1.0e-6> : tensor<8x128xf32>
  %squares = stablehlo.multiply %input, %input : tensor<8x128x256xf32>
  %sum = stablehlo.reduce(%squares init: %zero) applies stablehlo.add across dimensions = [2] : (tensor<8x128x256xf32>, tensor<f32>) -> tensor<8x128xf32>
  %mean = stablehlo.divide %sum, %features : tensor<8x128xf32>
  %positive = stablehlo.add %mean, %epsilon : tensor<8x128xf32>
  %factor = stablehlo.rsqrt %positive : tensor<8x128xf32>
  %factors = stablehlo.broadcast_in_dim %factor, dims = [0, 1] : (tensor<8x128xf32>) -> tensor<8x128x256xf32>
  %output = stablehlo.multiply %input, %factors : tensor<8x128x256xf32>
  return %output : tensor<8x128x256xf32>
}

func.func private @softmax(%logits: tensor<8x4x128x128xf32>) -> tensor<8x4x128x128xf32> {
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %lowest = stablehlo.constant dense<0xFF800000> : tensor<f32>
  %peak = stablehlo.reduce(%logits init: %lowest) applies stablehlo.maximum across dimensions = [3] : (tensor<8x4x128x128xf32>, tensor<f32>) -> tensor<8x4x128xf32>
  %peaks = stablehlo.broadcast_in_dim %peak, dims = [0, 1, 2] : (tensor<8x4x128xf32>) -> tensor<8x4x128x128xf32>
  %shifted = stablehlo.subtract %logits, %peaks : tensor<8x4x128x128xf32>
  %odds = stablehlo.exponential %shifted : tensor<8x4x128x128xf32>
  %total = stablehlo.reduce(%odds init: %zero) applies stablehlo.add across dimensions = [3] : (tensor<8x4x128x128xf32>, tensor<f32>) -> tensor<8x4x128xf32>
  %totals = stablehlo.broadcast_in_dim %total, dims = [0, 1, 2] : (tensor<8x4x128xf32>) -> tensor<8x4x128x128xf32>
  %shares = stablehlo.divide %odds, %totals : tensor<8x4x128x128xf32>
  return %shares : tensor<8x4x128x128xf32>
}

// Constraints put a sharding on a value in the middle of a program.
sdy.mesh @mesh = <["x"=4]>

func.func @main(
    %a: tensor<8x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}, {}]>},
    %b: tensor<8x8xf32>) -> (tensor<8x8xf32>, tensor<8x8xf32>) {
  // With uses, a constraint says how those uses see the value. Here rows become columns.
  %by_columns = sdy.sharding_constraint %a <@mesh, [{}, {"x"}]>
  %waves = stablehlo.sine %by_columns

  // Without uses, it says how the value itself is sharded, and %b follows.
  %decay = stablehlo.exponential %b
  %unused = sdy.sharding_constraint %decay <@mesh, [{"x"}, {}]>
  return %waves, %decay
}

// RUN: meshir opt %s --split-input-file -p "sdy-export-pipeline{inline-meshes=false}" | filecheck %s

// The argument loses its indivisible sharding, which the collective still needs.
// CHECK-LABEL: func @gather_of_a_cut_argument
// CHECK-NEXT:    %[[R:.+]] = sdy.reshard %x <@mesh, [{"a"}]>
// CHECK-NEXT:    sdy.all_gather [{"a"}] %[[R]]
sdy.mesh @mesh = <["a"=4]>
func.func @gather_of_a_cut_argument(%x: tensor<6xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"a"}]>}) -> tensor<6xf32> {
  %y = sdy.all_gather [{"a"}] %x out_sharding=<@mesh, [{}]> : tensor<6xf32>
  return %y : tensor<6xf32>
}

// -----

// An axis cannot both split the result and be unreduced.
// CHECK-LABEL: func @unreduced_concatenation
// CHECK:         stablehlo.concatenate {{.*}}[{}, {"a"}]>]>}
sdy.mesh @mesh = <["a"=2]>
func.func @unreduced_concatenation(%x: tensor<4x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{}, {"a"}]>})
    -> (tensor<8x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{}, {}], unreduced={"a"}>}) {
  %y = stablehlo.concatenate %x, %x, dim = 0 {sdy.sharding = #sdy.sharding_per_value<[<@mesh, [{}, {}], unreduced={"a"}>]>} : (tensor<4x8xf32>, tensor<4x8xf32>) -> tensor<8x8xf32>
  return %y : tensor<8x8xf32>
}

// RUN: meshir opt %s --grad | filecheck %s --check-prefix=GRAD
// RUN: meshir opt %s --jvp | filecheck %s --check-prefix=JVP
// RUN: meshir opt %s -p "vmap{size=3 out-axes=1}" | filecheck %s --check-prefix=VMAP

sdy.mesh @mesh = <["a"=2, "b"=2]>

// GRAD-LABEL: func @main
// GRAD-SAME:    -> (tensor<4x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"a"}, {}]>})
// GRAD:         %[[SEED:.+]] = sdy.sharding_constraint %{{.+}} <@mesh, [{}, {"a"}]>
// GRAD-NEXT:    %[[T:.+]] = stablehlo.transpose %[[SEED]], dims = [1, 0] {sdy.sharding = #sdy.sharding_per_value<[<@mesh, [{"a"}, {"b"}]>]>}
// GRAD-NEXT:    stablehlo.multiply %[[T]], %{{.+}} : tensor<4x8xf32>

// JVP-LABEL: func @main
// JVP-SAME:    %x_tangent: tensor<4x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"a"}, {}]>}
// JVP:         stablehlo.multiply %x_tangent, %{{.+}} {sdy.sharding = #sdy.sharding_per_value<[<@mesh, [{"a"}, {"b"}]>]>}
// JVP-COUNT-2: sdy.sharding_constraint %{{.+}} <@mesh, [{}, {"a"}]>

// VMAP-LABEL: func @main(%x: tensor<3x4x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{?}, {"a"}, {}]>})
// VMAP-SAME:    -> (tensor<8x3x4xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"b"}, {?}, {}]>})
// VMAP-NEXT:    stablehlo.exponential %x {sdy.sharding = #sdy.sharding_per_value<[<@mesh, [{?}, {"a"}, {"b"}]>]>}
// VMAP-NEXT:    stablehlo.transpose %{{.+}}, dims = [0, 2, 1]
// VMAP-NEXT:    sdy.sharding_constraint %{{.+}} <@mesh, [{?}, {}, {"a"}]>
func.func @main(%x: tensor<4x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"a"}, {}]>})
    -> (tensor<8x4xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"b"}, {}]>}) {
  %0 = stablehlo.exponential %x {sdy.sharding = #sdy.sharding_per_value<[<@mesh, [{"a"}, {"b"}]>]>} : tensor<4x8xf32>
  %1 = stablehlo.transpose %0, dims = [1, 0] : (tensor<4x8xf32>) -> tensor<8x4xf32>
  %2 = sdy.sharding_constraint %1 <@mesh, [{}, {"a"}]> : tensor<8x4xf32>
  return %2 : tensor<8x4xf32>
}

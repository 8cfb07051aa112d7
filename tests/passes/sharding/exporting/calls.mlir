// RUN: meshir opt %s -p sdy-insert-func-call-reshards,sdy-insert-explicit-reshards | filecheck %s
// RUN: meshir opt %s -p sdy-insert-func-call-reshards,sdy-drop-sharding-and-mesh | filecheck %s --check-prefix=BARE

// BARE-NOT: sdy
sdy.mesh @m = <["x"=2, "y"=2]>

// CHECK-LABEL: func @main
// CHECK-NEXT: %[[IN:.+]] = sdy.reshard %{{.+}} <@m, [{"x"}]>
// CHECK-NEXT: %[[OUT:.+]] = call @callee(%[[IN]]) {sdy.sharding = #sdy.sharding_per_value<[<@m, [{"x"}]>]>}
// CHECK-NEXT: %[[BACK:.+]] = sdy.reshard %[[OUT]] <@m, [{"y"}]>
// CHECK-NEXT: return %[[BACK]]
func.func @main(%a: tensor<8xf32>) -> tensor<8xf32> {
  %0 = call @callee(%a) {sdy.sharding = #sdy.sharding_per_value<[<@m, [{"y"}]>]>} : (tensor<8xf32>) -> tensor<8xf32>
  return %0 : tensor<8xf32>
}

func.func private @callee(%a: tensor<8xf32> {sdy.sharding = #sdy.sharding<@m, [{"x"}]>})
    -> (tensor<8xf32> {sdy.sharding = #sdy.sharding<@m, [{"x"}]>}) {
  return %a : tensor<8xf32>
}

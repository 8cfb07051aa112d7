// RUN: meshir opt %s --verify-diagnostics -p sdy-verify-unreduced-axes

sdy.mesh @m = <["x"=2, "y"=4]>
func.func private @whole(tensor<8xf32>)

func.func @sound(%a: tensor<8xf32> {sdy.sharding = #sdy.sharding<@m, [{}], unreduced={"y"}>}) {
  %0 = stablehlo.negate %a {sdy.sharding = #sdy.sharding_per_value<[<@m, [{}], unreduced={"x", "y"}>]>} : tensor<8xf32>
  %1 = sdy.reshard %0 <@m, [{}]> : tensor<8xf32>
  call @whole(%1) : (tensor<8xf32>) -> ()
  return
}

func.func @unsound(%a: tensor<8xf32> {sdy.sharding = #sdy.sharding<@m, [{}], unreduced={"y"}>}, %b: tensor<8xf32>)
    -> (tensor<8xf32> {sdy.sharding = #sdy.sharding<@m, [{}], unreduced={"x"}>}) {
  // expected-error @+1 {{drops the unreduced axes {"y":(2)2} of operand 1}}
  %0 = stablehlo.add %b, %a {sdy.sharding = #sdy.sharding_per_value<[<@m, [{}], unreduced={"y":(1)2}>]>} : tensor<8xf32>
  // expected-error @+1 {{takes operand 0 for a partial max, but it is a partial sum}}
  %1 = stablehlo.negate %a {sdy.sharding = #sdy.sharding_per_value<[<@m, [{}], unreduced=max{"y"}>]>} : tensor<8xf32>
  // expected-error @+1 {{drops the unreduced axes {"y"} of argument 0}}
  call @whole(%a) : (tensor<8xf32>) -> ()
  // expected-error @+1 {{drops the unreduced axes {"y"} of operand 0}}
  %2 = stablehlo.optimization_barrier %a : tensor<8xf32>
  // expected-error @+1 {{takes operand 0 as unreduced along {"x"}, but it is not}}
  return %b : tensor<8xf32>
}

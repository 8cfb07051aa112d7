// RUN: meshir opt %s --split-input-file --sdy-basic-propagate | filecheck %s --check-prefix=BASIC
// RUN: meshir opt %s --split-input-file --sdy-aggressive-propagate | filecheck %s --check-prefix=ONCE
// RUN: meshir opt %s --split-input-file --sdy-op-priority-propagate | filecheck %s --check-prefix=PHASES

// "x" is wanted on both dimensions. The longer list wins at an elementwise op.
// BASIC:  %sum = stablehlo.add %a, %b : tensor
// ONCE:   %sum = stablehlo.add {{.*}} [{?}, {"x", "y", ?}]
// PHASES: %sum = stablehlo.add {{.*}} [{?}, {"x", "y", ?}]
sdy.mesh @mesh = <["x"=2, "y"=2, "z"=4]>
func.func @main(%a: tensor<8x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}, {}]>}, %b: tensor<8x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{}, {"x", "y"}]>}) -> tensor<8x8xf32> {
  %sum = stablehlo.add %a, %b : tensor<8x8xf32>
  return %sum : tensor<8x8xf32>
}

// -----

// In one sweep the dot comes first. In phases the addition does.
// BASIC:  %dot = stablehlo.dot_general {{.*}} [{"x", ?}, {?}]
// ONCE:   %dot = stablehlo.dot_general {{.*}} [{"x", ?}, {?}]
// PHASES: %dot = stablehlo.dot_general {{.*}} [{?}, {"x", ?}]
sdy.mesh @mesh = <["x"=2, "y"=2, "z"=4]>
func.func @main(%a: tensor<8x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}, {}]>}, %b: tensor<8x8xf32>, %c: tensor<8x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{}, {"x"}]>}) -> tensor<8x8xf32> {
  %dot = stablehlo.dot_general %a, %b, contracting_dims = [1] x [0] : (tensor<8x8xf32>, tensor<8x8xf32>) -> tensor<8x8xf32>
  %out = stablehlo.add %dot, %c : tensor<8x8xf32>
  return %out : tensor<8x8xf32>
}

// -----

// Dead code passes nothing on, and is removed.
// BASIC:       %b: tensor<8x8xf32>) {
// BASIC-NEXT:  return
// ONCE:        %b: tensor<8x8xf32>) {
// PHASES:      %b: tensor<8x8xf32>) {
sdy.mesh @mesh = <["x"=2, "y"=2, "z"=4]>
func.func @main(%a: tensor<8x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}, {}]>}, %b: tensor<8x8xf32>) {
  %dead = stablehlo.add %a, %b : tensor<8x8xf32>
  return
}

// RUN: meshir opt %s --symbol-dce | filecheck %s

// CHECK-NOT: @unreached
// CHECK:     func.func private @helper
// CHECK-NOT: @unreached
// CHECK:     func.func @main
// CHECK-NOT: @unreached
func.func private @unreached_a() {
  call @unreached_b() : () -> ()
  return
}
func.func private @unreached_b() {
  call @unreached_a() : () -> ()
  return
}
func.func private @helper() {
  return
}
func.func @main() {
  call @helper() : () -> ()
  return
}

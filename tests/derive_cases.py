"""A small program for each derivative and batching rule, in the shorthand of `expand`."""

# ruff: noqa: SIM905

# fmt: off
CASES = {}
MESH = 'sdy.mesh @mesh = <["a"=2, "b"=2]>'


def case(name, arguments, body, others=""):
    assert name not in CASES
    CASES[name] = arguments, body, others


def combiner(op, type="T"):
    return f"({{ ^bb0(%l: {type}, %r: {type}): %c = hlo.{op} %l, %r : {type} hlo.return %c : {type} }})"


def constant(name, value, type="T"):
    return f"%{name} = hlo.constant dense<{value}> : {type}\n"


# Elementwise ops.
for op in "negate exp2 exponential exponential_minus_one logistic sine cosine tan tanh".split():
    case(op, "%x: T2x3", f"%0 = hlo.{op} %x : T2x3")
    case(f"{op}-complex", "%x: Tc3", f"%0 = hlo.{op} %x : Tc3")
for op in "sqrt rsqrt log log2 log_plus_one".split():
    case(op, "%p: T2x3", f"%0 = hlo.{op} %p : T2x3")
    case(f"{op}-complex", "%p: Tc3", f"%0 = hlo.{op} %p : Tc3")
for op in "abs cbrt sign ceil floor round_nearest_even round_nearest_afz real imag".split():
    case(op, "%x: T2x3", f"%0 = hlo.{op} %x : T2x3")
case("fma", "%x: T2x3, %y: T2x3, %z: T2x3", "%0 = hlo.fma %x, %y, %z : T2x3")
for op in "abs real imag".split():
    case(f"{op}-complex", "%x: Tc3", f"%0 = hlo.{op} %x : (Tc3) -> T3")
for op in "add subtract multiply divide maximum minimum remainder atan2".split():
    case(op, "%x: T2x3, %y: T2x3", f"%0 = hlo.{op} %x, %y : T2x3")
for op in "multiply divide power".split():
    case(f"{op}-complex", "%p: Tc3, %y: Tc3", f"%0 = hlo.{op} %p, %y : Tc3")
for op in "acos acosh asin asinh atan atanh conj cosh sinh square tan erf erfc erf_inv lgamma digamma".split():
    x = "%g" if op == "acosh" else "%p"
    case(f"chlo-{op}", f"{x}: T3", f"%0 = chlo.{op} {x} : T3 -> T3")
for op in "acos acosh asin asinh atan atanh conj".split():
    case(f"chlo-{op}-complex", "%x: Tc4", f"%0 = chlo.{op} %x : Tc4 -> Tc4")
for op in "polygamma zeta".split():
    case(op, "%p: T3", constant("n", 2.0, "T3") + f"%0 = chlo.{op} %n, %p : T3, T3 -> T3")
for op in "add subtract multiply divide remainder power atan2 maximum minimum".split():
    case(f"broadcast_{op}", "%p: T2x1, %y: T3", f"%0 = chlo.broadcast_{op} %p, %y : (T2x1, T3) -> T2x3")
case("broadcast-placed", "%x: T2x3, %y: T2", "%0 = chlo.broadcast_multiply %x, %y {broadcast_dimensions = array<i64: 0>} : (T2x3, T2) -> T2x3")
case("broadcast_select", "%x: T2x3, %y: T3", """
  %0 = chlo.broadcast_compare %x, %y {comparison_direction = #chlo<comparison_direction LT>} : (T2x3, T3) -> Tb2x3
  %1 = chlo.broadcast_select %0, %x, %y : (Tb2x3, T2x3, T3) -> T2x3""")
case("constant_like", "%x: T3", '%0 = "chlo.constant_like"(%x) {value = 2.0 : f64} : (T3) -> T3')
case("power", "%p: T3, %y: T3", "%0 = hlo.power %p, %y : T3")
case("complex", "%x: T3, %y: T3", "%0 = hlo.complex %x, %y : Tc3")
case("convert", "%x: T3", "%0 = hlo.convert %x : (T3) -> Tc3\n%1 = hlo.sine %0 : Tc3")
case("convert-to-real", "%x: Tc3", "%0 = hlo.convert %x : (Tc3) -> T3")
case("bitcast", "%x: T3", "%0 = hlo.bitcast_convert %x : (T3) -> Ti3x2\n%1 = hlo.bitcast_convert %x : (T3) -> T3\n%2:2 = hlo.optimization_barrier %0, %1 : Ti3x2, T3")
case("reduce_precision", "%x: T3", "%0 = hlo.reduce_precision %x, format = e11m50 : T3")
case("select", "%c: Tb2x3, %x: T2x3, %y: T2x3", "%0 = hlo.select %c, %x, %y : Tb2x3, T2x3")
case("select-scalar", "%c: Tb, %x: T2, %y: T2", "%0 = hlo.select %c, %x, %y : Tb, T2")
case("clamp", "%a: T4x4, %x: T4x4, %b: T4x4", "%0 = hlo.clamp %a, %x, %b : T4x4")
case("clamp-scalars", "%p: T, %x: T4x4, %g: T", "%0 = hlo.clamp %p, %x, %g : (T, T4x4, T) -> T4x4")
case("map", "%x: T2x3, %y: T2x3", f'%0 = "hlo.map"(%x, %y) {combiner("atan2")} {{dimensions = array<i64: 0, 1>}} : (T2x3, T2x3) -> T2x3')

# Ops that move elements.
case("broadcast", "%x: T3", "%0 = hlo.broadcast %x, sizes = [2] : (T3) -> T2x3")
case("broadcast_in_dim", "%x: T3x1x2x1", "%0 = hlo.broadcast_in_dim %x, dims = [3, 1, 0, 4] : (T3x1x2x1) -> T2x4x2x3x1")
case("reshape", "%x: T2x6", "%0 = hlo.reshape %x : (T2x6) -> T3x4")
case("transpose", "%x: T2x3x4", "%0 = hlo.transpose %x, dims = [1, 2, 0] : (T2x3x4) -> T3x4x2")
case("reverse", "%x: T2x3", "%0 = hlo.reverse %x, dims = [1] : T2x3")
case("concatenate", "%x: T2x3, %y: T2x1", "%0 = hlo.concatenate %x, %y, %x, dim = 1 : (T2x3, T2x1, T2x3) -> T2x7")
case("slice", "%x: T7x4", "%0 = hlo.slice %x [1:6:3, 2:4] : (T7x4) -> T2x2")
case("slice-empty", "%x: T4", "%0 = hlo.slice %x [2:2:2] : (T4) -> T0")
case("pad", "%x: T3x4, %y: T", "%0 = hlo.pad %x, %y, low = [1, -1], high = [-2, 2], interior = [1, 2] : (T3x4, T) -> T4x11")
case("pad-beyond", "%x: T2, %y: T", "%0 = hlo.pad %x, %y, low = [-3], high = [4], interior = [0] : (T2, T) -> T3")
case("dynamic_slice", "%x: T4x5, %i: Ti, %j: Ti", "%0 = hlo.dynamic_slice %x, %i, %j, sizes = [2, 3] : (T4x5, Ti, Ti) -> T2x3")
case("dynamic_update_slice", "%x: T4x5, %y: T2x3, %i: Ti, %j: Ti", "%0 = hlo.dynamic_update_slice %x, %y, %i, %j : (T4x5, T2x3, Ti, Ti) -> T4x5")
case("dynamic_broadcast_in_dim", "%x: T3x1", constant("s", [2, 3, 4], "Ti3") + "%0 = hlo.dynamic_broadcast_in_dim %x, %s, dims = [1, 2] : (T3x1, Ti3) -> T2x3x4")
case("dynamic_reshape", "%x: T6", constant("s", [2, 3], "Ti2") + "%0 = hlo.dynamic_reshape %x, %s : (T6, Ti2) -> T2x3")
case("get_dimension_size", "%x: T2x5", "%0 = hlo.get_dimension_size %x, dim = 1 : (T2x5) -> Ti\n%1:2 = hlo.optimization_barrier %0, %x : Ti, T2x5")
case("tuples", "%x: T2, %y: T2", "%0 = hlo.tuple %x, %y : tuple<T2, T2>\n%1 = hlo.get_tuple_element %0[1] : (tuple<T2, T2>) -> T2")
case("torch_index_select", "%x: T2x4x3, %i: Ti2x5", '%0 = "hlo.torch_index_select"(%x, %i) {dim = 1 : i64, batch_dims = 1 : i64} : (T2x4x3, Ti2x5) -> T2x5x3')

# Operand, indices, slices, slice sizes, and the dimension numbers in their common order.
INDEXINGS = {
    "rows": ("T4x3", "Ti5", "T5x3", "1, 3", [1], [0], [], [], [0], 1),
    "unsigned": ("T4", "Tu5x1", "T5", "1", [], [0], [], [], [0], 1),
    "windows": ("T4x5", "Ti2x6", "T2x6x3", "2, 3", [0, 2], [], [], [], [1, 0], 0),
    "batching": ("T4x2x3", "Ti5x1x2", "T5x2x2", "1, 1, 2", [1], [0], [1], [2], [0], 1),
}
GATHER = "offset_dims collapsed_slice_dims operand_batching_dims start_indices_batching_dims start_index_map index_vector_dim"
SCATTER = "update_window_dims inserted_window_dims input_batching_dims scatter_indices_batching_dims scatter_dims_to_operand_dims index_vector_dim"
OVERWRITE = "({ ^bb0(%l: T, %r: T): hlo.return %r : T })"
for name, (x, i, y, sizes, *numbers) in INDEXINGS.items():
    gather, scatter = (", ".join(map("{} = {}".format, keys.split(), numbers)) for keys in (GATHER, SCATTER))
    case(f"gather-{name}", f"%x: {x}, %i: {i}", f'%0 = "hlo.gather"(%x, %i) {{dimension_numbers = #hlo.gather<{gather}>, slice_sizes = array<i64: {sizes}>}} : ({x}, {i}) -> {y}')
    for op in ["add", "set", *["subtract", "multiply", "maximum", "minimum"] * (name == "windows")]:
        body = OVERWRITE if op == "set" else combiner(op)
        case(f"scatter-{op}-{name}", f"%x: {x}, %i: {i}, %y: {y}", f'%0 = "hlo.scatter"(%x, %i, %y) {body} {{scatter_dimension_numbers = #hlo.scatter<{scatter}>}} : ({x}, {i}, {y}) -> {x}')
case("scatter-two", "%x: T4, %y: T4, %i: Ti5, %u: T5", """
  %0:2 = "hlo.scatter"(%x, %y, %i, %u, %u) ({ ^bb0(%a: T, %b: T, %c: T, %d: T): hlo.return %c, %d : T, T })
    {scatter_dimension_numbers = #hlo.scatter<inserted_window_dims = [0], scatter_dims_to_operand_dims = [0], index_vector_dim = 1>} : (T4, T4, Ti5, T5, T5) -> (T4, T4)""")

# Reductions, windows and sorts.
WINDOWS = {
    "strided": ("window_dimensions = array<i64: 2, 3>, window_strides = array<i64: 2, 1>, padding = dense<[[1, 0], [1, 1]]> : tensor<2x2xi64>", "T3x4"),
    "dilated": ("window_dimensions = array<i64: 3, 2>, base_dilations = array<i64: 2, 1>, window_dilations = array<i64: 1, 2>, window_strides = array<i64: 3, 1>", "T3x2"),
}
for op in "add maximum minimum multiply".split():
    case(f"reduce-{op}", "%x: T3x4x3, %y: T", f"%0 = hlo.reduce(%x init: %y) applies hlo.{op} across dimensions = [2, 0] : (T3x4x3, T) -> T4")
    for name, (window, y) in WINDOWS.items():
        case(f"reduce_window-{op}-{name}", "%x: T5x4, %y: T", f'%0 = "hlo.reduce_window"(%x, %y) {combiner(op)} {{{window}}} : (T5x4, T) -> {y}')
case("max-pool", "%x: T5x4", constant("y", "0xFFF0000000000000") + f'%0 = "hlo.reduce_window"(%x, %y) {combiner("maximum")} {{{WINDOWS["strided"][0]}}} : (T5x4, T) -> T3x4')
case("argmax", "%x: T2x5, %y: T2x5", constant("z", -9.0) + """
  %0:2 = hlo.reduce(%x init: %z), (%y init: %z) across dimensions = [1] : (T2x5, T2x5, T, T) -> (T2, T2)
  reducer(%a: T, %b: T) (%c: T, %d: T) {
    %t = hlo.compare GE, %a, %b : (T, T) -> Tb
    %e = hlo.select %t, %a, %b : Tb, T
    %f = hlo.select %t, %c, %d : Tb, T
    hlo.return %e, %f : T, T
  }""")
case("reduce-capturing", "%x: T2x3, %y: T", constant("z", 0.0) + """
  %0 = hlo.reduce(%x init: %z) across dimensions = [1] : (T2x3, T) -> T2
  reducer(%a: T, %b: T) {
    %c = hlo.add %a, %b : T
    %d = hlo.add %c, %y : T
    hlo.return %d : T
  }""")
case("select_and_scatter", "%x: T5x4, %s: T3x4, %y: T", f"""
  %0 = "hlo.select_and_scatter"(%x, %s, %y) ({{
    ^bb0(%a: T, %b: T): %t = hlo.compare GE, %a, %b : (T, T) -> Tb hlo.return %t : Tb
  }}, {combiner("add")[1:]} {{{WINDOWS["strided"][0]}}} : (T5x4, T3x4, T) -> T5x4""")
case("sort", "%x: T4x3, %y: T4x3, %i: Ti4x3", """
  %0:3 = "hlo.sort"(%x, %y, %i) ({
    ^bb0(%a: T, %b: T, %c: T, %d: T, %e: Ti, %f: Ti): %t = hlo.compare LT, %a, %b : (T, T) -> Tb hlo.return %t : Tb
  }) {dimension = -2 : i64} : (T4x3, T4x3, Ti4x3) -> (T4x3, T4x3, Ti4x3)""")
case("top_k", "%x: T2x5", "%0:2 = chlo.top_k(%x, k = 3) : T2x5 -> (T2x3, Ti2x3)")

# Products and linear algebra.
case("dot", "%x: T2x3, %y: T3", "%0 = hlo.dot %x, %y : (T2x3, T3) -> T2")
case("dot_general", "%x: T3x2x4x5, %y: T5x6x3x2", "%0 = hlo.dot_general %x, %y, batching_dims = [1] x [3], contracting_dims = [0, 3] x [2, 0] : (T3x2x4x5, T5x6x3x2) -> T2x4x6")
case("dot_general-complex", "%x: Tc2x3, %y: Tc3x4", "%0 = hlo.dot_general %x, %y, contracting_dims = [1] x [0] : (Tc2x3, Tc3x4) -> Tc2x4")
case("einsum", "%x: T2x3x4x2, %y: T4x2x5", '%0 = hlo.einsum %x, %y, config = "bijs,jbk->kbi" : (T2x3x4x2, T4x2x5) -> T5x2x3')
case("unary_einsum", "%x: T2x3x4", '%0 = hlo.unary_einsum %x, config = "ijk->ki" : (T2x3x4) -> T4x2')
for name, (x, w, y, layouts, window, features, batches) in {
    "strided": ("T2x6x5x2", "T3x2x2x3", "T2x3x2x3", "[b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f]", "stride = [2, 3], pad = [[1, 1], [0, 2]]", 1, 1),
    "dilated": ("T2x2x5", "T3x2x2", "T2x2x3", "[b, f, 0]x[o, i, 0]->[0, b, f]", "stride = [3], pad = [[-1, 1]], lhs_dilate = [2], rhs_dilate = [3], reverse = [true]", 1, 1),
    "feature-groups": ("T2x4x4", "T2x2x6", "T2x3x6", "[b, 0, f]x[0, i, o]->[b, 0, f]", "", 2, 1),
    "batch-groups": ("T4x4x3", "T6x2x3", "T2x3x6", "[b, 0, f]x[o, 0, i]->[b, 0, f]", "", 1, 2),
}.items():
    case(f"convolution-{name}", f"%x: {x}, %w: {w}", f"%0 = hlo.convolution(%x, %w) dim_numbers = {layouts}, window = {{{window}}} {{feature_group_count = {features} : i64, batch_group_count = {batches} : i64}} : ({x}, {w}) -> {y}")
for name, (w, y, numbers) in {
    "free": ("T3x2x4", "T5x4", "rhs_contracting_dimensions = [1], lhs_ragged_dimensions = [0], rhs_group_dimensions = [0]"),
    "contracting": ("T2x4", "T3x5x4", "rhs_contracting_dimensions = [0], lhs_ragged_dimensions = [1]"),
}.items():
    case(f"ragged_dot-{name}", f"%x: T5x2, %w: {w}", constant("n", [1, 0, 3], "Ti3") + f'%0 = "chlo.ragged_dot"(%x, %w, %n) {{ragged_dot_dimension_numbers = #chlo.ragged_dot<lhs_contracting_dimensions = [1], {numbers}>}} : (T5x2, {w}, Ti3) -> {y}')
for lower, type in ("true", "T2x3x3"), ("false", "T3x3"), ("true", "Tc3x3"), ("false", "Tc3x3"):
    case(f"cholesky-{lower}-{type}", f"%m: {type}", f"%0 = hlo.cholesky %m, lower = {lower} : {type}")
for form in "NO_TRANSPOSE", "TRANSPOSE", "ADJOINT":
    for left, other, b in ("true", "false", "Tc2x3x2"), ("false", "true", "Tc2x2x3"):
        flags = f"left_side = {left}, lower = {other}, unit_diagonal = {other}"
        case(f"triangular_solve-{form}-{left}", f"%m: Tc2x3x3, %b: {b}", f'%0 = "hlo.triangular_solve"(%m, %b) {{{flags}, transpose_a = #stablehlo<transpose {form}>}} : (Tc2x3x3, {b}) -> {b}')
for kind, length, x, y in (
    ("FFT", [2, 3], "Tc2x3", "Tc2x3"), ("IFFT", [3], "Tc2x3", "Tc2x3"),
    ("RFFT", [3, 4], "T3x4", "Tc3x3"), ("RFFT", [5], "T2x5", "Tc2x3"),
    ("IRFFT", [3, 4], "Tc3x3", "T3x4"), ("IRFFT", [5], "Tc2x3", "T2x5"),
):
    case(f"{kind}-{len(length)}", f"%x: {x}", f"%0 = hlo.fft %x, type = {kind}, length = {length} : ({x}) -> {y}")
NORM = "{epsilon = 0.125 : f32, feature_index = 1 : i64}"
case("batch_norm_training", "%x: T3x2x2, %a: T2, %b: T2", f'%0:3 = "hlo.batch_norm_training"(%x, %a, %b) {NORM} : (T3x2x2, T2, T2) -> (T3x2x2, T2, T2)')
case("batch_norm_inference", "%x: T3x2, %a: T2, %b: T2, %c: T2, %p: T2", f'%0 = "hlo.batch_norm_inference"(%x, %a, %b, %c, %p) {NORM} : (T3x2, T2, T2, T2, T2) -> T3x2')
case("batch_norm_grad", "%x: T3x2, %a: T2, %b: T2, %p: T2, %y: T3x2", f'%0:3 = "hlo.batch_norm_grad"(%x, %a, %b, %p, %y) {NORM} : (T3x2, T2, T2, T2, T3x2) -> (T3x2, T2, T2)')

# Shardings and collectives.
CHANNEL = "channel_handle = #hlo.channel_handle<handle = 1, type = 1>"
GROUPS = f"replica_groups = dense<[[2, 0], [1, 3]]> : tensor<2x2xi64>, {CHANNEL}"
for name, (op, rows) in {
    "all_reduce": (f'"hlo.all_reduce"(%y) {combiner("add")} {{{GROUPS}, use_global_device_ids}}', (2, 2)),
    "all_reduce-maximum": (f'"hlo.all_reduce"(%y) {combiner("maximum")} {{{GROUPS}, use_global_device_ids}}', (2, 2)),
    "all_gather": (f'"hlo.all_gather"(%y) {{all_gather_dim = 1 : i64, {GROUPS}, use_global_device_ids}}', (2, 4)),
    "reduce_scatter": (f'"hlo.reduce_scatter"(%y) {combiner("add")} {{scatter_dimension = 1 : i64, {GROUPS}, use_global_device_ids}}', (2, 1)),
    "all_to_all": (f'"hlo.all_to_all"(%y) {{split_dimension = 0 : i64, concat_dimension = 1 : i64, split_count = 2 : i64, {GROUPS}}}', (1, 4)),
    "collective_broadcast": (f'"hlo.collective_broadcast"(%y) {{{GROUPS}}}', (2, 2)),
    "collective_reduce": (f'"hlo.collective_reduce"(%y) {combiner("add")} {{{GROUPS}, use_global_device_ids}}', (2, 2)),
    "collective_broadcast-dynamic": (f'"hlo.collective_broadcast"(%y, %root) {{{GROUPS}, has_dynamic_root}}', (2, 2)),
    "collective_reduce-dynamic": (f'"hlo.collective_reduce"(%y, %root) {combiner("maximum")} {{{GROUPS}, use_global_device_ids, has_dynamic_root}}', (2, 2)),
    "collective_permute": (f'"hlo.collective_permute"(%y) {{source_target_pairs = dense<[[0, 1], [1, 3]]> : tensor<2x2xi64>, {CHANNEL}}}', (2, 2)),
    "cross-replica-sum": ('"hlo.cross-replica-sum"(%y) {replica_groups = dense<0> : tensor<1x1xi64>}', (2, 2)),
}.items():
    local, split = "T{}x{}".format(*rows), '[<@mesh, [{"a", "b"}, {}]>]'
    case(name, "%x: T8x2", f"""
  %0 = sdy.manual_computation(%x) in_shardings={split} out_shardings={split} manual_axes={{"a", "b"}} (%y: T2x2) {{
    %root = hlo.constant dense<1> : tensor<1xi32>
    %1 = {op} : (T2x2{", tensor<1xi32>" * ("%root" in op)}) -> {local}
    %2 = hlo.sine %1 : {local}
    sdy.return %2 : {local}
  }} : (T8x2) -> T{4 * rows[0]}x{rows[1]}""", MESH)
case("annotations", "%x: T4x2", """
  %0 = sdy.sharding_constraint %x <@mesh, [{"a"}, {?}]> : T4x2
  %1 = hlo.sine %0 {sdy.sharding = #sdy.sharding_per_value<[<@mesh, [{"a"}, {"b"}]>]>} : T4x2
  sdy.sharding_group %1 group_id=0 : T4x2
  %2 = sdy.all_gather [{}, {"b"}] %1 out_sharding=<@mesh, [{"a"}, {}]> : T4x2
  %3 = sdy.reshard %2 <@mesh, [{}, {"a"}]> : T4x2
  %4 = sdy.propagation_barrier %3 allowed_direction=FORWARD : T4x2
  %5 = hlo.transpose %4, dims = [1, 0] {sdy.sharding = #sdy.sharding_per_value<[<@mesh, [{"a"}, {}]>]>} : (T4x2) -> T2x4""", MESH)
case("manual-replicated", "%x: T4x2, %w: T2", f"""
  %0:2 = sdy.manual_computation(%x, %w) in_shardings=[<@mesh, [{{"a"}}, {{}}]>, <@mesh, [{{}}]>] out_shardings=[<@mesh, [{{}}, {{}}]>, <@mesh, [{{}}]>] manual_axes={{"a", "b"}} (%y: T2x2, %v: T2) {{
    %1 = hlo.broadcast_in_dim %v, dims = [1] : (T2) -> T2x2
    %2 = hlo.multiply %y, %1 : T2x2
    %3 = hlo.tanh %2 : T2x2
    %4 = "hlo.all_reduce"(%3) {combiner("add")} {{{GROUPS}, use_global_device_ids}} : (T2x2) -> T2x2
    %5 = hlo.sine %v : T2
    sdy.return %4, %5 : T2x2, T2
  }} : (T4x2, T2) -> (T2x2, T2)""", MESH)
case("manual-nested", "%x: T4x2, %w: T2", """
  %0 = sdy.manual_computation(%x, %w) in_shardings=[<@mesh, [{"a"}, {?}]>, <@mesh, [{?}]>] out_shardings=[<@mesh, [{"a"}, {?}]>] manual_axes={"a"} (%y: T2x2, %v: T2) {
    %1 = sdy.manual_computation(%y, %v) in_shardings=[<@mesh, [{"b"}, {}]>, <@mesh, [{}]>] out_shardings=[<@mesh, [{"b"}, {}]>] manual_axes={"b"} (%z: T1x2, %u: T2) {
      %2 = hlo.reshape %u : (T2) -> T1x2
      %3 = hlo.multiply %z, %2 : T1x2
      %4 = hlo.tanh %3 : T1x2
      sdy.return %4 : T1x2
    } : (T2x2, T2) -> T2x2
    sdy.return %1 : T2x2
  } : (T4x2, T2) -> T4x2""", MESH)
case("manual-unreduced", "%x: T4", """
  %0 = sdy.manual_computation(%x) in_shardings=[<@mesh, [{"a"}]>] out_shardings=[<@mesh, [{}], unreduced={"a"}>] manual_axes={"a", "b"} (%y: T2) {
    %1 = hlo.sine %y : T2
    sdy.return %1 : T2
  } : (T4) -> T2""", MESH)

# Calls and control flow.
HELPERS = """
func.func private @outer(%a: T2, %b: T2) -> (T2, T2) {
  %0 = call @inner(%a, %a) : (T2, T2) -> T2
  %1 = call @inner(%0, %b) : (T2, T2) -> T2
  return %1, %a : T2, T2
}
func.func private @inner(%a: T2, %b: T2) -> T2 {
  %0 = hlo.multiply %a, %b : T2
  %1 = hlo.sine %0 : T2
  return %1 : T2
}"""
case("call", "%x: T2, %y: T2", "%0:2 = call @outer(%x, %y) : (T2, T2) -> (T2, T2)", HELPERS)
case("composite", "%x: T2, %y: T2", '%0 = hlo.composite "my.op" %x, %y {decomposition = @inner} : (T2, T2) -> T2', HELPERS)
case("named_computation", "%x: T2, %y: T2", """
  %0 = sdy.named_computation<"f">(%x, %y) in_shardings=[<@mesh, [{"a"}]>, <@mesh, [{?}]>] (%a: T2, %b: T2) {
    %1 = func.call @inner(%a, %b) : (T2, T2) -> T2
    sdy.return %1 : T2
  } : (T2, T2) -> T2""", MESH + HELPERS)
BRANCHES = """{
    %1:2 = func.call @outer(%x, %y) : (T2, T2) -> (T2, T2)
    hlo.return %1#0, %1#1 : T2, T2
  }, {
    %1 = hlo.exponential %x : T2
    hlo.return %1, %1 : T2, T2
  }"""
case("if", "%c: Tb, %x: T2, %y: T2", f'%0:2 = "hlo.if"(%c) ({BRANCHES}) : (Tb) -> (T2, T2)', HELPERS)
for index in range(3):
    case(f"case-{index}", "%x: T2, %y: T2", constant("i", index, "Ti") + f'%0:2 = "hlo.case"(%i) ({BRANCHES}, {{ hlo.return %y, %y : T2, T2 }}) : (Ti) -> (T2, T2)', HELPERS)
case("case", "%i: Ti, %x: T2, %y: T2", f'%0:2 = "hlo.case"(%i) ({{ hlo.return %y, %y : T2, T2 }}, {BRANCHES}) : (Ti) -> (T2, T2)', HELPERS)


def loop(name, count, carried, types, body):
    """A counted loop. `body` defines what it returns, named as its arguments plus `_`."""
    bindings = ", ".join(f"%{key} = %{value}" for key, value in carried.items())
    returned = ", ".join(f"%{key}_" for key in carried)
    return f"""
  {constant(f"{name}_0", 0, "Ti")} {constant(f"{name}_1", 1, "Ti")} {constant(f"{name}_n", count, "Ti")}
  %{name}:{len(carried) + 1} = hlo.while(%{name}_i = %{name}_0, {bindings}) : Ti, {types}
  cond {{
    %{name}_t = hlo.compare LT, %{name}_i, %{name}_n : (Ti, Ti) -> Tb
    hlo.return %{name}_t : Tb
  }} do {{
    {body}
    %{name}_j = hlo.add %{name}_i, %{name}_1 : Ti
    hlo.return %{name}_j, {returned} : Ti, {types}
  }}"""


case("scan", "%x: T2, %w: T3x2, %y: T3x2", loop("l", 3, {"h": "x", "ys": "y"}, "T2, T3x2", """
    %1 = hlo.dynamic_slice %w, %l_i, %l_0, sizes = [1, 2] : (T3x2, Ti, Ti) -> T1x2
    %2 = hlo.reshape %1 : (T1x2) -> T2
    %h_ = func.call @inner(%h, %2) : (T2, T2) -> T2
    %3 = hlo.reshape %h_ : (T2) -> T1x2
    %ys_ = hlo.dynamic_update_slice %ys, %3, %l_i, %l_0 : (T3x2, T1x2, Ti, Ti) -> T3x2"""), HELPERS)
for count in 0, 3:
    case(f"loop-rotating-{count}", "%x: T2, %y: T2, %z: T2", loop("l", count, {"a": "x", "b": "y", "c": "z"}, "T2, T2, T2", """
    %a_ = hlo.sine %b : T2
    %b_ = hlo.multiply %c, %a : T2
    %c_ = hlo.cosine %a : T2"""))
for flag in "true", "false":
    case(f"chlo-scan-{flag}", "%x: T2x3, %y: T2", f"""
  %0:2 = "chlo.scan"(%x, %y) ({{
    ^bb0(%a: T2, %b: T2): %1 = hlo.atan2 %a, %b : T2 %2 = hlo.sine %1 : T2 hlo.return %1, %2 : T2, T2
  }}) {{dimension = 1 : i64, is_reverse = {flag}, operandSegmentSizes = array<i32: 1, 1>, resultSegmentSizes = array<i32: 1, 1>}} : (T2x3, T2) -> (T2x3, T2)""")
case("placement", "%x: T2", "%0 = hlo.custom_call @MoveToHost(%x) : (T2) -> T2")
case("loop-nested", "%x: T2, %y: T2, %c: Tb", loop("l", 2, {"a": "x"}, "T2", loop("k", 2, {"b": "a"}, "T2", """
    %b_ = "hlo.if"(%c) ({ %1 = hlo.atan2 %b, %y : T2 hlo.return %1 : T2 }, { %1 = hlo.multiply %b, %a : T2 hlo.return %1 : T2 }) : (Tb) -> T2""")
    + "\n%a_ = hlo.tanh %k#1 : T2"))

"""The transformations as wholes: their options, conventions, shardings and errors."""

import numpy as np
import pytest
from derive_cases import CASES, HELPERS, MESH, constant
from derive_checks import check_batching, check_derivatives, expand, program, run

import meshir
from meshir.dialects import stablehlo as hlo
from meshir.dialects.func import entry_function, functions
from meshir.ir.locations import UNKNOWN_LOCATION
from meshir.passes.derive.functions import add_grad, add_vmap
from support import ROOT, command, transformed

PRODUCT = expand("""
func.func @main(%n: Ti, %x: T2x3, %y: T3) -> (Ti, T2, T3) {
  %0 = hlo.dot %x, %y : (T2x3, T3) -> T2
  %1 = hlo.multiply %y, %y : T3
  return %n, %0, %1 : Ti, T2, T3
}""")
N, X, Y = np.int32(7), np.arange(6.0).reshape(2, 3), np.array([1.0, -2.0, 4.0])

UNCOUNTED = """
  %0 = hlo.while(%a = %p) : T
  cond {
    %1 = hlo.constant dense<9.0> : T
    %2 = hlo.compare LT, %a, %1 : (T, T) -> Tb
    hlo.return %2 : Tb
  } do {
    %1 = hlo.multiply %a, %g : T
    hlo.return %1 : T
  }"""


def results(passes, *arrays):
    return [x.tolist() for x in meshir.evaluate(transformed(PRODUCT, passes), *arrays)]


def gradients(arguments, body, *arrays):
    module, main = program(arguments, body)
    found = run(module, add_grad(module, main), [np.array(x, float) for x in arrays])
    return [x.tolist() for x in found]


def test_grad_sums_the_first_float_result_and_skips_integers():
    assert results("grad", N, X, Y) == [[Y.tolist()] * 2, [3, 5, 7]]


def test_grad_options():
    assert results("grad{argnums=2 result=-1}", N, X, Y) == [[2, -4, 8]]
    assert results("grad{argnums=2,1 result=2 value=true}", N, X, Y) == [
        *(7, [6, 15], [1, 4, 16]),
        *([2, -4, 8], [[0, 0, 0]] * 2),
    ]
    cotangent = np.array([1.0, 0.0])
    assert results("grad{argnums=2 result=1 cotangent}", N, X, Y, cotangent)[3:] == [[0, 1, 2]]


def test_jvp_options():
    assert results("jvp{argnums=2 results=2}", N, X, Y, np.ones(3))[3:] == [[2, -4, 8]]


def test_vmap_axes():
    ys = np.stack([Y, 2 * Y, 3 * Y, 4 * Y], 1)
    found = results("vmap{size=4 in-axes=none,none,1 out-axes=none,-1,0}", N, X, ys)
    assert found == [7, (X @ ys).tolist(), (ys.T**2).tolist()]


@pytest.mark.parametrize(
    "name",
    ["scan", "case", "dynamic_slice", "convolution-strided", "manual-replicated", "max-pool"],
)
def test_batching_and_derivatives_compose(name):
    module, main = program(*CASES[name])
    check_batching(module, check_derivatives(module, main))
    check_derivatives(module, check_batching(module, main))
    check_batching(module, check_batching(module, main, [0]), size=2)


@pytest.mark.parametrize("path", sorted((ROOT / "samples").glob("*.mlir")), ids=lambda p: p.stem)
def test_the_samples_propagate_after_each_transformation(path):
    for name in ("grad", "jvp", "vmap"):
        outcome = command("opt", path, f"--{name}", "--sdy-propagation-pipeline")
        assert outcome.status == 0, outcome.stderr


def test_conventions_at_ties():
    both = "%x: T3, %y: T3"
    assert gradients(both, "%0 = hlo.maximum %x, %y : T3", [0, 1, 2], [1, 1, 1]) == [
        [0, 0.5, 1],
        [1, 0.5, 0],
    ]
    assert gradients("%x: T2", "%0 = hlo.abs %x : T2", [0, -1]) == [[1, -1]]
    assert gradients(both, "%0 = hlo.power %x, %y : T3", [0, 0, 0], [0, 1, 2]) == [
        [0, 1, 0],
        [0, 0, 0],
    ]
    reduce = "%0 = hlo.reduce(%x init: %z) applies hlo.{} across dimensions = [0] : (T3, T) -> T"
    for op, x, expected in (
        ("maximum", [3, 2, 3], [0.5, 0, 0.5]),
        ("multiply", [3, 0, 2], [0, 6, 0]),
    ):
        assert gradients("%x: T3", constant("z", 1.0) + reduce.format(op), x) == [expected]


def test_a_product_scatter_with_zero_factors():
    arguments, body, _ = CASES["scatter-add-unsigned"]
    body = constant("i", [[0], [0], [1], [1], [2]], "Tu5x1") + body.replace("add", "multiply")
    found = gradients(arguments.replace("%i: Tu5x1, ", ""), body, [2, 3, 4, 5], [0, 7, 0, 0, 6])
    assert found == [[0, 0, 6, 1], [14, 0, 0, 0, 4]]


def test_mixed_precision_keeps_the_types_of_the_primals():
    body = "%0 = hlo.dot_general %x, %y, contracting_dims = [0] x [0] : (Ts3, Ts3) -> T"
    module, main = program("%x: Ts3, %y: Ts3", body)
    check_derivatives(module, main, step=0.25, tolerance=1e-4)


def test_dynamic_shapes():
    module, main = program(
        "%x: T?x2, %w: T2x2",
        constant("z", 0.0)
        + """
  %0 = hlo.dot %x, %w : (T?x2, T2x2) -> T?x2
  %1 = hlo.tanh %0 : T?x2
  %2 = hlo.reduce(%1 init: %z) applies hlo.maximum across dimensions = [1] : (T?x2, T) -> T?""",
    )
    reverse = check_derivatives(module, main)
    check_derivatives(module, reverse)
    check_batching(module, reverse, [1])


def test_an_uncounted_loop_in_forward_mode_and_with_a_mapped_condition():
    module, main = program("%p: T, %g: T", UNCOUNTED)
    check_batching(module, main)
    check_batching(module, main, [1])
    meshir.run_passes(module, "jvp{argnums=0}")
    assert meshir.evaluate(module, *map(np.float64, (1, 2, 1))) == [16, 16]


def test_only_what_lies_between_the_chosen_values_is_differentiated():
    module, main = program(
        "%x: T2, %y: T2",
        """
  %0 = hlo.custom_call @opaque(%y) : (T2) -> T2
  %1 = hlo.custom_call @opaque(%x) : (T2) -> T2
  %2 = hlo.compare LT, %0, %1 : (T2, T2) -> Tb2
  %3 = hlo.select %2, %x, %0 : Tb2, T2""",
    )
    names = [op.name.split(".")[1] for op in add_grad(module, main, [0]).body.block]
    assert sorted(names) == sorted(
        ["custom_call", "custom_call", "compare", "constant", "constant", "select", "return"]
    )


def test_a_scan_stacks_neither_its_weights_nor_their_slices():
    module, main = program(*CASES["scan"])
    forward, _ = (op for op in add_grad(module, main).walk() if isinstance(op, hlo.While))
    assert [result.shape for result in forward.results[3:]] == [(), (3,), (3, 2), (3, 2)]


def test_a_replicated_sum_needs_no_communication_backwards():
    module = transformed((ROOT / "samples/manual_matmul.mlir").read_text(), "grad")
    assert "all_reduce" not in str(module)


def test_an_effect_happens_once():
    body = """
  %0 = "hlo.if"(%c) ({
    hlo.custom_call @log(%x) {has_side_effect = true} : (T) -> ()
    %1 = hlo.sine %x : T
    hlo.return %1 : T
  }, { hlo.return %x : T }) : (Tb) -> T"""
    module, main = program("%c: Tb, %x: T", body)
    assert str(add_grad(module, main)).count("@log") == 1


def test_an_effect_on_shared_values_happens_once_for_the_batch():
    log = "hlo.custom_call @log(%y) {has_side_effect = true} : (T) -> ()"
    module, main = program("%x: T, %y: T", f"{log}\n%0 = hlo.add %x, %y : T")
    assert "custom_call @log(%y)" in str(add_vmap(module, main, [0, None]))


def test_every_new_op_has_a_location():
    for passes in ("grad", "jvp", "vmap"):
        for name in ("scan", "manual-replicated", "reduce-multiply"):
            module, _ = program(*CASES[name])
            meshir.run_passes(module, passes)
            assert [
                op for op in entry_function(module).walk() if op.location is UNKNOWN_LOCATION
            ] == []


def test_a_value_on_one_device_stays_there():
    body = "%0 = sdy.reshard %x <mesh<[], device_ids=[0]>, []> : T2"
    module, main = program("%x: T2", body)
    assert "<mesh<[], device_ids=[0]>, []> : tensor<3x2xf64>" in str(check_batching(module, main))


def test_an_empty_batch():
    for name in ("dynamic_slice", "convolution-strided", "placement"):
        module, main = program(*CASES[name])
        batched = add_vmap(module, main, size=0)
        arrays = [np.zeros(x.shape, "i4" if x.rank == 1 else "f8") for x in batched.arguments]
        assert run(module, batched, arrays)[0].shape == (0, *main.body.returned[0].shape)


def test_the_functions_that_only_the_old_entry_used_are_dropped():
    module, _ = program(*CASES["call"])
    meshir.run_passes(module, "vmap")
    assert sorted(f.sym_name for f in functions(module)) == ["inner_vmap", "main", "outer_vmap"]


def test_a_long_chain():
    lines = (f"%x{i + 1} = hlo.negate %x{i} : T" for i in range(5001))
    assert gradients("%x0: T", "\n".join(lines), 1) == [-1]


SINE = "%x: T2", "%0 = hlo.sine %x : T2"
RECURSIVE = "func.func private @f(%a: T) -> T { %0 = call @f(%a) : (T) -> T return %0 : T }"
CALL = "%x: T", "%0 = call @f(%x) : (T) -> T"
LOGGING = "%x: T", "%0 = hlo.custom_call @log(%x) {has_side_effect = true} : (T) -> T"
BRANCH = f"{{ {LOGGING[1]} hlo.return %0 : T }}"
PINNED = """
  %0 = hlo.custom_call @Pin(%x) : (T2) -> memref<2xf64>
  %1 = hlo.custom_call @Unpin(%0) : (memref<2xf64>) -> T2"""


@pytest.mark.parametrize(
    ("passes", "case", "message"),
    [
        ("grad", ("%p: T, %g: T", UNCOUNTED), "number of its iterations is not known"),
        ("grad", LOGGING, "has no derivative rule for @log"),
        ("jvp", ("%x: T", "%0 = chlo.bessel_i1e %x : T -> T"), "has no derivative rule"),
        ("vmap", LOGGING, "its ordered effect 'unknown' would be reordered"),
        ("grad", (*CALL, RECURSIVE), "cannot be differentiated: @f is recursive"),
        ("vmap", (*CALL, RECURSIVE), "cannot be batched: @f is recursive"),
        ("jvp", (*CALL, "func.func private @f(T) -> T"), "@f has no body"),
        ("grad", ("%x: T?", "%0 = hlo.slice %x [0:1] : (T?) -> T1"), "static shapes"),
        ("vmap", ("%x: T?", "%0 = hlo.slice %x [0:1] : (T?) -> T1"), "static shapes"),
        ("vmap{in-axes=none}", LOGGING, "its ordered effect"),
        ("grad", ("%x: T2", "%0 = sdy.data_flow_edge %x : T2"), "propagation under way"),
        ("grad", ("%x: T2", PINNED), "has no derivative rule for @Unpin"),
        (
            "vmap",
            ("%c: Tb, %x: T", f'%0 = "hlo.if"(%c) ({BRANCH}, {BRANCH}) : (Tb) -> T'),
            "elements that skip it",
        ),
        ("grad", ("%x: Tc", "%0 = hlo.sine %x : Tc"), "has no gradient"),
        ("grad", ("%x: Ti", "%0 = hlo.convert %x : (Ti) -> T"), "no argument that holds floats"),
        ("grad{argnums=0}", CASES["case"], "argument 0 of @main is tensor<i32>, but only"),
        ("grad{argnums=3}", SINE, "has no argument 3: @main has 1 argument"),
        ("grad{argnums=0,-1}", SINE, "is chosen twice"),
        ("grad{argnums=x}", SINE, "such as 0,2"),
        ("grad{entry=mian}", SINE, "did you mean @main"),
        ("grad{entry=inner}", (*CASES["call"][:2], HELPERS), "calls @inner, whose type"),
        ("vmap{in-axes=2}", SINE, "cannot have the batch as dimension 2 of argument 0"),
        ("vmap{in-axes=0,0}", SINE, "has 1 argument, but 2 axes"),
        ("vmap{out-axes=none}", SINE, "result 0 differs along the batch"),
        ("vmap{size=-1}", (*SINE, MESH), "negative size"),
    ],
)
def test_errors_leave_the_module_as_it_was(passes, case, message):
    module, _ = program(*case)
    before = str(module)
    with pytest.raises(meshir.Error, match=message):
        meshir.run_passes(module, passes)
    assert str(module) == before


TOKEN = "!hlo.token"
LINK = (
    "channel_handle = #hlo.channel_handle<handle = 1, type = 1>, "
    "source_target_pairs = dense<[[0, 0]]> : tensor<1x2xi64>"
)
SEND = f'%s = "hlo.send"(%x, %t) {{{LINK}}} : (T, {TOKEN}) -> {TOKEN}'
RECV = f'%r:2 = "hlo.recv"(%t) {{{LINK}}} : ({TOKEN}) -> (T, {TOKEN})'
TRANSFERS = f"""
func.func private @put(%x: T, %y: T, %t: {TOKEN}) {{
  {SEND}
  return
}}
func.func private @get(%t: {TOKEN}) -> T {{
  {RECV}
  return %r#0 : T
}}"""


def transfer(is_called):
    """`x * y`, where `x` goes through a channel."""
    calls = f"call @put(%x, %y, %t) : (T, T, {TOKEN}) -> ()\n%r = call @get(%t) : ({TOKEN}) -> T"
    passing = calls if is_called else f"{SEND}\n{RECV}"
    body = f"%t = hlo.create_token : {TOKEN}\n{passing}\n%0 = hlo.multiply %r#0, %y : T"
    return program("%x: T, %y: T", body, TRANSFERS)[0]


@pytest.mark.parametrize("is_called", [False, True])
@pytest.mark.parametrize("passes", ["grad", "jvp"])
def test_a_derivative_through_a_channel_is_an_error_at_the_send(passes, is_called):
    with pytest.raises(meshir.Error, match="send' op cannot be differentiated") as caught:
        meshir.run_passes(transfer(is_called), passes)
    assert caught.value.line == (3 if is_called else 12)


@pytest.mark.parametrize("is_called", [False, True])
def test_a_channel_beside_the_path_of_a_derivative_is_no_obstacle(is_called):
    module = transfer(is_called)
    meshir.run_passes(module, "grad{argnums=1}")
    assert meshir.evaluate(module, np.float64(3), np.float64(5))[-1] == 3

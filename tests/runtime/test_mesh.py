import itertools
import random
import threading
from collections import Counter

import numpy as np
import pytest

import meshir
from meshir.dialects.stablehlo import Collective
from meshir.ir.machine import Grid
from meshir.runtime.comparison import compare_results
from meshir.runtime.interpreter import Interpreter
from meshir.runtime.xla import evaluate_with_xla

CHANNEL = "channel_handle = #stablehlo.channel_handle<handle = 1, type = 1>"
GLOBAL_IDS = f"{CHANNEL}, use_global_device_ids"
LOCAL = "tensor<4x8xi32>"


def table(rows, name="replica_groups"):
    return f"{name} = dense<{rows}> : tensor<{len(rows)}x{len(rows[0])}xi64>"


def combiner(op="add", type="tensor<i32>"):
    return f"({{ ^bb0(%p: {type}, %q: {type}):\n %s = stablehlo.{op} %p, %q : {type}\n stablehlo.return %s : {type} }})"


def all_reduce(attributes, op="add", type=LOCAL):
    return f'%r = "stablehlo.all_reduce"(%x) {combiner(op)} {{{attributes}}} : ({type}) -> {type}'


def on_mesh(body, result=(4, 8), mesh='["a"=2, "b"=4]', count=8):
    """A program whose devices each get a 4x8 block %x, and give a block %r."""
    sharding = '[<@mesh, [{"a", "b"}, {}]>]'
    whole, out = f"tensor<{4 * count}x8xi32>", f"tensor<{result[0] * count}x{result[1]}xi32>"
    return f"""sdy.mesh @mesh = <{mesh}>
    func.func @main(%whole: {whole}) -> {out} {{
      %0 = sdy.manual_computation(%whole) in_shardings={sharding} out_shardings={sharding} manual_axes={{"a", "b"}} (%x: {LOCAL}) {{
        {body}
        sdy.return %r : tensor<{result[0]}x{result[1]}xi32>
      }} : ({whole}) -> {out}
      return %0 : {out}
    }}"""


def numbers(rows=32):
    return np.random.default_rng(0).integers(-99, 99, (rows, 8), np.int32)


def assert_like_xla(text, *arrays):
    module = meshir.parse(text)
    expected = evaluate_with_xla(module, *arrays)
    assert compare_results(meshir.evaluate(module, *arrays), expected).problem == ""


def random_collectives(seed):
    """One of each collective, on shuffled groups: (body, result shape)."""
    rng = random.Random(seed)
    ids, size, dim = rng.sample(range(8), 8), rng.choice([2, 4]), seed % 2
    groups = table([ids[at : at + size] for at in range(0, 8, size)])
    pairs = table(
        [list(pair) for pair in zip(ids[:6], rng.sample(range(8), 6))], "source_target_pairs"
    )

    def op(name, attributes, split=None, concat=None, region=""):
        shape = [
            n * (size if d == concat else 1) // (size if d == split else 1)
            for d, n in enumerate((4, 8))
        ]
        result = f"tensor<{shape[0]}x{shape[1]}xi32>"
        return (
            f'%r = "stablehlo.{name}"(%x) {region} {{{attributes}}} : ({LOCAL}) -> {result}',
            shape,
        )

    exchange = f"split_count = {size}, {groups}, {CHANNEL}"
    return {
        "all_reduce": (all_reduce(f"{groups}, {GLOBAL_IDS}", rng.choice(["add", "maximum"])), (4, 8)),
        "all_gather": op("all_gather", f"all_gather_dim = {dim}, {groups}, {GLOBAL_IDS}", concat=dim),
        "reduce_scatter": op("reduce_scatter", f"scatter_dimension = {dim}, {groups}, {GLOBAL_IDS}", split=dim, region=combiner()),
        "all_to_all": op("all_to_all", f"split_dimension = {dim}, concat_dimension = {1 - dim}, {exchange}", dim, 1 - dim),
        "all_to_all_in_place": op("all_to_all", f"split_dimension = {dim}, concat_dimension = {dim}, {exchange}", dim, dim),
        "collective_permute": op("collective_permute", f"{pairs}, {CHANNEL}"),
    }  # fmt: skip


@pytest.mark.parametrize("kind", random_collectives(0))
@pytest.mark.parametrize(("seed", "order"), [(0, ""), (1, ", device_ids=[3, 0, 6, 1, 7, 2, 5, 4]")])
def test_collectives_agree_with_xla(kind, seed, order):
    body, shape = random_collectives(seed)[kind]
    assert_like_xla(on_mesh(body, shape, f'["a"=2, "b"=4]{order}'), numbers())


@pytest.mark.parametrize("axes", ['"a"', '"b"', '"b"|"a"'])
def test_groups_by_mesh_axes_agree_with_xla(axes):
    listed = ", ".join(f"#stablehlo.axis_ref<name = {axis}>" for axis in axes.split("|"))
    groups = f"replica_groups = #stablehlo.replica_group_mesh_axes<mesh = @mesh, axes = [{listed}]>"
    width = 8 * {'"a"': 2, '"b"': 4}.get(axes, 8)
    body = f'%r = "stablehlo.all_gather"(%x) {{all_gather_dim = 1, {groups}, {GLOBAL_IDS}}} : ({LOCAL}) -> tensor<4x{width}xi32>'
    assert_like_xla(on_mesh(body, (4, width)), numbers())


DEVICE_ID = """%id = stablehlo.partition_id : tensor<ui32>
    %i = stablehlo.convert %id : (tensor<ui32>) -> tensor<i32>"""


def test_partition_id_follows_the_device_order():
    body = f"{DEVICE_ID}\n%r = stablehlo.broadcast_in_dim %i, dims = [] : (tensor<i32>) -> {LOCAL}"
    module = meshir.parse(on_mesh(body, mesh='["a"=2, "b"=2], device_ids=[2, 0, 3, 1]', count=4))
    assert meshir.evaluate(module, numbers(16))[0][::4, 0].tolist() == [2, 0, 3, 1]


def test_nested_and_partly_manual_computations_agree_with_xla():
    over_b = table([[0, 1, 2, 3], [4, 5, 6, 7]])
    over_a = table([[0, 4], [1, 5], [2, 6], [3, 7]])
    text = f"""sdy.mesh @mesh = <["a"=2, "b"=4]>
    func.func @main(%whole: tensor<8x8xi32>) -> tensor<4x8xi32> {{
      %0 = sdy.manual_computation(%whole) in_shardings=[<@mesh, [{{"a"}}, {{}}]>] out_shardings=[<@mesh, [{{}}, {{}}]>] manual_axes={{"a"}} (%half: {LOCAL}) {{
        %x = sdy.manual_computation(%half) in_shardings=[<@mesh, [{{}}, {{"b"}}]>] out_shardings=[<@mesh, [{{"b"}}, {{}}]>] manual_axes={{"b"}} (%y: tensor<4x2xi32>) {{
          %1 = "stablehlo.all_to_all"(%y) {{split_dimension = 0, concat_dimension = 1, split_count = 4, {over_b}, {CHANNEL}}} : (tensor<4x2xi32>) -> tensor<1x8xi32>
          %2 = stablehlo.reverse %1, dims = [1] : tensor<1x8xi32>
          sdy.return %2 : tensor<1x8xi32>
        }} : ({LOCAL}) -> {LOCAL}
        {all_reduce(f"{over_a}, {GLOBAL_IDS}")}
        sdy.return %r : {LOCAL}
      }} : (tensor<8x8xi32>) -> {LOCAL}
      return %0 : {LOCAL}
    }}"""
    x = numbers(8)
    np.testing.assert_array_equal(
        meshir.evaluate(meshir.parse(text), x)[0], (x[:4] + x[4:])[:, ::-1]
    )
    assert_like_xla(text, x)


def test_sub_axes_and_unreduced_results():
    text = """sdy.mesh @mesh = <["a"=4, "b"=2]>
    func.func @main(%whole: tensor<2x2x2xi32>) -> tensor<2x2x1xi32> {
      %0 = sdy.manual_computation(%whole) in_shardings=[<@mesh, [{"a":(2)2}, {"a":(1)2}, {"b"}]>]
          out_shardings=[<@mesh, [{"a":(1)2}, {"a":(2)2}, {}], unreduced={"b"}>] manual_axes={"a", "b"} (%x: tensor<1x1x1xi32>) {
        sdy.return %x : tensor<1x1x1xi32>
      } : (tensor<2x2x2xi32>) -> tensor<2x2x1xi32>
      return %0 : tensor<2x2x1xi32>
    }"""
    x = np.arange(8, dtype=np.int32).reshape(2, 2, 2)
    (result,) = meshir.evaluate(meshir.parse(text), x)
    np.testing.assert_array_equal(result, x.sum(2, keepdims=True).transpose(1, 0, 2))


def on_grid(body, grid, width=1):
    """Each device starts with its flat id in %x; gives the lists %r that they end with."""
    module = meshir.parse(f"""func.func @main(%x: tensor<1xi32>) -> tensor<{width}xi32> {{
      {body}
      return %r : tensor<{width}xi32>
    }}""")
    inputs = [[[number]] for number in range(grid.replicas * grid.partitions)]
    return [result.tolist() for (result,) in Interpreter(module).run_on_grid(grid, inputs)]


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        (table([[1, 0]]), [[2, 0], [3, 1], [2, 0], [3, 1]]),
        ("replica_groups = dense<> : tensor<0x0xi64>", [[0, 2], [1, 3], [0, 2], [1, 3]]),
        (f"{table([[0], [1]])}, {CHANNEL}", [[0, 1], [0, 1], [2, 3], [2, 3]]),
        (f"{table([[1, 0]])}, {CHANNEL}", [[2, 0, 3, 1]] * 4),
        (f"{table([[3, 0], [1, 2]])}, {GLOBAL_IDS}", [[3, 0], [1, 2], [1, 2], [3, 0]]),
    ],
)
def test_process_group_modes(attributes, expected):
    width = len(expected[0])
    body = f'%r = "stablehlo.all_gather"(%x) {{all_gather_dim = 0, {attributes}}} : (tensor<1xi32>) -> tensor<{width}xi32>'
    assert on_grid(body, Grid(2, 2), width) == expected


@pytest.mark.parametrize(
    ("name", "attributes", "expected"),
    [
        ("collective_broadcast", f"{table([[2, 1]])}, {CHANNEL}", [0, 2, 2, 0, 5, 5]),
        ("collective_broadcast", table([[1, 0]]), [3, 4, 5, 3, 4, 5]),
        ("collective_permute", table([[1, 0]], "source_target_pairs"), [3, 4, 5, 0, 0, 0]),
        ("cross-replica-sum", table([[0, 1]]), [3, 5, 7, 3, 5, 7]),
    ],
)
def test_collectives_across_replicas_or_partitions(name, attributes, expected):
    body = f'%r = "stablehlo.{name}"(%x) {{{attributes}}} : (tensor<1xi32>) -> tensor<1xi32>'
    assert on_grid(body, Grid(2, 3)) == [[value] for value in expected]


def test_all_reduce_groups_may_differ_in_size():
    body = all_reduce(table([[0, 1, 3], [2, -1, -1]]), type="tensor<1xi32>")
    assert on_grid(body, Grid(4, 1)) == [[4], [4], [2], [4]]


def test_send_and_recv_between_devices():
    attributes = f"{CHANNEL}, {table([[2, 0], [1, 2]], 'source_target_pairs')}"
    body = f"""%t = stablehlo.create_token : !stablehlo.token
      %sent = "stablehlo.send"(%x, %t) {{{attributes}}} : (tensor<1xi32>, !stablehlo.token) -> !stablehlo.token
      %r, %done = "stablehlo.recv"(%sent) {{{attributes}}} : (!stablehlo.token) -> (tensor<1xi32>, !stablehlo.token)"""
    assert on_grid(body, Grid(1, 3)) == [[2], [0], [1]]


def test_an_asynchronous_collective():
    started = (
        all_reduce(table([[0, 1, 2]]), type="tensor<1xi32>").replace("%x", "%y").replace("%r", "%z")
    )
    body = f"""%f = "stablehlo.async_start"(%x) ({{ ^bb0(%y: tensor<1xi32>):
        {started}
        stablehlo.return %z : tensor<1xi32>
      }}) : (tensor<1xi32>) -> !stablehlo.future<tensor<1xi32>>
      %r = "stablehlo.async_done"(%f) : (!stablehlo.future<tensor<1xi32>>) -> tensor<1xi32>"""
    assert on_grid(body, Grid(3, 1)) == [[3]] * 3


def test_a_manual_computation_in_each_replica_talks_across_replicas():
    module = meshir.parse(on_mesh(all_reduce(table([[0, 1]]))))
    x = numbers()
    for (result,) in Interpreter(module).run_on_grid(Grid(2, 1), [[x], [2 * x]]):
        np.testing.assert_array_equal(result, 3 * x)


EVERYONE = f"{table([list(range(8))])}, {GLOBAL_IDS}"


def branching(on_first, on_others):
    branches = (
        f"{{ {body.replace('%r', '%b')}\n stablehlo.return %b : {LOCAL} }}"
        for body in (on_first, on_others)
    )
    return on_mesh(
        f'{DEVICE_ID}\n%r = "stablehlo.case"(%i) ({", ".join(branches)}) : (tensor<i32>) -> {LOCAL}'
    )


def test_like_collectives_in_different_branches_meet():
    x = numbers()
    (result,) = meshir.evaluate(
        meshir.parse(branching(all_reduce(EVERYONE), all_reduce(EVERYONE))), x
    )
    np.testing.assert_array_equal(result[:4], x.reshape(8, 4, 8).sum(0))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (branching(all_reduce(EVERYONE), f"%r = stablehlo.abs %x : {LOCAL}"), "device 0 waits here for device 1, which has finished"),
        (branching(all_reduce(EVERYONE), all_reduce(EVERYONE, "maximum")), "device 1, which is itself waiting at a 'stablehlo.all_reduce'"),
        (branching(all_reduce(EVERYONE), f"%r = stablehlo.custom_call @unknown() : () -> {LOCAL}"), "(?s)@unknown.*happened on device 1"),
        (on_mesh(all_reduce(table([[0, 1]]))), "out of range for 1 replica; ids name devices only with a channel_handle"),
        (on_mesh(all_reduce(f"{table([[0, 1]])}, {GLOBAL_IDS}")), "device 2, which is in none of its replica_groups"),
        (on_mesh(all_reduce(f"{table([list(range(9))])}, {GLOBAL_IDS}")), "id 8 is out of range for 8 devices"),
        (on_mesh(f'%r = "stablehlo.all_gather"(%x) {{all_gather_dim = 0, {EVERYONE}}} : ({LOCAL}) -> {LOCAL}'), "gives tensor<32x8xi32> in a group of 8 devices"),
    ],
    ids=range(7),
)  # fmt: skip
def test_faults_on_the_mesh_are_located(text, message):
    with pytest.raises(meshir.Error, match=message) as raised:
        meshir.evaluate(meshir.parse(text), numbers())
    assert raised.value.line > 3


def test_an_interrupt_stops_devices_that_loop_forever():
    loop = f"""%yes = stablehlo.constant dense<true> : tensor<i1>
      %r = stablehlo.while(%z = %x) : {LOCAL} cond {{ stablehlo.return %yes : tensor<i1> }}
      do {{ {all_reduce(EVERYONE).replace("%r =", "%next =")} stablehlo.return %next : {LOCAL} }}"""
    steps = itertools.count()

    def interrupt(*_):
        if next(steps) == 100:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        Interpreter(meshir.parse(on_mesh(loop)), observer=interrupt).run(numbers())


def test_the_most_devices_run_on_the_calling_thread():
    text = on_mesh(
        all_reduce(f"{table([list(range(4096))])}, {GLOBAL_IDS}"),
        mesh='["a"=64, "b"=64]',
        count=4096,
    )
    x, threads = numbers(4 * 4096), set()
    (result,) = Interpreter(
        meshir.parse(text), observer=lambda *_: threads.add(threading.get_ident())
    ).run(x)
    np.testing.assert_array_equal(result[-4:], x.reshape(-1, 4, 8).sum(0))
    assert threads == {threading.get_ident()}


def test_an_op_that_waits_repeats_none_of_its_work():
    row, seen = "tensor<8xi32>", Counter()
    scan = f"""%r = "chlo.scan"(%x) <{{dimension = 0, operandSegmentSizes = array<i32: 1, 0>, resultSegmentSizes = array<i32: 1, 0>}}> ({{
      ^bb0(%row: {row}):
        %n = stablehlo.negate %row : {row}
        {all_reduce(EVERYONE, type=row).replace("%r =", "%t =").replace("%x", "%n")}
        stablehlo.return %t : {row}
      }}) : ({LOCAL}) -> {LOCAL}"""
    (result,) = Interpreter(
        meshir.parse(on_mesh(scan)), observer=lambda op, *_: seen.update([op.name])
    ).run(numbers())
    np.testing.assert_array_equal(result[:4], -numbers().reshape(8, 4, 8).sum(0))
    assert seen["stablehlo.negate"] == seen["stablehlo.all_reduce"] == 8 * 4


@pytest.mark.parametrize(("reduction", "combine"), [("max", np.max), ("min", np.min)])
def test_unreduced_maxima_and_minima(reduction, combine):
    split, partial = '<@mesh, [{"a"}]>', f'<@mesh, [{{}}], unreduced={reduction}{{"a"}}>'
    module = meshir.parse(f"""sdy.mesh @mesh = <["a"=2]>
    func.func @main(%x: tensor<4xi32>) -> tensor<2xi32> {{
      %0 = sdy.manual_computation(%x) in_shardings=[{split}] out_shardings=[{partial}] manual_axes={{"a"}} (%y: tensor<2xi32>) {{
        sdy.return %y : tensor<2xi32>
      }} : (tensor<4xi32>) -> tensor<2xi32>
      %1 = sdy.manual_computation(%0) in_shardings=[{partial}] out_shardings=[{partial}] manual_axes={{"a"}} (%y: tensor<2xi32>) {{
        sdy.return %y : tensor<2xi32>
      }} : (tensor<2xi32>) -> tensor<2xi32>
      return %1 : tensor<2xi32>
    }}""")
    x = np.int32([-5, 7, -3, 9])
    assert meshir.evaluate(module, x)[0].tolist() == combine(x.reshape(2, 2), 0).tolist()


REPLICAS = f"""module attributes {{mhlo.num_replicas = 3 : i32}} {{
  func.func @main(%x: tensor<2xi32>, %y: tensor<2xi32>) -> tensor<2xi32> {{
    {all_reduce(table([[0, 1, 2]]), type="tensor<2xi32>")}
    %0 = stablehlo.add %r, %y : tensor<2xi32>
    return %0 : tensor<2xi32>
  }}
}}"""


@pytest.mark.parametrize("run", [meshir.evaluate, evaluate_with_xla])
def test_replicas_share_an_input_or_each_get_a_row(run):
    module, rows = meshir.parse(REPLICAS), [[1, 2], [3, 4], [5, 6]]
    assert run(module, rows, [0, 100])[0].tolist() == [[9, 112]] * 3
    assert run(module, [1, 2], np.int32(rows))[0].tolist() == [[4, 8], [6, 10], [8, 12]]
    with pytest.raises(meshir.Error, match=r"runs on 3 devices, but .* is given for 2"):
        run(module, rows[:2], [0, 0])


def test_replicas_with_a_mesh_each():
    text = f"module attributes {{mhlo.num_replicas = 2 : i32}} {{ {on_mesh(all_reduce(table([[0, 1]])))} }}"
    module, x = meshir.parse(text), numbers(64).reshape(2, 32, 8)
    np.testing.assert_array_equal(meshir.evaluate(module, x)[0], [x.sum(0)] * 2)
    with pytest.raises(meshir.Error, match="with no mesh"):
        evaluate_with_xla(module, x)


def test_a_program_that_is_already_one_partition():
    text = REPLICAS.replace("num_replicas", "num_partitions").replace(
        "replica_groups", f"{GLOBAL_IDS}, replica_groups"
    )
    assert meshir.evaluate(meshir.parse(text), [1, 2], [0, 1])[0].tolist() == [[3, 7]] * 3


def test_devices_that_hold_copies_of_a_shard_draw_the_same_numbers():
    module = meshir.parse("""sdy.mesh @mesh = <["a"=2, "b"=2]>
    func.func @main(%low: tensor<f32>, %high: tensor<f32>) -> tensor<8xf32> {
      %0 = sdy.manual_computation(%low, %high) in_shardings=[<@mesh, []>, <@mesh, []>] out_shardings=[<@mesh, [{"a"}]>] manual_axes={"a"} (%a: tensor<f32>, %b: tensor<f32>) {
        %shape = stablehlo.constant dense<4> : tensor<1xi64>
        %r = stablehlo.rng %a, %b, %shape, distribution = UNIFORM : (tensor<f32>, tensor<f32>, tensor<1xi64>) -> tensor<4xf32>
        sdy.return %r : tensor<4xf32>
      } : (tensor<f32>, tensor<f32>) -> tensor<8xf32>
      return %0 : tensor<8xf32>
    }""")
    drawn = {}

    def record(op, device, operands, results):
        if op.name == "stablehlo.rng":
            drawn[device.partition] = results[0].tolist()

    (result,) = Interpreter(module, observer=record).run(0, 1)
    assert drawn[0] == drawn[1] != drawn[2] == drawn[3]
    assert Interpreter(module).run(0, 1)[0].tolist() == result.tolist()
    assert Interpreter(module, seed=1).run(0, 1)[0].tolist() != result.tolist()


def test_hundreds_of_devices_in_a_fixed_order():
    groups = table([list(range(row, row + 16)) for row in range(0, 256, 16)])
    module = meshir.parse(
        on_mesh(all_reduce(f"{groups}, {GLOBAL_IDS}"), mesh='["a"=16, "b"=16]', count=256)
    )
    x, orders = numbers(1024), []

    def observe(op, device, operands, results):
        if isinstance(op, Collective):
            orders[-1].append(device.partition)

    for _ in range(2):
        orders.append([])
        (result,) = Interpreter(module, observer=observe).run(x)
    sums = x.reshape(16, 16, 4, 8).sum(1, keepdims=True)
    np.testing.assert_array_equal(result, np.repeat(sums, 16, 1).reshape(1024, 8))
    assert orders[0] == orders[1]
    assert Counter(orders[0]) == Counter(range(256))


def test_too_many_devices_are_refused():
    module = meshir.parse(
        on_mesh(f"%r = stablehlo.abs %x : {LOCAL}", mesh='["a"=128, "b"=64]', count=8192)
    )
    with pytest.raises(meshir.Error, match="cannot simulate 8192 devices"):
        meshir.evaluate(module, numbers(4 * 8192))


def test_collectives_over_an_axis_of_size_one_need_no_manual_computation():
    def program(groups):
        return meshir.parse(f"""func.func @main(%x: {LOCAL}) -> {LOCAL} {{
          %0 = "stablehlo.all_reduce"(%x) {combiner()} {{{table(groups)}, {GLOBAL_IDS}}} : ({LOCAL}) -> {LOCAL}
          %1 = "stablehlo.collective_permute"(%0) {{{table([[0, 0], [1, 1]], "source_target_pairs")}, {CHANNEL}}} : ({LOCAL}) -> {LOCAL}
          return %1 : {LOCAL} }}""")

    x = np.arange(32, dtype=np.int32).reshape(4, 8)
    np.testing.assert_array_equal(meshir.evaluate(program([[0], [1]]), x)[0], x)
    with pytest.raises(meshir.Error, match=r"outside an sdy\.manual_computation"):
        meshir.evaluate(program([[0, 1]]), x)

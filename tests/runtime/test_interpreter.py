import weakref

import ml_dtypes
import numpy as np
import pytest

import meshir
from meshir.ir.machine import Device
from meshir.runtime.interpreter import Interpreter

ADD = """
func.func @main(%x: tensor<2xf32>, %y: tensor<2xf32>) -> tensor<2xf32> {
  %0 = stablehlo.add %x, %y : tensor<2xf32>
  return %0 : tensor<2xf32>
}"""
COUNT_TO = """
func.func @main(%n: tensor<i32>, %step: tensor<i32>) -> tensor<i32> {
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %0:2 = stablehlo.while(%i = %zero, %sum = %zero) : tensor<i32>, tensor<i32>
  cond {
    %more = stablehlo.compare LT, %i, %n : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %more : tensor<i1>
  } do {
    %next = stablehlo.add %i, %step : tensor<i32>
    %total = stablehlo.add %sum, %i : tensor<i32>
    stablehlo.return %next, %total : tensor<i32>, tensor<i32>
  }
  return %0#1 : tensor<i32>
}"""
ONES = np.ones(2, np.float32)


def run(text, *arrays, **options):
    return meshir.evaluate(meshir.parse(text), *arrays, **options)


def identity(type):
    return f"func.func @main(%x: {type}) -> {type} {{ return %x : {type} }}"


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ([ONES], r"takes 2 inputs \(tensor<2xf32>, tensor<2xf32>\), but was given 1"),
        ([ONES, np.ones(3, np.float32)], r"input 1 \(%y\) .* but is a tensor<3xf32>"),
        ([ONES, np.ones(2)], "has dtype float64; convert it to float32"),
        ([ONES, "text"], "must be an array of numbers"),
        ([ONES, [[1], [1, 2]]], "rows differ in length"),
        ([ONES, [1j, 2]], "values that float32 cannot represent"),
    ],
)
def test_bad_inputs_are_named(arrays, message):
    with pytest.raises(meshir.Error, match=message) as raised:
        run(ADD, *arrays)
    assert raised.value.line == 2


def test_python_numbers_are_converted_unless_that_loses_them():
    assert run(identity("tensor<2xbf16>"), [1, 0.5])[0].dtype == ml_dtypes.bfloat16
    assert run(identity("tensor<ui8>"), 255) == [255]
    for lossy in (256, -1, 0.5):
        with pytest.raises(meshir.Error, match="uint8 cannot represent"):
            run(identity("tensor<ui8>"), lossy)
    with pytest.raises(meshir.Error, match="uint64 cannot represent"):
        run(identity("tensor<ui64>"), -1)


def test_big_endian_inputs_keep_their_values():
    assert run(ADD, ONES.astype(">f4"), ONES)[0].tolist() == [2, 2]


def test_results_share_no_memory_with_inputs_or_each_other():
    text = """func.func @main(%x: tensor<2xf32>) -> (tensor<2xf32>, tensor<2xf32>, tensor<2xf32>, tensor<2xf32>) {
      %c = stablehlo.constant dense<1.0> : tensor<2xf32>
      %0 = stablehlo.add %x, %c : tensor<2xf32>
      return %x, %c, %0, %0 : tensor<2xf32>, tensor<2xf32>, tensor<2xf32>, tensor<2xf32>
    }"""
    x = ONES.copy()
    results = run(text, x)
    for result in results:
        result += 1
    assert [array[0] for array in (x, *results)] == [1, 2, 2, 3, 3]


def test_entry_is_chosen_by_name():
    text = ADD + ADD.replace("main", "product").replace("add", "multiply")
    assert run(text, [2, 3], [4, 5], entry="product")[0].tolist() == [8, 15]
    with pytest.raises(meshir.Error, match="did you mean @product"):
        run(text, entry="prodcut")


@pytest.mark.parametrize(("n", "total"), [(0, 0), (1, 0), (5, 10)])
def test_while(n, total):
    assert run(COUNT_TO, n, 1) == [total]


def test_a_loop_that_never_ends_stops_at_the_op_limit():
    with pytest.raises(meshir.Error, match="limit of 1000 ops") as raised:
        Interpreter(meshir.parse(COUNT_TO), max_ops=1000).run(5, 0)
    assert raised.value.line == 4


@pytest.mark.parametrize(
    ("index", "chosen"), [(0, 10), (1, 20), (2, 30), (3, 30), (-1, 30), (-2, 30)]
)
def test_case_takes_the_last_branch_when_out_of_range(index, chosen):
    branches = ", ".join(
        f"{{ %c = stablehlo.constant dense<{value}> : tensor<i32>\n stablehlo.return %c : tensor<i32> }}"
        for value in (10, 20, 30)
    )
    text = f"""func.func @main(%i: tensor<i32>) -> tensor<i32> {{
      %0 = "stablehlo.case"(%i) ({branches}) : (tensor<i32>) -> tensor<i32>
      return %0 : tensor<i32>
    }}"""
    assert run(text, index) == [chosen]


FACTORIAL = """
func.func @main(%n: tensor<i64>) -> tensor<i64> {
  %one = stablehlo.constant dense<1> : tensor<i64>
  %done = stablehlo.compare EQ, %n, %one : (tensor<i64>, tensor<i64>) -> tensor<i1>
  %0 = "stablehlo.if"(%done) ({
    stablehlo.return %one : tensor<i64>
  }, {
    %less = stablehlo.subtract %n, %one : tensor<i64>
    %rest = func.call @main(%less) : (tensor<i64>) -> tensor<i64>
    %all = stablehlo.multiply %n, %rest : tensor<i64>
    stablehlo.return %all : tensor<i64>
  }) : (tensor<i1>) -> tensor<i64>
  return %0 : tensor<i64>
}"""


def test_recursion_works_and_runaway_recursion_is_located():
    assert run(FACTORIAL, 10) == [3628800]
    with pytest.raises(meshir.Error, match="nested more than 200 deep") as raised:
        run(FACTORIAL, 0)
    assert raised.value.line == 9


def test_tuples_tokens_barriers_and_composites():
    text = """
    func.func @main(%t: !stablehlo.token, %pair: tuple<tensor<f32>, tensor<i32>>) -> (tuple<tensor<f32>>, !stablehlo.token) {
      %0 = stablehlo.get_tuple_element %pair[0] : (tuple<tensor<f32>, tensor<i32>>) -> tensor<f32>
      %1 = stablehlo.optimization_barrier %0 : tensor<f32>
      %2 = stablehlo.composite "my.negate" %1 {decomposition = @negate} : (tensor<f32>) -> tensor<f32>
      %3 = stablehlo.tuple %2 : tuple<tensor<f32>>
      %4 = stablehlo.after_all %t : !stablehlo.token
      return %3, %4 : tuple<tensor<f32>>, !stablehlo.token
    }
    func.func private @negate(%x: tensor<f32>) -> tensor<f32> {
      %0 = stablehlo.negate %x : tensor<f32>
      return %0 : tensor<f32>
    }"""
    packed, token = run(text, (1.5, 2))
    assert packed == (-1.5,)
    assert token.size == 0


def test_host_transfers():
    module = meshir.parse("""func.func @main(%t: !stablehlo.token) {
      %a, %t1 = "stablehlo.infeed"(%t) : (!stablehlo.token) -> (tensor<2xi32>, !stablehlo.token)
      %b, %t2 = "stablehlo.recv"(%t1) {channel_handle = #stablehlo.channel_handle<handle = 7, type = 3>, is_host_transfer = true} : (!stablehlo.token) -> (tensor<i32>, !stablehlo.token)
      %t3 = "stablehlo.outfeed"(%b, %t2) : (tensor<i32>, !stablehlo.token) -> !stablehlo.token
      %t4 = "stablehlo.send"(%a, %t3) {channel_handle = #stablehlo.channel_handle<handle = 8, type = 2>, is_host_transfer = true} : (tensor<2xi32>, !stablehlo.token) -> !stablehlo.token
      return
    }""")
    interpreter = Interpreter(module)
    interpreter.host.feed([1, 2])
    interpreter.host.feed(3, channel=7)
    interpreter.run()
    assert interpreter.host.outgoing[None] == [[3]]
    assert interpreter.host.outgoing[8][0][0].tolist() == [1, 2]
    with pytest.raises(meshir.Error, match="host, which has nothing queued"):
        interpreter.run()


def test_dynamic_sizes_come_from_the_inputs_and_are_checked():
    text = ADD.replace("2x", "?x")
    assert run(text, [1, 2, 3], [1, 1, 1])[0].tolist() == [2, 3, 4]
    with pytest.raises(meshir.Error, match="tensor<1xf32>") as raised:
        run(text, [1, 2, 3], [1])
    assert raised.value.line == 3
    with pytest.raises(meshir.Error, match="but is a tensor<3xf32>"):
        run(identity("tensor<?xf32, #stablehlo.bounds<2>>"), [1, 2, 3])


def test_a_dynamic_result_must_fit_its_declared_type():
    text = """func.func @main(%x: tensor<?xf32>) -> tensor<2xf32> {
      %0 = stablehlo.negate %x : (tensor<?xf32>) -> tensor<2xf32>
      return %0 : tensor<2xf32>
    }"""
    with pytest.raises(meshir.Error, match="tensor<3xf32>"):
        run(text, [1, 2, 3])


def test_huge_arrays_are_refused_before_they_are_made():
    text = """func.func @main() {
      %0 = stablehlo.iota dim = 0 : tensor<1000000000000xi32>
      return
    }"""
    with pytest.raises(meshir.Error, match="limit for one array is 8 GiB") as raised:
        run(text)
    assert raised.value.line == 2


def test_a_function_without_a_body_cannot_be_called():
    with pytest.raises(meshir.Error, match="@outside has no body"):
        run(
            "func.func private @outside()\nfunc.func @main() { call @outside() : () -> ()\n return }"
        )


@pytest.mark.filterwarnings("error")
def test_overflow_is_silent_and_numpy_is_left_as_it_was():
    before = np.geterr()
    assert run(ADD, [3e38, 1], [3e38, 1])[0][0] == np.inf
    assert np.geterr() == before


def test_values_are_freed_after_their_last_use():
    chain = "\n".join(f"%{i + 1} = stablehlo.negate %{i} : tensor<2xf32>" for i in range(50))
    text = f"func.func @main(%0: tensor<2xf32>) -> tensor<2xf32> {{ {chain}\n return %50 : tensor<2xf32> }}"
    made, alive = [], []

    def observe(op, device, operands, results):
        made.append(weakref.ref(results[0]))
        alive.append(sum(reference() is not None for reference in made))

    Interpreter(meshir.parse(text), observer=observe).run(ONES)
    assert (len(alive), max(alive)) == (50, 2)


def test_an_observer_sees_each_op_and_may_replace_its_results():
    seen = []

    def observe(op, device, operands, results):
        seen.append((op.name, device, len(operands)))
        return [results[0] * 10]

    (result,) = Interpreter(meshir.parse(ADD), observer=observe).run(ONES, ONES)
    assert seen == [("stablehlo.add", Device(), 2)]
    assert result.tolist() == [20, 20]


MAP = """
func.func @main(%x: tensor<2x3xi32>, %k: tensor<i32>) -> tensor<2x3xi32> {{
  %0 = "stablehlo.map"(%x) ({{
  ^bb0(%a: tensor<i32>):
    {body}
    stablehlo.return %r : tensor<i32>
  }}) {{dimensions = array<i64: 0, 1>}} : (tensor<2x3xi32>) -> tensor<2x3xi32>
  return %0 : tensor<2x3xi32>
}}
func.func private @square(%x: tensor<i32>) -> tensor<i32> {{
  %0 = stablehlo.multiply %x, %x : tensor<i32>
  return %0 : tensor<i32>
}}""" + COUNT_TO.replace("{", "{{").replace("}", "}}").replace("@main", "private @count_to")


@pytest.mark.parametrize(
    ("body", "expected", "is_vectorized"),
    [
        ("%r = stablehlo.add %a, %k : tensor<i32>", [1, 2, 3, 4, 5, 6], True),
        ("%r = stablehlo.constant dense<7> : tensor<i32>", [7] * 6, True),
        ("%r = func.call @square(%a) : (tensor<i32>) -> tensor<i32>", [0, 1, 4, 9, 16, 25], True),
        ("%r = stablehlo.reshape %a : (tensor<i32>) -> tensor<i32>", [0, 1, 2, 3, 4, 5], True),
        ("%r = func.call @count_to(%a, %k) : (tensor<i32>, tensor<i32>) -> tensor<i32>", [0, 0, 1, 3, 6, 10], False),
    ],
)  # fmt: skip
def test_scalar_regions_are_vectorized_where_they_can_be(body, expected, is_vectorized):
    module = meshir.parse(MAP.format(body=body))
    interpreter = Interpreter(module)
    (result,) = interpreter.run(np.arange(6, dtype=np.int32).reshape(2, 3), 1)
    assert result.ravel().tolist() == expected
    (mapped,) = (op for op in module.walk() if op.name == "stablehlo.map")
    assert (interpreter.vectorizer.vectorized(mapped.regions[0]) is not None) == is_vectorized

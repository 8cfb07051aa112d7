import os

import ml_dtypes
import numpy as np
import pytest

import meshir
from meshir.ir.arrays import dtype_of
from meshir.runtime.array_files import load_arrays, typed_as, write_array, write_arrays
from meshir.runtime.comparison import compare_results
from meshir.runtime.inputs import random_inputs
from meshir.runtime.interpreter import find_entry
from support import command


def function_of(*types):
    arguments = ", ".join(f"%a{index}: {type}" for index, type in enumerate(types))
    return meshir.parse(f"func.func @main({arguments}) {{ return }}")


def test_random_inputs_fit_the_signature_and_follow_the_seed():
    elements = ["i1", "i2", "ui4", "i64", "f8E4M3FN", "bf16", "f64", "complex<f32>"]
    module = function_of(*(f"tensor<64x{element}>" for element in elements))
    first, again, other = (random_inputs(find_entry(module), seed) for seed in (1, 1, 2))
    assert meshir.evaluate(module, *first) == []
    assert compare_results(first, again, slack=0).agrees
    assert not any(np.array_equal(a, b) for a, b in zip(first, other))


def test_random_inputs_for_dynamic_sizes_tuples_and_tokens():
    module = function_of(
        "tensor<?x?xf32, #stablehlo.bounds<?, 3>>", "tuple<tensor<i32>, !stablehlo.token>"
    )
    inputs = random_inputs(find_entry(module), dynamic_size=5)
    assert inputs[0].shape == (5, 3)
    assert meshir.evaluate(module, *inputs) == []


@pytest.mark.parametrize(
    ("type", "message"),
    [("tensor<*xf32>", "give this input"), ("tensor<99999999999xf32>", "limit")],
)
def test_inputs_that_cannot_be_made(type, message):
    with pytest.raises(meshir.Error, match=message):
        random_inputs(find_entry(function_of(type)))


@pytest.mark.parametrize(
    ("actual", "expected", "dtype", "agrees"),
    [
        ([1.00001], [1], np.float32, True),
        ([1.001], [1], np.float32, False),
        ([1.00001], [1], np.float64, False),
        ([1.01], [1], ml_dtypes.bfloat16, True),
        ([1.1], [1], ml_dtypes.bfloat16, False),
        ([1e-6, 1], [0, 1], np.float32, True),
        ([2e-20], [1e-20], np.float32, False),
        ([np.nan, np.inf], [np.nan, np.inf], np.float32, True),
        ([np.nan], [1], np.float32, False),
        ([1], [np.inf], np.float32, False),
        ([-np.inf], [np.inf], np.float32, False),
        ([1 + 1j], [1 - 1j], np.complex64, False),
        ([2**62 + 1], [2**62], np.int64, False),
        ([True], [False], bool, False),
        ([], [], np.float32, True),
    ],
)
def test_tolerances(actual, expected, dtype, agrees):
    assert compare_results([np.array(actual, dtype)], [np.array(expected, dtype)]).agrees == agrees


def test_a_difference_is_described():
    x = np.zeros((2, 2), np.int32)
    found = compare_results([x, np.int32([[0, 1], [5, 0]])], [x, x])
    assert found == ("result 1 differs in 2 of 4 elements, most at [1, 0]: 5, not 0", 5)
    assert (
        compare_results([x], [x[0]]).problem == "result 0 is a tensor<2x2xi32>, not a tensor<2xi32>"
    )
    assert compare_results([x], []).problem == "1 result, not 0"


@pytest.mark.parametrize(
    "dtype", [np.float32, bool, ml_dtypes.bfloat16, ml_dtypes.float8_e5m2, ml_dtypes.int4]
)
@pytest.mark.parametrize("values", [1, [[0, 1, 2], [3, 4, 5]]])
def test_every_element_type_survives_a_file(tmp_path, dtype, values):
    array = np.array(values).astype(dtype).T
    with open(tmp_path / "one", "wb") as one, open(tmp_path / "many", "wb") as many:
        write_array(one, array)
        write_arrays(many, {"x": array})
    loaded = [load_arrays(tmp_path / "one")[""], load_arrays(tmp_path / "many")["x"]]
    assert compare_results(loaded, [array, array], slack=0).problem == ""


def test_bf16_as_numpy_saves_it(tmp_path):
    array = np.array([1.5, -2], ml_dtypes.bfloat16)
    np.save(tmp_path / "x.npy", array)
    assert typed_as(load_arrays(tmp_path / "x.npy")[""], array.dtype).tolist() == [1.5, -2]


@pytest.mark.parametrize("save", [np.save, np.savez])
@pytest.mark.parametrize("element", ["f8E5M2", "f8E4M3FN", "f8E4M3FNUZ", "f4E2M1FN", "i4", "ui4"])
@pytest.mark.parametrize("saved", ["float8_e5m2", "float8_e4m3fn", "int4"])
def test_one_byte_formats_are_never_confused(tmp_path, save, element, saved):
    type, path = f"tensor<3x{element}>", tmp_path / "x"
    (program := tmp_path / "p.mlir").write_text(
        f"func.func @main(%x: {type}) -> {type} {{ return %x : {type} }}"
    )
    x = np.float32([1, 2, 3]).astype(getattr(ml_dtypes, saved))
    is_right = (
        dtype_of(find_entry(meshir.parse(program.read_text())).arguments[0].element_type) == x.dtype
    )
    named = x.view([(saved, "u1")])
    for array, loads in [(x, is_right and saved == "float8_e5m2"), (named, is_right)]:
        with open(path, "wb") as file:
            save(file, array)
        status, stdout, _ = command("run", program, "-i", path)
        assert (status, "[1 2 3]" in stdout) == (int(not loads), loads)


@pytest.mark.parametrize(("element", "number"), [("f16", 1e5), ("f8E4M3FN", 1000), ("f32", 1e40)])
def test_a_number_that_overflows_its_type_is_refused(element, number):
    type = f"tensor<{element}>"
    module = meshir.parse(f"func.func @main(%x: {type}) -> {type} {{ return %x : {type} }}")
    assert np.isnan(meshir.evaluate(module, np.nan)[0])
    with pytest.raises(meshir.Error, match="cannot represent"):
        meshir.evaluate(module, number)


def test_unreadable_files(tmp_path):
    np.save(tmp_path / "pickled.npy", np.array([{}]), allow_pickle=True)
    (tmp_path / "text.npy").write_text("1, 2, 3")
    np.save(tmp_path / "cut.npy", np.ones(100))
    os.truncate(tmp_path / "cut.npy", 200)
    for name, message in [
        ("pickled", "pickled Python objects"),
        ("text", "is not an .npy or .npz file"),
        ("cut", "cannot read"),
        ("absent", "No such file"),
    ]:
        with pytest.raises(meshir.Error, match=message):
            load_arrays(tmp_path / f"{name}.npy")

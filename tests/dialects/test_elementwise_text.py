"""Syntax and diagnostics of the elementwise, random and CHLO ops, against jaxlib."""

import itertools
import re

import pytest

import meshir
from meshir.dialects.chlo.base import CHLO
from meshir.dialects.stablehlo.base import STABLEHLO
from meshir.dialects.stablehlo.pointwise import Pointwise
from meshir.ir.versions import shardy_version
from support import assert_round_trips_like_jaxlib, errors, jaxlib_error_line

NEW_OPS = ("stablehlo.exp2", "stablehlo.fma", "stablehlo.log2")
UNKNOWN_TO_JAXLIB = NEW_OPS if shardy_version() == "0.10" else ()
POINTWISE = [
    op
    for op in (*STABLEHLO.ops.values(), *CHLO.ops.values())
    if issubclass(op, Pointwise) and "quantize" not in op.name and op.name not in UNKNOWN_TO_JAXLIB
]
REQUIRED_ATTRIBUTES = {
    "stablehlo.compare": "comparison_direction = #stablehlo<comparison_direction LT>",
    "chlo.broadcast_compare": "comparison_direction = #chlo<comparison_direction LT>",
    "stablehlo.reduce_precision": "exponent_bits = 5 : i32, mantissa_bits = 2 : i32",
    "chlo.constant_like": "value = 1.5 : f32",
}


def function(name, inputs, outputs, attributes="", region=""):
    """One generic op, on line 2. Types are written without `tensor<>`, and split at `;`."""
    inputs, outputs = (
        [f"tensor<{t}>" for t in side.split("; ") if t] for side in (inputs, outputs)
    )
    names = [f"%arg{index}" for index in range(len(inputs))]
    return f"""func.func @f({", ".join(map("{}: {}".format, names, inputs))}) {{
      "{name}"({", ".join(names)}) {region} {{{attributes}}} : ({", ".join(inputs)}) -> ({", ".join(outputs)})
      return
    }}"""


def our_error_line(text):
    try:
        meshir.parse(text)
    except meshir.Error as error:
        return error.line
    return None


def pointwise(op, shapes, given, result):
    elements = ["i1" if field.name == "pred" else given for field in op.layout.operands]
    inputs = "; ".join(map(str.format, shapes, elements))
    return function(
        op.name, inputs, shapes[-1].format(result), REQUIRED_ATTRIBUTES.get(op.name, "")
    )


def valid_elements(op):
    """The pairs of element types that jaxlib takes, after checking that we take the same."""
    shapes, valid = ["2x{}"] * 4, []
    for given in ("f32", "bf16", "i32", "ui8", "i1", "complex<f32>", "si32"):
        for result in dict.fromkeys((given, "f32", "i1", "complex<f32>")):
            text = pointwise(op, shapes, given, result)
            # jaxlib forgets to check the element type of this one result.
            is_mistyped = op.name == "chlo.broadcast_select" and given != result
            line = 2 if is_mistyped else jaxlib_error_line(text)
            assert our_error_line(text) == line, text
            valid += [(given, result)] * (line is None)
    return valid


@pytest.mark.parametrize("op", POINTWISE, ids=lambda op: op.name)
def test_takes_and_prints_the_types_that_jaxlib_does(op):
    elements = valid_elements(op)[0]
    assert_round_trips_like_jaxlib(pointwise(op, ["2x{}"] * 4, *elements))
    assert_round_trips_like_jaxlib(pointwise(op, ["2x{}"] * 3 + ["?x{}"], *elements))


@pytest.mark.parametrize(
    ("name", "given", "result"),
    [
        ("stablehlo.subtract", "f32", "f32"),
        ("stablehlo.abs", "complex<f32>", "f32"),
        ("stablehlo.convert", "f32", "i8"),
        ("stablehlo.select", "f32", "f32"),
        ("stablehlo.clamp", "f32", "f32"),
        ("stablehlo.compare", "f32", "i1"),
        ("chlo.zeta", "f32", "f32"),
        ("chlo.broadcast_add", "f32", "f32"),
    ],
)
def test_takes_the_shapes_that_jaxlib_does(name, given, result):
    (op,) = (op for op in POINTWISE if op.name == name)
    shapes = ["{}", "3x{}", "?x{}", "?x{}, #stablehlo.bounds<2>"]
    shapes += ["1x{}", "*x{}"] if len(op.layout.operands) < 3 else []
    for chosen in itertools.product(shapes, repeat=len(op.layout.operands) + 1):
        text = pointwise(op, chosen, given, result)
        # Some of jaxlib's ops overlook a size that exceeds a bound.
        allowed = {jaxlib_error_line(text)} | ({2} if {*shapes[1:4:2]} <= {*chosen} else set())
        assert our_error_line(text) in allowed, text


def accuracy(fields, mode):
    return f"result_accuracy = #stablehlo.result_accuracy<{fields}mode = #stablehlo.result_accuracy_mode<{mode}>>"


def ragged(**fields):
    numbers = {
        "lhs_contracting": [1],
        "rhs_contracting": [1],
        "lhs_ragged": [0],
        "rhs_group": [0],
    } | fields
    return f"ragged_dot_dimension_numbers = #chlo.ragged_dot<{', '.join(f'{k}_dimensions = {v}' for k, v in numbers.items())}>"


def scan(inputs, outputs, attributes="dimension = 0"):
    body = "({ ^bb0(%arg8: tensor<3xf32>, %arg9: tensor<3xf32>): stablehlo.return %arg8, %arg9 : tensor<3xf32>, tensor<3xf32> })"
    segments = "operandSegmentSizes = array<i32: 1, 1>, resultSegmentSizes = array<i32: 1, 1>"
    return "chlo.scan", inputs, outputs, f"{attributes}, {segments}", body


NORMAL = "rng_distribution = #stablehlo<rng_distribution NORMAL>"
PHILOX = "rng_algorithm = #stablehlo<rng_algorithm PHILOX>"

# fmt: off
VALID = [
    ("stablehlo.tanh", "f32", "f32", accuracy("atol = 1.0e-5, ulps = 2, ", "TOLERANCE")),
    ("stablehlo.log", "f32", "f32", accuracy("", "HIGHEST")),
    ("stablehlo.compare", "f32; f32", "i1", REQUIRED_ATTRIBUTES["stablehlo.compare"] + ", compare_type = #stablehlo<comparison_type TOTALORDER>, note"),
    ("stablehlo.select", "i1; 2xf32; 2xf32", "2xf32"),
    ("stablehlo.bitcast_convert", "?xf64", "2x4xi16"),
    ("stablehlo.bitcast_convert", "8xi1", "ui8"),
    ("stablehlo.rng", "f32; f32; 2xindex", "?x3xf32", NORMAL),
    ("stablehlo.rng_bit_generator", "2xui64", "2xui64; 4xui32", PHILOX),
    ("chlo.constant", "", "f32", "value = dense<1.0> : tensor<f32>"),
    ("chlo.broadcast_add", "2x3xf32; 2xf32", "2x3xf32", "broadcast_dimensions = array<i64: 0>"),
    ("chlo.top_k", "4x?xf32", "4x2xf32; 4x2xi32", "k = 2"),
    ("chlo.top_k", "*xf32", "*xf32; *xi32", "k = 2"),
    ("chlo.ragged_dot", "9x5xf32; 3x5x7xf32; 3xi32", "9x7xf32", ragged() + ", precision_config = [#chlo<precision HIGH>]"),
    scan("2x3xf32; 3xf32", "2x3xf32; 3xf32"),
    scan("3x?xf32; 3xf32", "3x4xf32; 3xf32", "dimension = 1, is_reverse = true, scan_dim_size = 4"),
]

INVALID = [
    ("takes floats or complex numbers, but is given tensor<i32>", "stablehlo.sine", "i32", "i32"),
    ("same element type, but are tensor<f32> and tensor<f16>", "stablehlo.add", "f32; f16", "f32"),
    ("same shape, but are tensor<2xf32> and tensor<3xf32>", "stablehlo.add", "2xf32; 3xf32", "?xf32"),
    ("ulps is 2, but must be 0 in mode HIGHEST", "stablehlo.log", "f32", "f32", accuracy("ulps = 2, ", "HIGHEST")),
    ("atol cannot be negative", "stablehlo.log", "f32", "f32", accuracy("atol = -1.0, ", "TOLERANCE")),
    ("did you mean 'HIGHEST'", "stablehlo.log", "f32", "f32", accuracy("", "HIGEST")),
    ("the predicate must be a scalar or have the shape", "stablehlo.select", "3xi1; 2xf32; 2xf32", "2xf32"),
    ("max must have the element type", "stablehlo.clamp", "f32; 2xf32; f16", "2xf32"),
    ("must keep the shape", "stablehlo.convert", "2xf32", "3xf16"),
    ("make a tensor<2x2xf32>, not tensor<2x4xf32>", "stablehlo.bitcast_convert", "2xf64", "2x4xf32"),
    ("between real and complex", "stablehlo.bitcast_convert", "complex<f32>", "f64"),
    ("cannot split the 8 bits", "stablehlo.bitcast_convert", "i8", "1xf6E2M3FN"),
    ("exponent_bits must be at least 1", "stablehlo.reduce_precision", "f32", "f32", "exponent_bits = 0 : i32, mantissa_bits = 2 : i32"),
    ("only floats from a normal distribution", "stablehlo.rng", "i32; i32; 1xi64", "2xi32", NORMAL),
    ("a size for each dimension", "stablehlo.rng", "f32; f32; 2xi64", "2xf32", NORMAL),
    ("the result's element type f16", "stablehlo.rng", "f32; f32; 1xi64", "2xf16", NORMAL),
    ("keep the shape of its state", "stablehlo.rng_bit_generator", "2xui64", "3xui64; 4xui32", PHILOX),
    ("k is 5, but the last dimension has the size 4", "chlo.top_k", "4xf32", "5xf32; 5xi32", "k = 5"),
    ("is given a scalar", "chlo.top_k", "f32", "1xf32; 1xi32", "k = 1"),
    ("contracting sizes must match, but are [5] and [4]", "chlo.ragged_dot", "9x5xf32; 3x4x7xf32; 3xi32", "9x7xf32", ragged()),
    ("sizes for 2 groups, but its rhs has 3", "chlo.ragged_dot", "9x5xf32; 3x5x7xf32; 2xi32", "9x7xf32", ragged()),
    ("group_sizes must list the groups", "chlo.ragged_dot", "9x5xf32; 3x5x7xf32; 9x3xi32", "9x7xf32", ragged()),
    ("needs one rhs group dimension", "chlo.ragged_dot", "9x5xf32; 3x5x7xf32; 3xi32", "9x7xf32", ragged(lhs_ragged=[1])),
    ("exactly one ragged dimension", "chlo.ragged_dot", "9x5xf32; 3x5x7xf32; 3xi32", "9x7xf32", ragged(lhs_ragged=[])),
    ("names dimension 4", "chlo.ragged_dot", "9x5xf32; 3x5x7xf32; 3xi32", "9x7xf32", ragged(rhs_group=[4])),
    ("scans dimension 2", *scan("2x3xf32; 3xf32", "2x3xf32; 3xf32", "dimension = 2")),
    ("passes tensor<4xf32> as argument 1", *scan("2x3xf32; 4xf32", "2x3xf32; 3xf32")),
    ("one size in dimension 0, but has [2, 5]", *scan("2x3xf32; 3xf32", "2x3xf32; 3xf32", "dimension = 0, scan_dim_size = 5")),
]
# fmt: on


@pytest.mark.parametrize("op", VALID, ids=lambda op: op[0])
def test_round_trip(op):
    assert_round_trips_like_jaxlib(function(*op))


@pytest.mark.parametrize("case", INVALID, ids=lambda case: case[1])
def test_rejects(case):
    text = function(*case[1:])
    line, message = errors(text)[0]
    assert case[0] in message
    assert line == jaxlib_error_line(text) == 2


@pytest.mark.parametrize(
    ("op", "expected"),
    [
        ("stablehlo.reduce_precision %x, format = m2e5 : tensor<f32>", "as in e5m10, not 'm2e5'"),
        ("stablehlo.complex %x, %x : tensor<f32>", "gives a tensor of complex numbers"),
        ("stablehlo.select %x, %x, %x : tensor<f32>", "but has 1 type"),
        ("stablehlo.compare LTE, %x, %x : (tensor<f32>, tensor<f32>) -> tensor<i1>", "not 'LTE'"),
    ],
)
def test_explains_wrong_custom_syntax(op, expected):
    with pytest.raises(meshir.Error, match=re.escape(expected)):
        meshir.parse(f"func.func @f(%x: tensor<f32>) {{\n%0 = {op}\nreturn\n}}")

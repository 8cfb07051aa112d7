"""The custom syntax of contractions, convolutions and reductions, and their error messages."""

import pytest

from support import assert_round_trips_like_jaxlib, errors, jaxlib_error_line

TYPES = {
    "M": "tensor<4x4xf32>",
    "V": "tensor<4xf32>",
    "S": "tensor<f32>",
    "X": "tensor<1x4x2xf32>",
    "K": "tensor<1x2x2xf32>",
}
DOT = "stablehlo.dot_general %M, %M, contracting_dims = [1] x [0]"
ALGORITHM = (
    "algorithm = <lhs_precision_type = bf16, rhs_precision_type = bf16, accumulation_type = f32,"
    " lhs_component_count = 1, rhs_component_count = 1, num_primitive_operations = 3,"
    " allow_imprecise_accumulation = false>"
)
SUM = "stablehlo.reduce(%M init: %S) applies stablehlo.add across dimensions = [1]"
REDUCER = "stablehlo.reduce(%M init: %S) across dimensions = [1] : ($M, $S) -> $V reducer"


def conv(window="", layout="[b, 0, f]", groups=1):
    return (
        f"stablehlo.convolution(%X, %K) dim_numbers = {layout}x[0, i, o]->[b, 0, f],"
        f" window = {{{window}}} {{batch_group_count = 1, feature_group_count = {groups}}}"
        " : ($X, $K) -> $X"
    )


def function(op):
    """`%M` is an argument of the type `$M`, and so on."""
    text = f"func.func @f({', '.join(f'%{n}: ${n}' for n in TYPES)}) {{\n{op}\nreturn\n}}"
    for name, type in TYPES.items():
        text = text.replace(f"${name}", type)
    return text


@pytest.mark.parametrize(
    "op",
    [
        'stablehlo.dot %M, %V, precision = ["HIGH", DEFAULT] {a.b} : ($M, $V) -> $V',
        f"{DOT}, precision = [] : ($M, $M) -> $M",
        f"{DOT}, {ALGORITHM} : ($M, $M) -> $M",
        f"{DOT}, precision = [DEFAULT, DEFAULT], {ALGORITHM} : ($M, $M) -> $M",
        'stablehlo.einsum %M, %V, config = "ab,b->a" : ($M, $V) -> $V',
        'stablehlo.unary_einsum %M, config = "ab->a" : ($M) -> $V',
        conv(),
        conv("reverse = [1], pad = [[-1, 1]], stride = [],"),
        f"{SUM} {{a.b}} : ($M, $S) -> $V",
        f"{REDUCER}(%a: $S, %b: $S) {{ %c = stablehlo.add %b, %a : $S stablehlo.return %c : $S }}",
        "stablehlo.reduce(%M init: %S), (%M init: %S) across dimensions = [0]"
        " : ($M, $M, $S, $S) -> ($V, $V)"
        " reducer(%a: $S, %b: $S) (%c: $S, %d: $S) { stablehlo.return %b, %c : $S, $S }",
        "stablehlo.cholesky %M, lower = true : $M",
        "stablehlo.cholesky %M : ($M) -> tensor<?x4xf32>",
        "stablehlo.fft %V, type = RFFT, length = [4] : ($V) -> tensor<3xcomplex<f32>>",
        "stablehlo.dot %V, %V {a.b = #stablehlo.conv<raw input_feature_dimension = 1,"
        " kernel_input_feature_dimension = 1, output_batch_dimension = 1>} : ($V, $V) -> $S",
    ],
)
def test_round_trip(op):
    assert_round_trips_like_jaxlib(function(op))


@pytest.mark.parametrize(
    ("op", "message"),
    [
        ("stablehlo.dot %X, %V : ($X, $V) -> $V", "not tensor<1x4x2xf32>; use dot_general"),
        (f"{DOT} : ($M, $M) -> $V", "result must have type tensor<4x4xf32>"),
        (f"{DOT}, precision = [HIGEST] : ($M, $M) -> $M", "did you mean 'HIGHEST'?"),
        (f"{DOT}, precision = [HIGH], {ALGORITHM} : ($M, $M) -> $M", "must be DEFAULT: [HIGH]"),
        (f"{DOT}, {ALGORITHM.replace('3,', '2,')} : ($M, $M) -> $M", "1, 3, 6, 9, not 2"),
        (f"{DOT}, {ALGORITHM.replace('f32', 'f16')} : ($M, $M) -> $M", "accumulates in f16"),
        (
            "stablehlo.dot_general %M, %X, contracting_dims = [1] x [2] : ($M, $X) -> $M",
            "[1] of tensor<4x4xf32> are [4] and [2] of tensor<1x4x2xf32> are [2]",
        ),
        (conv("strides = [1]"), "did you mean 'stride'?"),
        (conv("stride = [1], stride = [1]"), "the window gives 'stride' twice"),
        (conv("pad = [1, 1]"), "'pad' must be a list of [low, high] pairs, but holds 1"),
        (conv("stride = [0]"), "window_strides [0] must all be positive"),
        (conv("rhs_dilate = [1, 1]"), "has 2 entries, but the window has 1 dimension"),
        (conv(layout="[b, 1, f]"), "the layout [b, 1, f] lacks '0'"),
        (conv(layout="[b, f]"), "gives the input 2 dimensions, but the operands have rank 3"),
        (conv(groups=2), "the kernel's input feature size must be 1, not 2"),
        (conv(groups=3), "is 2, which feature_group_count = 3 must divide"),
        (f"{SUM.replace('add', 'subtract')} : ($M, $S) -> $V", "write a `reducer` region"),
        (f"{SUM.replace('add', 'maximun')} : ($M, $S) -> $V", "did you mean 'stablehlo.maximum'?"),
        (f"{SUM.replace('[1]', '[2]')} : ($M, $S) -> $V", "names dimension 2, but the rank is 2"),
        (f"{SUM} : $V", "needs `(operands) -> results`"),
        (
            f"{REDUCER}(%a: tensor<i32>, %b: tensor<i32>) {{ stablehlo.return %a : tensor<i32> }}",
            "region combines i32, to which the f32 of tensor<4x4xf32> cannot be promoted",
        ),
        (f"{REDUCER}(%a: $S, %b: $S) {{ stablehlo.return }}", "must return 1 value, not 0"),
        (
            '"stablehlo.sort"(%V) ({ ^bb0(%a: $S, %b: $S): stablehlo.return %a : $S }) : ($V) -> $V',
            "comparator must return one tensor<i1>, but returns tensor<f32>",
        ),
        ("stablehlo.cholesky %X : $X", "a must be a square matrix or a batch of them"),
        (
            "stablehlo.fft %V, type = RFFT, length = [5] : ($V) -> tensor<3xcomplex<f32>>",
            "needs an operand whose shape ends in [5]",
        ),
    ],
)
def test_error(op, message):
    ((line, found),) = errors(function(op))
    assert message in found
    assert line == jaxlib_error_line(function(op))

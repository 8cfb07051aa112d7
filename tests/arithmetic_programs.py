"""Random contractions, reductions, windows, sorts and solves: valid ones, and near misses."""

import numpy as np
from movement_programs import Tensor

GENERATORS = {}
REAL = ["f32", "f32", "f64", "bf16", "f16"]
ORDERED = [*REAL, "i8", "i32", "ui16", "i64"]
INEXACT = ["f32", "f64", "complex<f32>"]
NUMBERS = [*ORDERED, "complex<f32>"]


class Case:
    """One op. A list attribute is an array, a tuple is padding, and a string stands as it is."""

    def __init__(self, operands, results, regions=(), **attributes):
        self.name, self.operands, self.results, self.regions = "", operands, results, regions
        self.attributes = {key: value for key, value in attributes.items() if value is not None}

    @property
    def arguments(self):
        return [tensor for tensor in self.operands if tensor.values is None]

    def lines(self, tag):
        names = [f"%v{tag}_{index}" for index in range(len(self.operands))]
        for name, tensor in zip(names, self.operands):
            if tensor.values is not None:
                yield f"{name} = stablehlo.constant dense<{tensor.values}> : {tensor}"
        regions = f"({_joined(self.regions)})" if self.regions else ""
        attributes = _joined(f"{key} = {self._spell(v)}" for key, v in self.attributes.items())
        yield (
            f'%r{tag}:{len(self.results)} = "stablehlo.{self.name}"({_joined(names)}) {regions} '
            f"{{{attributes}}} : ({_joined(self.operands)}) -> ({_joined(self.results)})"
        )

    def _spell(self, value):
        match value:
            case dict():
                return f"#stablehlo.dot<{_joined(f'{k} = {v}' for k, v in value.items())}>"
            case list():
                element = "i1" if value and isinstance(value[0], bool) else "i64"
                return f"array<{element}{': ' * bool(value)}{_joined(value).lower()}>"
            case tuple():
                return f"dense<{list(value) or ''}> : tensor<{len(value)}x2xi64>"
        return str(value).lower() if isinstance(value, bool) else value


def _joined(items):
    return ", ".join(map(str, items))


def module_of(*cases):
    """`@main`, from the arguments of all the cases to all of their results."""
    arguments, lines, values = [], [], []
    for tag, case in enumerate(cases):
        named = enumerate(case.operands)
        arguments += [f"%v{tag}_{index}: {t}" for index, t in named if t.values is None]
        lines += case.lines(tag)
        values += [f"%r{tag}#{index}" for index in range(len(case.results))]
    types, body = _joined(result for case in cases for result in case.results), "\n".join(lines)
    return (
        f"func.func @main({_joined(arguments)}) -> ({types}) {{\n"
        f"{body}\nreturn {_joined(values)} : {types}\n}}"
    )


def generate(name, rng):
    case = GENERATORS[name](rng)
    case.name = name
    return case


def generator(function):
    GENERATORS[function.__name__.removesuffix("_")] = function
    return function


def region(elements, body):
    """The arguments are `%a`, `%b` and so on. In `body`, `T` is the type of the first."""
    arguments = _joined(f"%{name}: tensor<{element}>" for name, element in zip("abcd", elements))
    body = body.replace(" T", f" tensor<{elements[0]}>").replace("(T", f"(tensor<{elements[0]}>")
    return f"{{ ^bb0({arguments}): {body} }}"


def applying(name, element):
    return region([element] * 2, f"%x = stablehlo.{name} %a, %b : T stablehlo.return %x : T")


def disguised(name, element):
    """Like `applying`, but not recognizably so."""
    body = f"%x = stablehlo.{name} %a, %b : T %y = stablehlo.maximum %x, %x : T"
    return region([element] * 2, f"{body} stablehlo.return %y : T")


def comparing(direction, elements, tail="stablehlo.return %x : tensor<i1>"):
    pairs = [element for element in elements for _ in range(2)]
    return region(
        pairs, f"%x = stablehlo.compare {direction}, %a, %b : (T, T) -> tensor<i1> {tail}"
    )


def _shape(rng, low=0, high=3):
    return [rng.choice([1, 2, 3, 3, 4, 5, 7]) for _ in range(rng.randint(low, high))]


def _shuffled(rng, items):
    return rng.sample(items, len(items))


def _maybe(rng, value):
    return value if rng.random() < 0.6 else None


def _combiner(rng, element):
    """A combiner, and its identity on the values that tests feed it."""
    is_float = element in REAL
    name, start = rng.choice([("add", 0), ("maximum", -99 * ("u" not in element)), ("minimum", 99)])
    body = rng.choice([applying, applying, disguised])(name, element)
    return body, Tensor([], element, float(start) if is_float else start)


def _window(rng, shape, sizes, dilated=True, least_padding=-1):
    """Strides, padding and the two dilations, each perhaps None, and the shape that they give."""
    strides, base, inner = (
        _maybe(rng, [rng.choice([1, 1, 2, 3]) for _ in shape]) if wanted else None
        for wanted in (True, dilated, dilated)
    )
    amounts = [0, 0, 1, 2, least_padding]
    padding = _maybe(rng, tuple([rng.choice(amounts[:-1]), rng.choice(amounts)] for _ in shape))
    result = []
    for dim, (length, size) in enumerate(zip(shape, sizes)):
        stride, gap, step = (factors[dim] if factors else 1 for factors in (strides, base, inner))
        padded = (length - 1) * gap + 1 + (sum(padding[dim]) if padding else 0)
        result.append(len(range(0, padded - (size - 1) * step, stride)))
    return strides, padding, base, inner, result


@generator
def dot(rng):
    element, depth = rng.choice(NUMBERS), rng.randint(1, 5)
    rows, columns = _shape(rng, 0, 1), _shape(rng, 0, 1)
    operands = [Tensor([*rows, depth], element), Tensor([depth, *columns], element)]
    return Case(operands, [Tensor(rows + columns, element)])


@generator
def dot_general(rng):
    element = rng.choice([*NUMBERS, "i1"])
    parts = {role: _shape(rng, 0, 2) for role in ("batching", "contracting", "lhs", "rhs")}
    operands, numbers, shape = [], {}, list(parts["batching"])
    for side in ("lhs", "rhs"):
        roles = ("batching", "contracting", side)
        dims = _shuffled(rng, [(role, at) for role in roles for at in range(len(parts[role]))])
        operands.append(Tensor([parts[role][at] for role, at in dims], element))
        shape += [parts[role][at] for role, at in dims if role == side]
        for role in roles[:2]:
            places = [dims.index((role, at)) for at in range(len(parts[role]))]
            numbers[f"{side}_{role}_dimensions"] = places
    result = rng.choice([element, {"bf16": "f32", "i8": "i32"}.get(element, element)])
    return Case(operands, [Tensor(shape, result)], dot_dimension_numbers=numbers)


@generator
def convolution(rng):
    element, space = rng.choice([*REAL, "i32", "complex<f32>"]), _shape(rng, 0, 3)
    sizes = [rng.randint(1, min(length, 3)) for length in space]
    features, batches = rng.choice([(1, 1), (1, 1), (2, 1), (3, 1), (1, 2)])
    batch, inputs, outputs = (rng.randint(1, 3) for _ in range(3))
    outputs *= features * batches
    strides, padding, base, inner, positions = _window(rng, space, sizes)
    layouts, tensors = [], []
    for labeled in (
        {"b": batch * batches, "f": inputs * features, **dict(enumerate(space))},
        {"i": inputs, "o": outputs, **dict(enumerate(sizes))},
        {"b": batch, "f": outputs, **dict(enumerate(positions))},
    ):
        labels = _shuffled(rng, list(labeled))
        layouts.append(f"[{_joined(labels)}]")
        tensors.append(Tensor([labeled[label] for label in labels], element))
    return Case(
        tensors[:2],
        tensors[2:],
        dimension_numbers="#stablehlo.conv<{}x{}->{}>".format(*layouts),
        feature_group_count=features,
        batch_group_count=batches,
        window_strides=strides,
        padding=padding,
        lhs_dilation=base,
        rhs_dilation=inner,
        window_reversal=_maybe(rng, [rng.random() < 0.3 for _ in space]) or None,
    )


@generator
def dynamic_conv(rng):
    while not (case := convolution(rng)).attributes.get("padding"):
        pass
    padding = list(case.attributes.pop("padding"))
    case.operands.append(Tensor([len(padding), 2], "i32", padding))
    return case


@generator
def reduce(rng):
    element, shape = rng.choice(["f32", "f64", "i8", "i32", "ui16"]), _shape(rng, 0, 4)
    dims = rng.sample(range(len(shape)), rng.randint(0, len(shape)))
    body, start = _combiner(rng, element)
    result = Tensor([size for dim, size in enumerate(shape) if dim not in dims], element)
    return Case([Tensor(shape, element), start], [result], [body], dimensions=dims)


@generator
def reduce_window(rng):
    element, shape = rng.choice(["f32", "f64", "i8", "i32"]), _shape(rng, 1, 3)
    sizes = [rng.randint(1, length) for length in shape]
    if rng.random() < 0.3:
        shape[0], sizes[0] = rng.randint(110, 140), rng.randint(20, 50)
    strides, padding, base, inner, positions = _window(rng, shape, sizes, least_padding=0)
    body, start = _combiner(rng, element)
    return Case(
        [Tensor(shape, element), start],
        [Tensor(positions, element)],
        [body],
        window_dimensions=sizes,
        window_strides=strides,
        padding=padding,
        base_dilations=base,
        window_dilations=inner,
    )


@generator
def select_and_scatter(rng):
    element, shape = rng.choice(["f32", "f64", "i32"]), _shape(rng, 1, 3)
    sizes = [rng.randint(1, length) for length in shape]
    strides, padding, _, _, positions = _window(rng, shape, sizes, False, least_padding=0)
    body, start = _combiner(rng, element)
    return Case(
        [Tensor(shape, element), Tensor(positions, element), start],
        [Tensor(shape, element)],
        [comparing(rng.choice(["GE", "LE"]), [element]), body],
        window_dimensions=sizes,
        window_strides=strides,
        padding=padding,
    )


@generator
def sort(rng):
    shape, elements = _shape(rng, 1, 3), rng.choices(ORDERED, k=rng.randint(1, 2))
    dimension = rng.randrange(len(shape))
    shape[dimension] = rng.randint(1, 40)
    negated = "%y = stablehlo.not %x : tensor<i1> stablehlo.return %y : tensor<i1>"
    direction = rng.choice(["LT", "GT", "LE", "GE"])
    comparator = comparing(direction, elements, *[negated] * (direction[1] == "E"))
    tensors = [[Tensor(shape, element) for element in elements] for _ in range(2)]
    return Case(*tensors, [comparator], dimension=dimension, is_stable=True)


@generator
def map_(rng):
    element, shape = rng.choice(ORDERED), _shape(rng)
    x, y, result = (Tensor(shape, element) for _ in range(3))
    body = applying("subtract", element)
    return Case([x, y], [result], [body], dimensions=list(range(len(shape))))


def _well_conditioned(rng, batch, size, element):
    """Matrices that are not symmetric, though either triangle makes a positive definite one."""
    values = np.array([rng.randint(-4, 4) / 8 for _ in range(size * size)]).reshape(size, size)
    values = np.broadcast_to(values + 4 * np.eye(size), (*batch, size, size))
    if "complex" in element:
        values = values + 1j * (values - values.mT)
    data = values.astype({"f32": "<f4", "f64": "<f8"}.get(element, "<c8")).tobytes()
    return Tensor(values.shape, element, f'"0x{data.hex()}"')


@generator
def cholesky(rng):
    a = _well_conditioned(rng, _shape(rng, 0, 2), rng.randint(1, 6), rng.choice(INEXACT))
    return Case([a], [Tensor(a.shape, a.element)], lower=rng.choice([True, None]))


@generator
def triangular_solve(rng):
    element, batch, size = rng.choice(INEXACT), _shape(rng, 0, 2), rng.randint(1, 6)
    flags = {name: rng.random() < 0.5 for name in ("left_side", "lower", "unit_diagonal")}
    shape = batch + [size, rng.randint(1, 4)][:: 1 if flags["left_side"] else -1]
    transpose = rng.choice(["NO_TRANSPOSE", "TRANSPOSE", "ADJOINT"])
    return Case(
        [_well_conditioned(rng, batch, size, element), Tensor(shape, element)],
        [Tensor(shape, element)],
        transpose_a=f"#stablehlo<transpose {transpose}>",
        **flags,
    )


@generator
def fft(rng):
    part, kind = rng.choice(["f32", "f64"]), rng.choice(["FFT", "IFFT", "RFFT", "IRFFT"])
    lengths = _shape(rng, 1, 3)
    shape, element = _shape(rng, 0, 1) + lengths, f"complex<{part}>"
    pair = [Tensor(shape, element), Tensor(shape, element)]
    if "R" in kind:
        pair = [Tensor(shape, part), Tensor([*shape[:-1], shape[-1] // 2 + 1], element)]
    x, result = pair[::-1] if kind == "IRFFT" else pair
    return Case([x], [result], fft_type=f"#stablehlo<fft_type {kind}>", fft_length=lengths)


def _batch_norm(rng, operands, results):
    """`x` is a whole tensor, `v` a vector of one value per feature, and `p` a positive one."""
    element, shape = rng.choice(["f32", "f64"]), _shape(rng, 1, 4)
    dim = rng.randrange(len(shape))

    def tensor(kind):
        values = [rng.randint(1, 9) / 2 for _ in range(shape[dim])] if kind == "p" else None
        return Tensor(shape if kind == "x" else [shape[dim]], element, values)

    tensors = [list(map(tensor, kinds)) for kinds in (operands, results)]
    return Case(*tensors, epsilon="0.25 : f32", feature_index=dim)


@generator
def batch_norm_inference(rng):
    return _batch_norm(rng, "xvvvp", "x")


@generator
def batch_norm_training(rng):
    return _batch_norm(rng, "xvv", "xvv")


@generator
def batch_norm_grad(rng):
    return _batch_norm(rng, "xvvpx", "xvv")

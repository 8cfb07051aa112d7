"""Random one-op programs for the ops that move elements: valid ones, and near misses."""

import math

import numpy as np

GENERATORS = {}


class Tensor:
    """An operand or result. A size is an int, "?", or a bound in a tuple.

    One with `values` becomes a constant; the others become arguments.
    """

    def __init__(self, shape, element="f32", values=None):
        self.shape, self.element, self.values = list(shape), element, values

    def __str__(self):
        sizes = "".join(f"{size}x" if isinstance(size, int) else "?x" for size in self.shape)
        bounds = [str(size[0]) if isinstance(size, tuple) else "?" for size in self.shape]
        encoding = f", #stablehlo.bounds<{', '.join(bounds)}>" if set(bounds) - {"?"} else ""
        return f"tensor<{sizes}{self.element}{encoding}>"


class Program:
    def __init__(self, operands, shape, element=None, body=None, **attributes):
        self.name, self.operands, self.attributes, self.body = "", operands, attributes, body
        self.result = Tensor(shape, element or operands[0].element)

    @property
    def arguments(self):
        return [tensor for tensor in self.operands if tensor.values is None]

    def __str__(self):
        named = {f"%v{index}": tensor for index, tensor in enumerate(self.operands)}
        arguments = ", ".join(f"{name}: {t}" for name, t in named.items() if t.values is None)
        constants = "".join(
            f"  {name} = stablehlo.constant dense<{_literal(t.values)}> : {t}\n"
            for name, t in named.items()
            if t.values is not None
        )
        attributes = ", ".join(f"{k} = {self._spell(v)}" for k, v in self.attributes.items())
        region = f"({{{self.body}}})" if self.body else ""
        return (
            f"func.func @main({arguments}) -> {self.result} {{\n{constants}"
            f'  %0 = "stablehlo.{self.name}"({", ".join(named)}) {region} {{{attributes}}}'
            f" : ({', '.join(map(str, self.operands))}) -> {self.result}\n"
            f"  return %0 : {self.result}\n}}"
        )

    def _spell(self, value):
        if isinstance(value, dict):
            fields = ", ".join(f"{name} = {entry}" for name, entry in value.items())
            return f"#stablehlo.{self.name.removeprefix('dynamic_')}<{fields}>"
        if isinstance(value, list):
            return f"array<i64{': ' * bool(value)}{', '.join(map(str, value))}>"
        return f"{value} : i64"


def _literal(values):
    return "" if values == [] else values


def generate(name, rng, element="f32"):
    """A valid program with static shapes."""
    program = GENERATORS[name](rng, Tensor(_shape(rng), element))
    program.name = name
    return program


def mutate(program, rng):
    """Change one number, list or type in a way that may or may not keep the program valid."""
    tensors = [*program.arguments, program.result]
    holders = [program.attributes]
    holders += [value for value in program.attributes.values() if isinstance(value, dict)]
    slots = [(h, key) for h in holders for key in h if not isinstance(h[key], dict)]
    constants = [t.values for t in program.operands if isinstance(t.values, list) and t.values]
    choice, tensor = rng.random(), rng.choice(tensors)
    if choice < 0.1 and constants:
        values = rng.choice(constants)
        values[rng.randrange(len(values))] = rng.randint(-2, 4)
    elif choice < 0.45 and slots:
        holder, key = rng.choice(slots)
        if isinstance(holder[key], list):
            _mutate_list(holder[key], rng, rng.randint(-1, 4))
        else:
            holder[key] = rng.randint(-1, 4)
    elif choice < 0.55:
        tensor.element = rng.choice(["f32", "f64", "i32", "i64", "ui8", "i1", "index"])
    elif choice < 0.7 or not tensor.shape:
        _mutate_list(tensor.shape, rng, rng.randint(0, 4))
    else:
        tensor.shape[rng.randrange(len(tensor.shape))] = rng.choice(["?", (rng.randint(1, 6),)])


def _mutate_list(entries, rng, value):
    at = rng.randrange(len(entries) + 1)
    entries[at : at + rng.randint(0, 1)] = [value] * (rng.random() < 0.75)


def generator(function):
    GENERATORS[function.__name__.removesuffix("_")] = function
    return function


def _shape(rng, low=0):
    return [rng.choice([1, 1, 2, 3, 3, 4, 4, 5, 6]) for _ in range(rng.randint(low, 3))]


def _some(rng, count):
    return rng.sample(range(count), rng.randint(0, count))


def _vector(values):
    return Tensor([len(values)], "i64", list(values))


def _starts(rng, rank):
    return [Tensor([], "i32", rng.choice([None, None, rng.randint(-2, 6)])) for _ in range(rank)]


def _with_a_dimension(rng, x):
    x.shape = x.shape or [3]
    return rng.randrange(len(x.shape))


@generator
def broadcast(rng, x):
    sizes = _shape(rng)
    return Program([x], sizes + x.shape, broadcast_sizes=sizes)


@generator
def broadcast_in_dim(rng, x):
    shape = x.shape
    dims = _some(rng, len(shape))
    x.shape = [rng.choice([1, shape[dim], shape[dim]]) for dim in dims]
    return Program([x], shape, broadcast_dimensions=dims)


@generator
def reshape(rng, x):
    primes = rng.choices([2, 2, 2, 3, 3, 5], k=rng.randint(0, 6))

    def dealt():
        shape = [1] * rng.randint(bool(primes), 4)
        for prime in primes:
            shape[rng.randrange(len(shape))] *= prime
        return shape

    x.shape = dealt()
    return Program([x], dealt())


@generator
def transpose(rng, x):
    order = rng.sample(range(len(x.shape)), len(x.shape))
    return Program([x], [x.shape[dim] for dim in order], permutation=order)


@generator
def reverse(rng, x):
    return Program([x], x.shape, dimensions=_some(rng, len(x.shape)))


@generator
def iota(rng, x):
    dim = _with_a_dimension(rng, x)
    return Program([], x.shape, "i32" if x.element == "i1" else x.element, iota_dimension=dim)


@generator
def concatenate(rng, x):
    dim = _with_a_dimension(rng, x)
    sizes = [rng.randint(0, 3) for _ in range(rng.randint(1, 3))]
    *parts, whole = ([*x.shape[:dim], size, *x.shape[dim + 1 :]] for size in (*sizes, sum(sizes)))
    return Program([Tensor(part, x.element) for part in parts], whole, dimension=dim)


@generator
def slice_(rng, x):
    starts = [rng.choice([0, rng.randint(0, size)]) for size in x.shape]
    limits = [rng.choice([size, rng.randint(start, size)]) for start, size in zip(starts, x.shape)]
    strides = [rng.choice([1, 1, 2, 3]) for _ in x.shape]
    shape = map(len, map(range, starts, limits, strides))
    return Program([x], shape, start_indices=starts, limit_indices=limits, strides=strides)


@generator
def pad(rng, x):
    interior = [rng.choice([0, 0, 1, 2]) for _ in x.shape]
    spread = [size + (size - 1) * gap for size, gap in zip(x.shape, interior)]
    low = [rng.choice([0, rng.randint(-size, 3)]) for size in spread]
    high = [rng.choice([0, rng.randint(-size - before, 3)]) for size, before in zip(spread, low)]
    return Program(
        [x, Tensor([], x.element)],
        map(sum, zip(low, spread, high)),
        edge_padding_low=low,
        edge_padding_high=high,
        interior_padding=interior,
    )


@generator
def dynamic_slice(rng, x):
    sizes = [rng.randint(1, size) for size in x.shape]
    return Program([x, *_starts(rng, len(sizes))], sizes, slice_sizes=sizes)


@generator
def dynamic_update_slice(rng, x):
    update = Tensor([rng.randint(1, size) for size in x.shape], x.element)
    return Program([x, update, *_starts(rng, len(x.shape))], x.shape)


def _indexing(rng, x):
    """Dimension numbers in the order that gather and scatter list them, and the shapes."""
    x.shape = x.shape + _shape(rng)[:1]
    roles = [rng.choice(["window", "window", "collapsed", "batching"]) for _ in x.shape]
    window, collapsed, batching = (
        [dim for dim, role in enumerate(roles) if role == wanted]
        for wanted in ("window", "collapsed", "batching")
    )
    index_map = rng.sample(window + collapsed, rng.randint(0, len(window + collapsed)))
    sizes = [rng.randint(1, size) if dim in window else 1 for dim, size in enumerate(x.shape)]
    # Each dimension of the indices, as its size and the operand dimension that it is paired with.
    batch = [(x.shape[dim], dim) for dim in batching] + [(size, None) for size in _shape(rng)[:2]]
    rng.shuffle(batch)
    indices, vector_dim = list(batch), rng.randint(0, len(batch))
    if len(index_map) != 1 or vector_dim < len(batch) or rng.random() < 0.5:
        indices.insert(vector_dim, (len(index_map), None))
    paired = [indices.index((x.shape[dim], dim)) for dim in batching]
    window_dims = sorted(rng.sample(range(len(batch) + len(window)), len(window)))
    slices = [size for size, _ in batch]
    for position, dim in zip(window_dims, window):
        slices.insert(position, sizes[dim])
    numbers = window_dims, collapsed, batching, paired, index_map, vector_dim
    return numbers, Tensor([size for size, _ in indices], "i32"), sizes, slices


@generator
def gather(rng, x):
    numbers, indices, sizes, slices = _indexing(rng, x)
    names = (
        "offset_dims collapsed_slice_dims operand_batching_dims start_indices_batching_dims "
        "start_index_map index_vector_dim"
    )
    fields = dict(zip(names.split(), numbers))
    return Program([x, indices], slices, dimension_numbers=fields, slice_sizes=sizes)


@generator
def scatter(rng, x):
    numbers, indices, _, slices = _indexing(rng, x)
    names = (
        "update_window_dims inserted_window_dims input_batching_dims "
        "scatter_indices_batching_dims scatter_dims_to_operand_dims index_vector_dim"
    )
    scalar = f"tensor<{x.element}>"
    combine = rng.choice(["add %a, %b", "maximum %b, %a", "multiply %b, %b", "minimum %a, %b"])
    body = (
        f"^bb0(%a: {scalar}, %b: {scalar}): %c = stablehlo.{combine} : {scalar} "
        f"%d = stablehlo.add %a, %c : {scalar} "
        f"stablehlo.return {rng.choice(['%b', '%c', '%c', '%d'])} : {scalar}"
    )
    fields = dict(zip(names.split(), numbers))
    operands = [x, indices, Tensor(slices, x.element)]
    return Program(operands, x.shape, body=body, scatter_dimension_numbers=fields)


def _with_operands(program, *vectors):
    """Turn attributes, given by name, and other lists into constant operands."""
    for vector in vectors:
        values = program.attributes.pop(vector) if isinstance(vector, str) else vector
        program.operands.append(_vector(values))
    return program


@generator
def dynamic_broadcast_in_dim(rng, x):
    program = broadcast_in_dim(rng, x)
    return _with_operands(program, program.result.shape)


@generator
def dynamic_iota(rng, x):
    return _with_operands(iota(rng, x), x.shape)


@generator
def dynamic_reshape(rng, x):
    program = reshape(rng, x)
    return _with_operands(program, program.result.shape)


@generator
def dynamic_pad(rng, x):
    return _with_operands(pad(rng, x), "edge_padding_low", "edge_padding_high", "interior_padding")


@generator
def real_dynamic_slice(rng, x):
    return _with_operands(slice_(rng, x), "start_indices", "limit_indices", "strides")


@generator
def dynamic_gather(rng, x):
    return _with_operands(gather(rng, x), "slice_sizes")


@generator
def get_dimension_size(rng, x):
    return Program([x], [], "i32", dimension=_with_a_dimension(rng, x))


@generator
def set_dimension_size(rng, x):
    dim = _with_a_dimension(rng, x)
    size = Tensor([], "i32", x.shape[dim])
    return Program([x, size], x.shape, dimension=dim)


@generator
def torch_index_select(rng, x):
    dim = _with_a_dimension(rng, x)
    batch, extra = rng.randint(0, dim), _shape(rng)[:2]
    index = Tensor(x.shape[:batch] + extra, "i32")
    shape = x.shape[:dim] + extra + x.shape[dim + 1 :]
    return Program([x, index], shape, dim=dim, batch_dims=batch)


def random_array(rng, shape, dtype):
    """Small whole numbers, so that arithmetic is exact. As indices, some are out of range."""
    values = rng.choices(range(-2, 7), k=math.prod(shape))
    return np.array(values).reshape(shape).astype(dtype)

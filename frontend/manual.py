"""Manual computations, in which each device works on its own shard."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from meshir import ir
from meshir.dialects import sdy
from meshir.frontend import emit
from meshir.frontend.emit import lift
from meshir.frontend.places import fault, name_of
from meshir.frontend.scope import Scope, current_scope
from meshir.frontend.sharding import AxisNames, Mesh, Sharding, checked_sharding
from meshir.frontend.specs import Spec
from meshir.frontend.symbolic import Shape, Size
from meshir.frontend.tracer import Tracer, tensor_type
from meshir.frontend.tracing import add_inputs, lifted_results, partially_applied, staged
from meshir.frontend.trees import Function, Structure, flatten, leaves_of, map_leaves, per_argument
from meshir.ir.limits import MAX_CHECKED_DEVICES
from meshir.ir.sharding import sharded_rank
from meshir.ir.spelling import comma_separated
from meshir.passes.inspect.agreement import Agreements
from meshir.passes.inspect.variance import Variance


class ManualScope(Scope):
    """The scope of a manual computation."""

    def __init__(self, name: str, mesh: Mesh, axes: tuple[str, ...]) -> None:
        super().__init__(f"the manual computation {name}", is_isolated=True)
        self.mesh, self.axes = mesh, axes
        self.positions: dict[str, Tracer] = {}  # the arguments that `axis_index` reads
        outer = [scope for scope in current_scope().chain() if isinstance(scope, ManualScope)]
        self.outer_axes: set[str] = {axis for scope in outer for axis in scope.axes}
        if outer and outer[0].mesh != mesh:
            raise fault(f"{self.what} is on {mesh}, but stands in one on {outer[0].mesh}")

    def sharding(self, given: Sharding | None, shape: Shape, what: str) -> ir.TensorSharding:
        """Where axes are left free, propagation may add them to any dimension."""
        given = given or self.mesh.sharding()
        if taken := self.outer_axes.intersection(given.axes):
            raise fault(f"the sharding of {what} uses '{min(taken)}', which is already manual here")
        found = given.attribute(shape, what)
        if len(self.outer_axes) + len(self.axes) == len(self.mesh.shape):
            return found.replace(dims=tuple(dim.replace(is_closed=True) for dim in found.dims))
        return found.replace(dims=tuple(dim.replace(is_closed=False) for dim in found.dims))

    def parts(self, sharding: ir.TensorSharding) -> list[int]:
        """Into how many shards each dimension is split."""
        manual = ([axis for axis in axes if axis.name in self.axes] for axes in sharding.dim_axes)
        return list(map(self.mesh.attribute.size_of, manual))


def manual(
    in_shardings: object,
    out_shardings: object,
    *,
    axes: AxisNames | None = None,
    check: bool = True,
) -> Callable[[Function], Function]:
    """Decorate a function to run it on each shard along `axes`; by default, all that are free.

    The shardings nest like the arguments and the results, and None means replicated. Unless
    `check` is off, a result that differs along an axis must be split along it.
    """
    checked = partial(checked_sharding, what="a manual computation's sharding")
    in_shardings, out_shardings = map_leaves(checked, (in_shardings, out_shardings))
    meshes = {sharding.mesh for sharding in leaves_of((in_shardings, out_shardings))}
    if len(meshes) != 1:
        found = comma_separated(sorted(map(str, meshes))) or "none; write mesh.sharding() for one"
        raise fault(f"the shardings of a manual computation must name one mesh, but name {found}")
    (mesh,) = meshes
    chosen = None if axes is None else mesh.checked_axes(axes)

    def decorate(function: Function) -> Function:
        def emit_computation(*arguments: object, **options: object) -> object:
            body = ManualScope(name_of(function), mesh, ())
            if taken := body.outer_axes.intersection(chosen or ()):
                raise fault(f"the axis '{min(taken)}' is already manual here")
            wanted = set(mesh.shape if chosen is None else chosen) - body.outer_axes
            body.axes = tuple(axis for axis in mesh.shape if axis in wanted)
            ins = per_argument(in_shardings, arguments)
            of_arrays = partially_applied(function, arguments, options, range(len(arguments)))
            return _computation(body, of_arrays, arguments, ins, out_shardings, check)

        return staged(emit_computation, function)

    return decorate


def _computation(
    body: ManualScope, function: Function, arguments: object, ins: object, outs: object, check: bool
) -> object:
    leaves, structure = flatten(arguments)
    inputs = [lift(leaf) for leaf in leaves]
    in_shardings = _shardings(body, structure, ins, inputs, "argument")
    shards = [_shard(body, x, sharding) for x, sharding in zip(inputs, in_shardings)]
    with body:
        _, local = add_inputs(function, structure.build(shards))
        outputs, structure = lifted_results(function, function(*local))
        emit.build(sdy.Return, outputs)
    body.refuse_effects("its devices do not run in one order")
    out_shardings = _shardings(body, structure, outs, outputs, "result")
    operands = emit.values(inputs)
    for value, sharding in _implicit_operands(body):
        operands.append(value)
        in_shardings.append(body.sharding(sharding, (1,) * sharded_rank(value.type), "a capture"))
    shapes = [
        tuple(size * count for size, count in zip(x.shape, body.parts(sharding)))
        for x, sharding in zip(outputs, out_shardings)
    ]
    types = [tensor_type(shape, x.dtype) for shape, x in zip(shapes, outputs)]
    fields = tuple(in_shardings), tuple(out_shardings), body.axes, ir.Region(body.block), types
    op = emit.build(sdy.ManualComputation, operands, *fields)
    if check:
        _check_replication(body, op)
    return structure.build(Tracer(current_scope(), *pair) for pair in zip(op.results, shapes))


def _shardings(
    body: ManualScope, structure: Structure, given: object, values: Sequence[Tracer], noun: str
) -> list[ir.TensorSharding]:
    entries = structure.spread(given, "in_shardings" if noun == "argument" else "out_shardings")
    return [
        body.sharding(entry, x.shape, f"{noun} {index} of {body.what}")
        for index, (entry, x) in enumerate(zip(entries, values))
    ]


def _shard(body: ManualScope, x: Tracer, sharding: ir.TensorSharding) -> Spec:
    counts = body.parts(sharding)
    spec = Spec([divided(size, count, x) for size, count in zip(x.shape, counts)], x.dtype)
    spec.weak = x.weak
    return spec


def divided(size: Size, count: int, x: Tracer) -> Size:
    if size % count:
        raise fault(f"the size {size} of a {x.describe()} cannot be split evenly {count} ways")
    return size // count


def _implicit_operands(body: ManualScope) -> list[tuple[ir.Value, Sharding | None]]:
    """What to pass for the arguments that the body has gained, in their order."""
    found: dict[int, tuple[ir.Value, Sharding | None]] = {
        argument.index: (value, None) for value, argument in body.captures.items()
    }
    for axis, position in body.positions.items():
        positions = emit.iota((body.mesh.shape[axis],), 0)
        found[position.value.index] = positions.value, body.mesh.sharding(axis)
    return [found[index] for index in sorted(found)]


def _check_replication(body: ManualScope, op: sdy.ManualComputation) -> None:
    """By the analysis of `meshir check`, and like it not on the very largest meshes."""
    mesh, symbols = body.mesh.attribute, body.program.symbols
    if mesh.device_count > MAX_CHECKED_DEVICES:
        return
    variance = Variance(Agreements(mesh, 1, symbols), symbols)
    variance.analyse(op)
    for breach in variance.breaches.values():
        if breach.op is op:
            index, axis = breach.result.index, breach.axes[0].name
            raise fault(
                f"result {index} of {body.what} may differ along '{axis}', but its sharding "
                f"says that it does not; split it along '{axis}', combine it with psum or "
                "all_gather, or pass check=False"
            ).note(body.block.terminator.operands[index].location, "it is computed here")

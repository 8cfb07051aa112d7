"""The meshes to try, and the program on each of them."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence

from meshir.advice.report.mesh_sizes import with_mesh_sizes
from meshir.advice.search.edits import Constraint, Edit
from meshir.dialects import sdy
from meshir.dialects.builtin import Module
from meshir.dialects.func import functions
from meshir.ir.attributes import IntegerAttr
from meshir.ir.diagnostics import Error
from meshir.ir.limits import MAX_DEVICES
from meshir.ir.operation import Operation
from meshir.ir.sharding import SHARDING, Mesh
from meshir.ir.symbols import SymbolTable
from meshir.ir.types import I32
from meshir.passes.partition.program import MeshedModule
from meshir.passes.sharding.editing import shardings_in

Sizes = tuple[int, ...]
_NAMES = "xyz"


def mesh_of(module: Module) -> Mesh:
    return MeshedModule(module, SymbolTable(module)).scope.mesh


def is_annotated(module: Module) -> bool:
    """JAX itself writes shardings on meshes without axes, for random keys and callbacks."""
    symbols = SymbolTable(module)
    return any(sdy.resolve_mesh(found, symbols).axes for found in shardings_in(module.walk()))


def unannotated(module: Module, entry: str) -> Module:
    """A copy that has shardings only in and on its manual computations."""
    hints = (
        op for op in _automatic(module) if isinstance(op, sdy.ShardingConstraint | sdy.Reshard)
    )
    removed = {Constraint(op): None for op in hints if not _is_binding(op)}
    copy = Edit(dict(removed.items())).applied(module, entry)
    for op in _automatic(copy):
        if not _is_binding(op):
            op.set_attribute(SHARDING, None)
    for function in functions(copy):
        kept = (s if s and s.unreduced else None for s in function.output_shardings())
        function.set_output_shardings(list(kept))
        kept = (s if s and s.unreduced else None for s in function.input_shardings())
        function.set_argument_shardings(list(kept))
    return copy


def _automatic(module: Module) -> list[Operation]:
    ops = module.walk()
    manual = {inner for op in ops if isinstance(op, sdy.ManualComputation) for inner in op.walk()}
    return [op for op in ops if op not in manual]


def _is_binding(op: Operation) -> bool:
    """Partial values, and the operands of collectives, mean something else without a sharding."""
    return any(
        (value.sharding and value.sharding.unreduced)
        or any(isinstance(user, sdy.Collective) for user in value.users)
        for value in op.results
    )


def on_mesh(module: Module, mesh: Mesh, resizes: bool) -> Module:
    """A copy on `mesh`. With `resizes`, axes that the module's own mesh has too get new sizes."""
    own = mesh_of(module)
    if resizes and own.axes and mesh.sizes.keys() <= own.sizes.keys():
        return with_mesh_sizes(module, mesh.sizes)
    if is_annotated(module):
        problem = f"the program is annotated for the mesh {own.spell_body()}, which has other axes"
        raise Error.at(None, problem).note(None, "--revise drops all but manual computations")
    if mesh.device_count > MAX_DEVICES:
        raise Error.at(None, f"{mesh.device_count:,} devices are more than {MAX_DEVICES:,}")
    copy = module.clone()
    symbols = SymbolTable(copy)
    for op in list(copy.body.block):
        if isinstance(op, sdy.MeshOp) and op.mesh.axes:
            symbols.erase(op)
    symbols.insert(sdy.MeshOp("mesh", mesh), copy.body.block.first)
    if "mhlo.num_partitions" in copy.attributes:
        copy.set_attribute("mhlo.num_partitions", IntegerAttr(mesh.device_count, I32))
    return copy


def spell_mesh(mesh: Mesh) -> str:
    return ",".join(f"{name}={size}" for name, size in mesh.axes)


def likeliest_first(mesh: Mesh) -> tuple[int, float]:
    """Minor axes have the quickest links, which seldom join many more than 8 devices."""
    sizes = [size for size in mesh.sizes.values() if size > 1]
    return len(sizes), sum(abs(math.log2(size / 6)) for size in sizes[1:])


def named(sizes: Sizes, names: Sequence[str] = ()) -> Mesh:
    return Mesh(tuple(zip(names or _NAMES, sizes)))


def shapes(devices: int, rank: int) -> Iterator[Sizes]:
    """All with so many axes, some of which may have size 1."""
    if rank == 1:
        yield (devices,)
        return
    for last in _divisors(devices):
        yield from ((*rest, last) for rest in shapes(devices // last, rank - 1))


def refinements(sizes: Sizes) -> Iterator[Sizes]:
    """The shapes in which one axis has become two, which can do all that it did and more."""
    for at, size in enumerate(sizes if len(sizes) < len(_NAMES) else ()):
        for minor in _divisors(size)[1:-1]:
            yield (*sizes[:at], size // minor, minor, *sizes[at + 1 :])


def _divisors(number: int) -> list[int]:
    small = [n for n in range(1, math.isqrt(number) + 1) if number % n == 0]
    return sorted({*small, *(number // n for n in small)})


def given_mesh(mesh: object) -> Mesh:
    """From sizes by name, or from a mesh of meshir's or JAX's, which have them as `shape`."""
    sizes = getattr(mesh, "shape", mesh)
    is_valid = isinstance(sizes, Mapping) and all(
        isinstance(name, str) and type(size) is int and size > 0 for name, size in sizes.items()
    )
    if not (isinstance(sizes, Mapping) and sizes and is_valid):
        raise Error.at(None, f'mesh must give each axis a size, as in {{"data": 8}}, not {mesh!r}')
    return Mesh(tuple(sizes.items()))

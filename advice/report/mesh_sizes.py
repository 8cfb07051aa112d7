"""Trying a module on a mesh of another size."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from meshir.dialects.builtin import Module
from meshir.dialects.func import entry_functions
from meshir.dialects.sdy import ManualComputation, MeshOp, resolve_mesh
from meshir.dialects.stablehlo.collectives import Collective, PartitionId
from meshir.ir.attributes import IntegerAttr
from meshir.ir.diagnostics import Diagnostic, Error, did_you_mean, report
from meshir.ir.limits import MAX_DEVICES
from meshir.ir.sharding import Mesh, spell_axes
from meshir.ir.spelling import comma_separated, counted, quoted
from meshir.ir.symbols import SymbolTable
from meshir.ir.verifier import find_faults
from meshir.passes.inspect.names import ValueNames, location_of
from meshir.passes.manager import PassManager
from meshir.passes.sharding.foreign.entry import ImportShardings
from meshir.passes.sharding.importing.lift_meshes import LiftMeshes


def with_mesh_sizes(module: Module, sizes: Mapping[str, int]) -> Module:
    """A copy of a valid module in which the named axes, of any mesh, have these sizes."""
    copy = module.clone()
    PassManager().run(copy, [ImportShardings(), LiftMeshes()], verify=False)
    declared = [op for op in copy.body.block if isinstance(op, MeshOp)]
    _check_sizes(sizes, declared)
    resized = {op: _resized(op.mesh, sizes) for op in declared}
    changed = {op.mesh: mesh for op, mesh in resized.items() if mesh is not op.mesh}
    if not changed:
        return copy
    _check_not_fixed(copy, changed)
    for op, mesh in resized.items():
        op.update(mesh=mesh)
    if isinstance(stated := copy.attributes.get("mhlo.num_partitions"), IntegerAttr):
        count = max(mesh.device_count for mesh in resized.values())
        copy.set_attribute("mhlo.num_partitions", stated.replace(value=count))
    if faults := find_faults(copy):
        asked = comma_separated(f"{name}={size}" for name, size in sizes.items())
        raise Error(faults[:1]).note(None, f"the module is valid, but not on a mesh with {asked}")
    _warn_of_uneven_arguments(copy)
    return copy


def _check_sizes(sizes: Mapping[str, int], declared: Sequence[MeshOp]) -> None:
    known = dict.fromkeys(name for op in declared for name in op.mesh.sizes)
    for name, size in sizes.items():
        if not known:
            raise Error.at(None, f"cannot resize {quoted(name)}: the module has no mesh with axes")
        if name not in known:
            hint = did_you_mean(name, known, quoted)
            hint = hint or f"; the axes are {comma_separated(map(quoted, known))}"
            raise Error.at(declared[0].location, f"no mesh has an axis {quoted(name)}{hint}")
        if type(size) is not int or size < 1:
            problem = f"the size of axis {quoted(name)} must be a whole number, 1 or more"
            raise Error.at(None, f"{problem}, not {size!r}")


def _resized(mesh: Mesh, sizes: Mapping[str, int]) -> Mesh:
    """An order of devices is kept only while their number is."""
    resized = Mesh(tuple((name, sizes.get(name, size)) for name, size in mesh.axes))
    if (count := resized.device_count) == mesh.device_count:
        return resized.replace(device_ids=mesh.device_ids)
    if count > MAX_DEVICES:
        raise Error.at(None, f"the mesh would have {count:,} devices; the limit is {MAX_DEVICES:,}")
    return resized


def _check_not_fixed(module: Module, changed: Mapping[Mesh, Mesh]) -> None:
    symbols, ops = SymbolTable(module), module.walk()
    for op in ops:
        if isinstance(op, ManualComputation) and (mesh := op.mesh(symbols)) and mesh in changed:
            for name in op.manual_axes:
                if (size := mesh.sizes[name]) != (wanted := changed[mesh].sizes[name]):
                    raise op.error(
                        f"fixes the size of axis {quoted(name)}: its body is written for {size}, "
                        f"not {wanted}"
                    ).note(None, "export the program again for the other mesh")
    for op in ops:
        if isinstance(op, Collective | PartitionId):
            error = op.error("fixes the sizes of all axes, because it refers to devices by number")
            raise error.note(None, "export the program again for the other mesh")


def _warn_of_uneven_arguments(module: Module) -> None:
    """These lose axes at the boundary, which would otherwise show only as more memory."""
    symbols = SymbolTable(module)
    uneven = [
        (argument, dim, axes, parts)
        for function in entry_functions(module)
        for argument, sharding in zip(function.arguments, function.input_shardings())
        if sharding
        for dim, axes in enumerate(sharding.dim_axes)
        if argument.shape[dim] % (parts := resolve_mesh(sharding, symbols).size_of(axes))
    ]
    if uneven:
        argument, dim, axes, parts = uneven[0]
        warning = Diagnostic(
            "warning",
            location_of(argument),
            f"dimension {dim} of {ValueNames(module).label(argument)} has size "
            f"{argument.shape[dim]}, which {spell_axes(axes)} cannot split into {parts} equal "
            "parts; it arrives in fewer",
        )
        if others := len(uneven) - 1:
            warning.note(
                None, f"the same goes for {counted(others, 'more dimension')} of arguments"
            )
        report(warning)

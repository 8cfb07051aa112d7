"""Giving annotations their meshes."""

from __future__ import annotations

from typing import NamedTuple

from meshir.dialects.builtin import Module
from meshir.dialects.sdy import MeshOp
from meshir.dialects.sdy.sharding_checks import checked_mesh
from meshir.ir.attributes import IntegerAttr, SymbolRef
from meshir.ir.devices import declared_grid
from meshir.ir.diagnostics import Error
from meshir.ir.locations import Location
from meshir.ir.sharding import CLOSED_DIM, OPEN_DIM, AxisRef, Mesh, TensorSharding, sharded_rank
from meshir.ir.spelling import counted
from meshir.ir.symbols import SymbolTable
from meshir.ir.types import I32
from meshir.passes.sharding.foreign.annotations import Annotation, Annotations
from meshir.passes.sharding.foreign.hlo_sharding import Tiling
from meshir.passes.sharding.foreign.mesh_fitting import Fit, fit_tilings, plain_mesh


class Placement(NamedTuple):
    """A sharding along the axes that are not `manual`."""

    sharding: TensorSharding
    manual: frozenset[str] = frozenset()
    is_all_manual: bool = False

    @property
    def is_informative(self) -> bool:
        """GSPMD marks values in a manual region, where sdy needs no mark."""
        if self.is_all_manual:
            return False
        is_closed = any(dim.is_closed for dim in self.sharding.dims)
        return not self.manual or is_closed or bool(self.sharding.all_axes)


class Placements:
    """The annotations as sdy shardings. Making it declares the meshes in the module."""

    def __init__(self, module: Module, symbols: SymbolTable, annotations: Annotations) -> None:
        self._module, self._symbols = module, symbols
        self._first_op = module.body.block.first
        self._names = {op.mesh: op.sym_name for op in symbols.all(MeshOp)}
        for name, mesh in annotations.meshes.items if annotations.meshes else ():
            if not isinstance(mesh, Mesh):
                raise module.error(f"xla.sdy.meshes must hold meshes, not {mesh}")
            if not symbols.lookup(name, MeshOp):
                self._declare(name, mesh)

        layouts = {a.sharding.layout: a.location for a in reversed(annotations.found.values())}
        for layout in reversed(layouts):
            if isinstance(layout, TensorSharding):
                self._named(layout)
        tilings = {t: layouts[t] for t in reversed(layouts) if isinstance(t, Tiling) and t.devices}
        known = [mesh for mesh in self._names if mesh.axes]
        count = self._device_count(tilings, known)
        self._fits = fit_tilings(list(tilings), known)
        meshes = [*(fit.sharding.mesh for fit in self._fits.values()), *known, plain_mesh(count)]
        assert isinstance(meshes[0], Mesh)
        self._default_mesh = meshes[0]
        self.of = {
            holder: self._place(annotation)
            for holder, annotation in annotations.found.items()
            if annotation.sharding.layout
        }

    def _device_count(self, tilings: dict[Tiling, Location], known: list[Mesh]) -> int:
        """Not all producers state it, and some leave it at 1."""
        stated = declared_grid(self._module).partitions
        counts = [
            stated,
            *(mesh.device_count for mesh in known),
            *(len(t.devices) for t in tilings),
        ]
        count = next((count for count in counts if count > 1), 1)
        for tiling, location in tilings.items():
            if len(tiling.devices) != count:
                spread = counted(len(tiling.devices), "device")
                raise Error.at(
                    location, f"the sharding is for {spread}, but the program has {count}"
                )
        if count != stated:
            self._module.set_attribute("mhlo.num_partitions", IntegerAttr(count, I32))
        return count

    def _place(self, annotation: Annotation) -> Placement:
        (layout, manual, _), type, location = annotation
        rank = sharded_rank(type)
        if isinstance(layout, Tiling):
            if layout.devices and layout.rank != rank:
                tiled = counted(layout.rank, "dimension")
                raise Error.at(location, f"the sharding tiles {tiled}, but {type} has {rank}")
            layout, manual = self._fits.get(layout) or self._whole(layout)
        assert layout is not None
        sharding = self._named(layout)
        mesh = checked_mesh(self._module, "sharding", sharding, self._symbols)
        if not sharding.dims and not mesh.is_maximal:
            sharding = sharding.replace(dims=(OPEN_DIM if manual else CLOSED_DIM,) * rank)
        return Placement(sharding, manual, bool(manual) and manual >= {*mesh.sizes})

    def _whole(self, tiling: Tiling) -> Fit:
        mesh = self._default_mesh
        unreduced = tuple(map(AxisRef, mesh.sizes)) if "unreduced" in tiling.subgroups else ()
        manual = frozenset(mesh.sizes if "manual" in tiling.subgroups else ())
        return Fit(TensorSharding.closed(mesh, (), unreduced, tiling.reduction), manual)

    def _named(self, sharding: TensorSharding) -> TensorSharding:
        if not isinstance(mesh := sharding.mesh, Mesh):
            return sharding
        if mesh not in self._names:
            stem = f"maximal_mesh_{mesh.device_ids[0]}" if mesh.is_maximal else "mesh"
            self._declare("empty_mesh" if mesh.is_empty else stem, mesh)
        return sharding.replace(mesh=SymbolRef(self._names[mesh]))

    def _declare(self, name: str, mesh: Mesh) -> None:
        op = MeshOp(name, mesh)
        op.location = self._module.location
        self._names.setdefault(mesh, self._symbols.insert(op, self._first_op))

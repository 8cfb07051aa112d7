"""How many devices a module runs on."""

from __future__ import annotations

from collections.abc import Iterator

from meshir.ir.attributes import Attribute, IntegerAttr
from meshir.ir.diagnostics import Error
from meshir.ir.limits import MAX_DEVICES
from meshir.ir.locations import Location
from meshir.ir.machine import Grid
from meshir.ir.operation import Operation
from meshir.ir.sharding import Mesh


def device_count(module: Operation) -> int:
    """How many devices the meshes of the module, named or inline, span."""
    return max((count for count, _ in _mesh_spans(module)), default=1)


def declared_grid(module: Operation) -> Grid:
    """What `mhlo.num_replicas` and `mhlo.num_partitions` say."""
    stated = (module.attributes.get(f"mhlo.num_{what}") for what in Grid._fields)
    return Grid(*(max(n.value, 1) if isinstance(n, IntegerAttr) else 1 for n in stated))


def partition_mesh(module: Operation) -> Mesh | None:
    """For a module that declares partitions but has no mesh: one axis along them."""
    partitions = declared_grid(module).partitions
    is_bare = partitions > 1 and device_count(module) == 1
    return Mesh((("partition", partitions),)) if is_bare else None


def check_device_limit(module: Operation) -> None:
    """Refuse a module whose devices are too many to list. Call it before listing any."""
    replicas, partitions = declared_grid(module)
    for count, location in (*_mesh_spans(module), (partitions, module.location)):
        if (total := count * replicas) > MAX_DEVICES:
            problem = f"the program runs on {total:,} devices, and the limit is {MAX_DEVICES:,}"
            raise Error.at(location, problem)


def _mesh_spans(module: Operation) -> Iterator[tuple[int, Location]]:
    """For each distinct mesh, its highest device id plus one, and where it is first written."""
    seen: set[Attribute] = set()
    for op in module.walk():
        pending: list[Attribute] = [op.attributes]
        while pending:
            if (found := pending.pop()) not in seen:
                seen.add(found)
                pending += found.children()
                if isinstance(found, Mesh):
                    yield max(found.device_ids, default=found.device_count - 1) + 1, op.location

"""The values of the page: for each its sharding, the reasons, and the devices that hold it."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from itertools import product

from meshir.advice.report.tables import axis_names
from meshir.cli.reporting.page_rows import Numbering, Rows
from meshir.cli.reporting.schema import Json
from meshir.dialects.func import Func
from meshir.ir.layout import Tiling
from meshir.ir.locations import Location
from meshir.ir.sharding import Mesh, TensorSharding
from meshir.ir.spelling import spell_bytes
from meshir.ir.types import TensorType, Type
from meshir.ir.values import Value
from meshir.passes.inspect.explainer import Explainer
from meshir.passes.inspect.explanation import Explanation
from meshir.passes.inspect.names import jax_name, location_of
from meshir.passes.inspect.wording import Line, describe, describe_instance
from meshir.passes.sharding.listener import FunctionResult

_MOST_BLOCKS = 128


class Values:
    """Each value with its instances. An instance has a placement and the lines of its reasons."""

    def __init__(self, explainer: Explainer, rows: Rows) -> None:
        self._explainer, self._rows = explainer, rows
        self._numbers = {value: number for number, value in enumerate(explainer.names.values)}
        self._lines = Numbering[Line]()
        self._texts = Numbering[str]()
        self._placements = Numbering[tuple[Type, TensorSharding | None, Mesh | None]]()
        self._placed: list[Json] = []
        self._orders = Numbering[Sequence[int]]()
        self._grids: dict[Hashable, Json] = {}

    def data(self) -> Json:
        values = list(map(self._value, self._numbers))
        lines = [
            (depth, self._texts[text], self._rows.of(location), value and self._numbers.get(value))
            for depth, text, location, value in self._lines
        ]
        return {
            "values": values,
            "lines": lines,
            "texts": list(self._texts),
            "placements": self._placed,
            "grids": list(self._grids.values()),
            "orders": list(self._orders),
        }

    def _value(self, value: Value) -> Sequence[object]:
        location = location_of(value)
        if isinstance(value, FunctionResult):
            location = _end_of(value.function)
        return (
            self._explainer.names.label(value),
            self._rows.of(location),
            jax_name(value),
            list(map(self._instance, self._explainer.explain(value))),
        )

    def _instance(self, found: Explanation) -> Sequence[object]:
        number = self._placements[found.value.type, found.sharding, found.mesh]
        if number == len(self._placed):
            self._placed.append(self._placement(found))
        which, reasons = describe_instance(found), describe(found)
        return number, [self._lines[x] for x in which], [self._lines[x] for x in reasons]

    def _placement(self, found: Explanation) -> Json:
        type, sharding, layout = found.value.type, found.sharding, found.layout
        placement: Json = {"type": str(type), "sharding": sharding and sharding.spell_body()}
        if layout is None or not isinstance(type, TensorType):
            return placement
        key = layout.dim_axes, layout.mesh
        if key not in self._grids:
            self._grids[key] = {"number": len(self._grids), **self._grid(layout, sharding)}
        shard = type.with_shape(layout.block_shape)
        size = f", {spell_bytes(shard.byte_size)}" if shard.element_type.byte_width else ""
        return placement | {
            "shape": layout.shape,
            "blockShape": layout.block_shape,
            "shard": f"{shard}{size if shard.is_static else ''}",
            "grid": self._grids[key]["number"],
        }

    def _grid(self, layout: Tiling, sharding: TensorSharding | None) -> Json:
        """A block is on the devices at its first place in the mesh plus each offset.

        On a large mesh only a corner of the blocks is shown.
        """
        shown = list(layout.parts)
        while math.prod(shown) > _MOST_BLOCKS:
            widest = shown.index(max(shown))
            shown[widest] = (shown[widest] + 1) // 2
        blocks, mesh = list(product(*map(range, shown))), Mesh(layout.mesh.axes)
        places = Tiling(layout.shape, sharding or TensorSharding.closed(mesh, ()), mesh)
        return {
            "axes": list(map(axis_names, layout.dim_axes)),
            "parts": layout.parts,
            "shown": shown,
            "copyAxes": axis_names(layout.copy_axes),
            "firsts": [next(places.devices(block)) for block in blocks],
            "offsets": list(places.devices(blocks[0])),
            "order": self._orders[layout.mesh.device_ids],
        }


def _end_of(function: Func) -> Location:
    return function.location if function.is_declaration else function.body.block.terminator.location

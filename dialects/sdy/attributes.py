"""The attributes that only sdy's own ops use. Meshes, shardings and rules are in `meshir.ir`."""

from __future__ import annotations

from meshir.ir.attributes import Attribute
from meshir.ir.interning import Spelled
from meshir.ir.sharding import Axes, AxisRef, spell_axes
from meshir.ir.spelling import bracketed, comma_separated, quoted


class ManualAxes(Attribute):
    names: tuple[str, ...]

    def spell_body(self) -> str:
        return f"{{{comma_separated(map(quoted, self.names))}}}"

    def spell(self) -> str:
        return f"#sdy<manual_axes{self.spell_body()}>"


class AxisList(Attribute):
    axes: Axes

    def spell_body(self) -> str:
        return spell_axes(self.axes)

    def spell(self) -> str:
        return f"#sdy<axis_ref_list{self.spell_body()}>"


class AxesPerDim(Attribute):
    dims: tuple[Axes, ...]

    def spell_body(self) -> str:
        return bracketed(map(spell_axes, self.dims))

    def spell(self) -> str:
        return f"#sdy<list_of_axis_ref_lists{self.spell_body()}>"


class AxisMove(Spelled):
    """`axes` leave the end of dimension `source` for the end of dimension `target`."""

    axes: Axes
    source: int
    target: int

    def spell(self) -> str:
        return f"{spell_axes(self.axes)}: {self.source}->{self.target}"


class AxisMoves(Attribute):
    moves: tuple[AxisMove, ...]

    def spell_body(self) -> str:
        return bracketed(self.moves)

    def spell(self) -> str:
        return f"#sdy<all_to_all_param_list{self.spell_body()}>"


class ValueRef(Spelled):
    """`side` is "operand" or "result"."""

    side: str
    index: int

    def spell(self) -> str:
        return f"{self.side}-{self.index}"


class AxisFlow(Spelled):
    axis: AxisRef
    source: ValueRef
    targets: tuple[ValueRef, ...]

    def spell(self) -> str:
        return f"{{{self.axis} = {self.source} -> {bracketed(self.targets)}}}"


class PropagationStep(Spelled):
    number: int
    flows: tuple[AxisFlow, ...]

    def spell(self) -> str:
        return f"{{step-{self.number} = {bracketed(self.flows)}}}"


class PropagationEdges(Attribute):
    """A record, for debugging, of the steps in which axes crossed an op."""

    steps: tuple[PropagationStep, ...]

    def spell(self) -> str:
        return f"#sdy.propagation_edges<{bracketed(self.steps)}>"


class Fragment(Attribute):
    """A part of a larger attribute that stands alone, such as `#sdy<axis_ref"x">`."""

    mnemonic: str
    body: str

    def spell(self) -> str:
        return f"#sdy<{self.mnemonic}{self.body}>"

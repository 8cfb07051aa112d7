"""Which dimension of a convolution's input, kernel and output plays which part."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from meshir.dialects.stablehlo.base import STABLEHLO
from meshir.ir.attributes import StructAttr
from meshir.ir.diagnostics import Error
from meshir.ir.dialect import read_struct
from meshir.ir.kinds import instance_of
from meshir.ir.spelling import bracketed
from meshir.ir.syntax import StructField

Label = str | int  # a letter, or the number of a spatial dimension
Layout = tuple[int, int, tuple[int, ...]]  # where the two letters are, and the spatial dimensions


class ConvDimensionNumbers(StructAttr):
    qualified_name = "stablehlo.conv"
    input_batch_dimension: int = 0
    input_feature_dimension: int = 0
    input_spatial_dimensions: tuple[int, ...] = ()
    kernel_input_feature_dimension: int = 0
    kernel_output_feature_dimension: int = 0
    kernel_spatial_dimensions: tuple[int, ...] = ()
    output_batch_dimension: int = 0
    output_feature_dimension: int = 0
    output_spatial_dimensions: tuple[int, ...] = ()

    @staticmethod
    def of(input: str, kernel: str, output: str) -> ConvDimensionNumbers:
        """`ConvDimensionNumbers.of("b01f", "01io", "b01f")`."""
        x, w, y = ([int(c) if c.isdigit() else c for c in s] for s in (input, kernel, output))
        return conv_layouts(conv_activation(*x), conv_kernel(*w), conv_activation(*y))

    @property
    def input_order(self) -> tuple[int, ...]:
        """The input's batch dimension, its spatial ones, and its feature dimension."""
        spatial = self.input_spatial_dimensions
        return self.input_batch_dimension, *spatial, self.input_feature_dimension

    @property
    def kernel_order(self) -> tuple[int, ...]:
        """The kernel's spatial dimensions, its input feature, and its output feature."""
        features = self.kernel_input_feature_dimension, self.kernel_output_feature_dimension
        return *self.kernel_spatial_dimensions, *features

    @property
    def output_order(self) -> tuple[int, ...]:
        """Like `input_order`."""
        spatial = self.output_spatial_dimensions
        return self.output_batch_dimension, *spatial, self.output_feature_dimension

    def spell_layouts(self) -> str:
        x, w, y = self.input_order, self.kernel_order, self.output_order
        if any(sorted(order) != list(range(len(order))) for order in (x, w, y)):
            return f"raw {self.spell_fields()}".rstrip()
        return (
            f"{_spell_layout(x, ('b', *range(len(x) - 2), 'f'))}"
            f"x{_spell_layout(w, (*range(len(w) - 2), 'i', 'o'))}"
            f"->{_spell_layout(y, ('b', *range(len(y) - 2), 'f'))}"
        )

    def spell(self) -> str:
        return f"#{self.qualified_name}<{self.spell_layouts()}>"


CONV_DIMENSIONS = instance_of(ConvDimensionNumbers, "a #stablehlo.conv<...>").written_as(
    "conv_layouts", ConvDimensionNumbers.spell_layouts
)
STABLEHLO.add_attribute("conv", "conv_attribute")


@STABLEHLO.action
def conv_numbers(numbers: ConvDimensionNumbers) -> ConvDimensionNumbers:
    return numbers


@STABLEHLO.action
def raw_conv_numbers(*entries: StructField) -> ConvDimensionNumbers:
    numbers: ConvDimensionNumbers = read_struct(ConvDimensionNumbers, entries)
    return numbers


@STABLEHLO.action
def conv_layouts(input: Layout, kernel: Layout, output: Layout) -> ConvDimensionNumbers:
    return ConvDimensionNumbers(*input, *kernel, *output)


@STABLEHLO.action
def conv_activation(*labels: Label) -> Layout:
    return _read_layout(labels, "b", "f")


@STABLEHLO.action
def conv_kernel(*labels: Label) -> Layout:
    return _read_layout(labels, "i", "o")


def _read_layout(labels: Sequence[Label], first: str, second: str) -> Layout:
    places = {label: dim for dim, label in enumerate(labels)}
    expected: list[Label] = [first, second, *range(len(labels) - 2)]
    if missing := [label for label in expected if label not in places]:
        raise Error.at(
            None,
            f"the layout {bracketed(labels)} lacks '{missing[0]}': it must hold '{first}', "
            f"'{second}' and the spatial dimensions counted from 0, each once",
        )
    return places[first], places[second], tuple(places[label] for label in expected[2:])


def _spell_layout(order: Sequence[int], labels: Iterable[Label]) -> str:
    return bracketed(label for _, label in sorted(zip(order, labels)))

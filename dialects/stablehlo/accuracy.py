"""`result_accuracy`: how closely an implementation must approximate a function."""

from __future__ import annotations

from collections.abc import Sequence

from meshir.dialects.stablehlo.base import STABLEHLO
from meshir.ir.attributes import Attribute, FloatAttr, IntegerAttr
from meshir.ir.diagnostics import Error, did_you_mean
from meshir.ir.kinds import instance_of
from meshir.ir.spelling import comma_separated
from meshir.ir.syntax import StructField
from meshir.ir.types import F64

__all__ = ["AccuracyMode", "ResultAccuracy"]

_MODES = ("DEFAULT", "HIGHEST", "TOLERANCE")


class AccuracyMode(Attribute):
    value: str

    def spell(self) -> str:
        return f"#stablehlo.result_accuracy_mode<{self.value}>"


class ResultAccuracy(Attribute):
    """The tolerances are absolute, relative and in units of the last place."""

    mode: AccuracyMode
    atol: FloatAttr = FloatAttr(0, F64)
    rtol: FloatAttr = FloatAttr(0, F64)
    ulps: IntegerAttr = IntegerAttr(0)

    def tolerances(self) -> dict[str, FloatAttr | IntegerAttr]:
        """Those that are not zero."""
        named = (("atol", self.atol), ("rtol", self.rtol), ("ulps", self.ulps))
        return {name: tolerance for name, tolerance in named if tolerance.value}

    def fault(self) -> str | None:
        for name, tolerance in self.tolerances().items():
            if tolerance.value < 0:
                return f"{name} cannot be negative, but is {tolerance.value}"
            if self.mode.value != "TOLERANCE":
                return f"{name} is {tolerance.value}, but must be 0 in mode {self.mode.value}"
        return None

    def spell(self) -> str:
        fields = {**self.tolerances(), "mode": self.mode}
        entries = (f"{name} = {str(value).partition(' : ')[0]}" for name, value in fields.items())
        return f"#stablehlo.result_accuracy<{comma_separated(entries)}>"


RESULT_ACCURACY = instance_of(ResultAccuracy, "a #stablehlo.result_accuracy<...>")

_FIELDS: dict[str, tuple[type[Attribute], str]] = {
    "atol": (FloatAttr, "a float, such as 1.0e-5"),
    "rtol": (FloatAttr, "a float, such as 1.0e-5"),
    "ulps": (IntegerAttr, "an integer"),
    "mode": (AccuracyMode, "a #stablehlo.result_accuracy_mode<...>"),
}


def _read_mode(parsed: Sequence[str]) -> AccuracyMode:
    (mode,) = parsed
    if mode not in _MODES:
        problem = f"the accuracy mode must be one of {comma_separated(_MODES)}, not '{mode}'"
        raise Error.at(None, problem + did_you_mean(mode, _MODES))
    return AccuracyMode(mode)


def _read_accuracy(entries: Sequence[StructField]) -> ResultAccuracy:
    title, fields = "#stablehlo.result_accuracy", {name: value for name, value, _ in entries}
    for name, value, place in entries:
        if name not in _FIELDS:
            raise Error.at(place, f"{title} has no field '{name}'" + did_you_mean(name, _FIELDS))
        cls, description = _FIELDS[name]
        if not isinstance(value, cls):
            raise Error.at(place, f"'{name}' of {title} must be {description}, not {value}")
    if "mode" not in fields or len(fields) < len(entries):
        raise Error.at(None, f"{title} needs a 'mode', and each field at most once")
    return ResultAccuracy(**fields)  # type: ignore[arg-type]


STABLEHLO.add_attribute("result_accuracy_mode", "accuracy_mode", _read_mode)
STABLEHLO.add_attribute("result_accuracy", "struct", _read_accuracy)

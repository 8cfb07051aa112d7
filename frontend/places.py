"""Finding the line of the user's Python that is running, and raising errors there."""

from __future__ import annotations

import sys
from types import CodeType, FrameType

from meshir.ir.diagnostics import Error
from meshir.ir.locations import UNKNOWN_LOCATION, FileLocation, Location

_LIBRARIES = ("meshir", "numpy", "scipy", "contextlib")
_MOST_CODES = 2048

_Positions = list[tuple[int | None, int | None, int | None, int | None]]
# Keyed on identity, as hashing a code object reads all of it. Libraries have no positions.
_positions: dict[int, tuple[CodeType, _Positions | None]] = {}


def here() -> Location:
    """The innermost expression being run that is not part of meshir or NumPy."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        code, positions = _positions.get(id(frame.f_code)) or _study(frame)
        if positions is not None:
            line, _, column, _ = positions[frame.f_lasti // 2]
            return FileLocation(code.co_filename, line or frame.f_lineno, (column or 0) + 1, None)
        frame = frame.f_back
    return UNKNOWN_LOCATION


def _study(frame: FrameType) -> tuple[CodeType, _Positions | None]:
    if len(_positions) >= _MOST_CODES:
        _positions.clear()
    code = frame.f_code
    is_library = str(frame.f_globals.get("__name__")).partition(".")[0] in _LIBRARIES
    entry = _positions[id(code)] = code, None if is_library else list(code.co_positions())
    return entry


def definition_of(function: object) -> Location:
    """Where a function is defined; for any other callable, where it is being used."""
    while hasattr(function, "__wrapped__"):
        function = function.__wrapped__
    code = getattr(function, "__code__", None)
    return FileLocation(code.co_filename, code.co_firstlineno, 1, None) if code else here()


def name_of(function: object) -> str:
    return str(getattr(function, "__name__", type(function).__name__))


def fault(message: str) -> Error:
    """An error at the user's line."""
    return Error.at(here(), message)

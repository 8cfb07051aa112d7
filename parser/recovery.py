"""Carrying on after a syntax error, so that one run reports every independent fault."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from meshir.ir.diagnostics import Diagnostic
from meshir.ir.locations import Location
from meshir.ir.operation import Operation
from meshir.ir.types import OpaqueType, Type
from meshir.ir.unregistered import unregistered_op
from meshir.ir.values import Value

UNKNOWN_TYPE = OpaqueType("<unknown>")  # of a value whose definition could not be read
UNREADABLE = "<unreadable>"  # the name of the op that stands for a skipped statement

_RESULT_NAMES = r"%[\w$.-]+(?::\d+)?(?:, *%[\w$.-]+(?::\d+)?)* *="
_STATEMENT_START = (
    rf'[ \t]*(?:{_RESULT_NAMES}|[a-z_]+\.[a-z_]+\b(?! *=)|"\w+\.|(?:return|call|func|module)\b'
    r"|[#!@][\w$]+ *=|\^|\}|\{-#)"
)
_NOT_CODE = r'"(?:[^"\\]++|\\.)*+"|//.*'


class Abandon(Exception):
    """The statement cannot be read because of a fault that has been reported already."""


def unreadable(types: Sequence[Type], location: Location) -> Operation:
    """Stands for a statement that was skipped. Being unknown, it is exempt from verification."""
    return unregistered_op(UNREADABLE).create((), types, location=location)


def next_statement(text: str, start: int, reached: int) -> int:
    """Where to go on after the statement at `start`, which was read up to `reached`.

    Braces may be what is wrong with it, so indentation counts as evidence too.
    """
    line_start = text.rfind("\n", 0, start) + 1
    indent = start - line_start if text[line_start:start].isspace() else 0
    depth = 0
    for line in re.compile(r"[^\n]*\n?").finditer(text, start):
        code = re.sub(_NOT_CODE, "", line[0])
        if line.start() > start and line.start() >= reached and re.match(_STATEMENT_START, line[0]):
            own_indent = len(line[0]) - len(line[0].lstrip())
            is_sibling = own_indent == indent and code.lstrip()[:1] not in "}^"
            starts_function = code.lstrip().startswith(("func.func", "func "))
            if depth <= 0 or own_indent < indent or (is_sibling and (indent or starts_function)):
                return line.start()
        depth += code.count("{") - code.count("}")
        if depth < 0 and "{" in text[line_start:start] and line.start() == start:
            return start + line[0].rindex("}")  # the whole region is on this line
    return len(text)


def names_defined_at(text: str, start: int) -> list[str]:
    names = re.compile(rf"\W{{0,8}}?{_RESULT_NAMES}").match(text, start)
    return re.findall(r"%([\w$.-]+)", names[0]) if names else []


def symbol_defined_at(text: str, start: int) -> str | None:
    found = re.compile(r'[^\n@%]*?(?:@|sym_name = ")([\w$.]+)').match(text, start)
    return found[1] if found else None


def define_stand_ins(stand_ins: Iterable[Value]) -> None:
    for value in stand_ins:
        for user, index in list(value.uses):
            assert user.block is not None
            user.set_operand(
                index, user.block.insert(unreadable([value.type], user.location), user).result
            )


def independent_faults(
    faults: Iterable[Diagnostic], skipped: Iterable[Operation]
) -> list[Diagnostic]:
    """Leave out the verifier's faults about an op whose terminator was skipped."""
    owners = {op.parent.location for op in skipped if op.next is None and op.parent}
    return [fault for fault in faults if fault.location not in owners]

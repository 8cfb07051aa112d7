"""`--verify-diagnostics`: comparing diagnostics with the `expected-error` comments of a file."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from meshir.ir.diagnostics import Diagnostic, Error
from meshir.ir.locations import Source, TextLocation

_EXPECTATION = re.compile(
    r"expected-(error|warning|remark|note)(-re)? *(?:@([+-]\d+|above|below|unknown))? *\{\{(.*)\}\}"
)


class _Expectation(NamedTuple):
    severity: str
    line: int
    pattern: re.Pattern[str]
    text: str
    location: TextLocation

    def is_met_by(self, diagnostic: Diagnostic) -> bool:
        place = (diagnostic.severity, diagnostic.line)
        return place == (self.severity, self.line) and bool(self.pattern.search(diagnostic.message))


def mismatches(
    source: Source, diagnostics: Iterable[Diagnostic], only_expected: bool
) -> list[Diagnostic]:
    """An error for each unmet expectation and, unless `only_expected`, for each surprise.

    Notes may go unmentioned: meshir gives more of them than the tools that tests were written for.
    """
    unmet = list(_expectations(source))
    faults = []
    for diagnostic in (found for top in diagnostics for found in (top, *top.notes)):
        if met := next((e for e in unmet if e.is_met_by(diagnostic)), None):
            unmet.remove(met)
        elif diagnostic.severity != "note" and not only_expected:
            message = f"unexpected {diagnostic.severity}: {diagnostic.message}"
            faults.append(Diagnostic("error", diagnostic.location, message))
    for expected in unmet:
        message = f'expected {expected.severity} "{expected.text}" was not produced'
        faults.append(Diagnostic("error", expected.location, message))
    return faults


def _expectations(source: Source) -> Iterator[_Expectation]:
    found = {source.line_and_column(m.start())[0]: m for m in _EXPECTATION.finditer(source.text)}
    for own_line, match in found.items():
        severity, is_regex, designator, text = match.groups()
        location, line = TextLocation(source, match.start()), own_line
        if designator in ("above", "below"):
            while line in found:
                line += 1 if designator == "below" else -1
        else:
            line = 0 if designator == "unknown" else line + int(designator or 0)
        # In the -re form, the parts between {{ and }} are regular expressions.
        parts = re.split(r"\{\{(.*?)\}\}", text) if is_regex else [text]
        pattern = "".join(f"(?:{p})" if i % 2 else re.escape(p) for i, p in enumerate(parts))
        try:
            yield _Expectation(severity, line, re.compile(pattern), text, location)
        except re.error as error:
            raise Error.at(location, f"this regular expression is faulty: {error}") from None

"""A report as one HTML file that needs nothing else."""

from __future__ import annotations

import base64
import hashlib
import html
import json
from collections.abc import Sequence
from importlib.resources import files
from string import Template

from meshir.advice.check.findings import Finding
from meshir.advice.report.data import Report
from meshir.advice.report.tables import Table
from meshir.cli.reporting.page_data import PageData
from meshir.dialects.builtin import Module
from meshir.ir.diagnostics import printable
from meshir.ir.limits import bulk_work
from meshir.ir.locations import Source
from meshir.passes.inspect.explainer import Explainer
from meshir.passes.manager import Observer

_SCRIPTS = ("dom", "source", "python", "inspector", "charts", "overview", "search", "main")


def page(
    source: Source,
    module: Module,
    report: Report,
    tables: Sequence[Table],
    findings: Sequence[Finding],
    observers: Sequence[Observer] = (),
) -> str:
    """Text from the file gets into the page only as JSON, which the script shows only as text."""
    with bulk_work():
        data = PageData(source, Explainer(module, observers), report).json(tables, findings)
        # Without a `<`, nothing can end the script element or open a comment in it.
        encoded = json.dumps(data, separators=(",", ":")).replace("<", "\\u003c")
    script = "\n".join(_asset(f"{name}.js") for name in _SCRIPTS)
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    return Template(_asset("page.html")).substitute(
        title=html.escape(printable(source.filename)),
        style=_asset("page.css"),
        data=encoded,
        script=script,
        script_digest=digest,
    )


def _asset(name: str) -> str:
    return files(__package__).joinpath(name).read_text("utf-8")

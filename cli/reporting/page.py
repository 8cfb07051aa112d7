"""A report as one HTML file that needs nothing else."""

from __future__ import annotations

import base64
import hashlib
import html
import json
from collections.abc import Sequence
from importlib.resources import files
from string import Template

from meshir.advice.report.data import Report
from meshir.cli.reporting.page_data import page_data
from meshir.cli.reporting.tables import Table
from meshir.dialects.builtin import Module
from meshir.ir.diagnostics import printable
from meshir.ir.limits import bulk_work
from meshir.ir.locations import Source
from meshir.passes.inspect.explainer import Explainer
from meshir.passes.manager import Observer

_SCRIPTS = ("dom.js", "source.js", "inspector.js", "charts.js", "overview.js", "main.js")


def page(
    source: Source,
    module: Module,
    report: Report,
    tables: Sequence[Table],
    observers: Sequence[Observer] = (),
) -> str:
    """Text from the file gets into the page only as JSON, which the script shows only as text."""
    with bulk_work():
        data = page_data(source, Explainer(module, observers), report, tables)
        # Without a `<`, nothing can end the script element or open a comment in it.
        encoded = json.dumps(data, separators=(",", ":")).replace("<", "\\u003c")
    script = "\n".join(map(_asset, _SCRIPTS))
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

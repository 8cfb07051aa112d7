"""The protocol's requests and notifications."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from functools import cached_property
from pathlib import Path

from lsprotocol import types as lsp
from pygls.exceptions import JsonRpcException
from pygls.lsp.server import LanguageServer

from meshir import __version__
from meshir.editor import hovers, names
from meshir.editor.completion import completions
from meshir.editor.document import Document
from meshir.editor.facts import Collectives, Facts, Findings, Result
from meshir.editor.outline import Entry, outline, python_line_at
from meshir.editor.positions import Positions
from meshir.editor.problems import Problem, problem_of
from meshir.editor.tokens import Change
from meshir.editor.worker import SetUp, analyse_apart
from meshir.editor.writing_out import is_short, written_out
from meshir.ir.diagnostics import Error

# Seconds without a further edit: before parsing, so that a burst is parsed once; before analysing.
_BEFORE_ERRORS, _BEFORE_ANALYSIS = 0.01, 0.2
_SEVERITIES = {"error": lsp.DiagnosticSeverity.Error, "warning": lsp.DiagnosticSeverity.Warning}
_SYMBOL_KINDS = {
    "module": lsp.SymbolKind.Module,
    "function": lsp.SymbolKind.Function,
    "mesh": lsp.SymbolKind.Struct,
    "axis": lsp.SymbolKind.Field,
    "op": lsp.SymbolKind.Operator,
}
_CHOICE_KINDS = {
    "op": lsp.CompletionItemKind.Operator,
    "value": lsp.CompletionItemKind.Variable,
    "function": lsp.CompletionItemKind.Function,
    "mesh": lsp.CompletionItemKind.Struct,
    "axis": lsp.CompletionItemKind.Field,
}
_QUICK_FIX, _REWRITE = lsp.CodeActionKind.QuickFix, lsp.CodeActionKind.RefactorRewrite


class Version:
    """A document, and what has been found out about it so far."""

    def __init__(self, uri: str, number: int | None, document: Document, at: Positions) -> None:
        self.uri, self.number, self.document, self.at = uri, number, document, at
        self.facts: Facts | None = None
        self.collectives: Collectives | None = None
        self.findings: list[Problem] = []
        self.work: asyncio.Task[None] | None = None

    @cached_property
    def errors(self) -> list[Problem]:
        return [problem_of(self.document, fault) for fault in self.document.parsed.faults]

    @cached_property
    def written_out(self) -> lsp.WorkspaceEdit:
        return self.edit(written_out(self.document))

    def location(self, start: int, end: int) -> lsp.Location:
        return lsp.Location(self.uri, self.at.range(start, end))

    def edit(self, changes: list[Change]) -> lsp.WorkspaceEdit:
        ordered = sorted(changes, key=lambda change: change[:2])
        return lsp.WorkspaceEdit(changes={self.uri: list(map(self.at.edit, ordered))})

    def diagnostic(self, problem: Problem) -> lsp.Diagnostic:
        notes = [
            lsp.DiagnosticRelatedInformation(self.location(*span), message)
            for span, message in problem.notes
        ]
        return lsp.Diagnostic(
            self.at.range(*problem.span),
            problem.message,
            _SEVERITIES.get(problem.severity, lsp.DiagnosticSeverity.Information),
            code=problem.name,
            source="meshir",
            related_information=notes or None,
        )

    def symbol(self, entry: Entry) -> lsp.DocumentSymbol:
        return lsp.DocumentSymbol(
            entry.name.text,
            _SYMBOL_KINDS[entry.kind],
            self.at.range(entry.span.start, max(entry.span.end, entry.name.end)),
            self.at.range(entry.name.start, entry.name.end),
            detail=entry.detail or None,
            children=list(map(self.symbol, entry.children)),
        )


class Server(LanguageServer):
    """It takes whole texts: pygls would apply a part wrongly after a form feed or U+2028."""

    def __init__(self, set_up: SetUp, allow_unregistered: bool) -> None:
        super().__init__("meshir", __version__, lsp.TextDocumentSyncKind.Full)
        self.set_up, self.allow_unregistered = set_up, allow_unregistered
        self.versions: dict[str, Version] = {}
        for method, (handler, options) in _HANDLERS.items():
            self.feature(method, options)(handler)

    def forget(self, uri: str) -> None:
        if (old := self.versions.pop(uri, None)) and old.work:
            old.work.cancel()

    def update(self, uri: str) -> None:
        self.forget(uri)
        file = self.workspace.get_text_document(uri)
        document = Document(file.source, file.path, self.allow_unregistered)
        encoding = lsp.PositionEncodingKind(self.workspace.position_encoding).value
        version = Version(uri, file.version, document, Positions(file.source, encoding))
        self.versions[uri], version.work = version, asyncio.create_task(self._examine(version))

    async def _examine(self, version: Version) -> None:
        await asyncio.sleep(_BEFORE_ERRORS)
        self._publish(version)
        await asyncio.sleep(_BEFORE_ANALYSIS)
        try:
            await analyse_apart(version.document, self.set_up, lambda got: self._take(version, got))
        finally:
            version.facts = version.facts or Facts({})

    def _take(self, version: Version, result: Result) -> None:
        match result:
            case Facts():
                version.facts = result
                workspace = self.client_capabilities.workspace
                if workspace and workspace.inlay_hint and workspace.inlay_hint.refresh_support:
                    self.workspace_inlay_hint_refresh(None)
            case Findings(problems):
                version.findings = problems
                self._publish(version)
            case Collectives():
                version.collectives = result

    def _publish(self, version: Version) -> None:
        found = list(map(version.diagnostic, version.errors + version.findings))
        self.text_document_publish_diagnostics(
            lsp.PublishDiagnosticsParams(version.uri, found, version.number)
        )

    def current(self, document: lsp.TextDocumentIdentifier) -> Version:
        if document.uri not in self.versions:
            raise _refusal(f"{document.uri} is not open")
        return self.versions[document.uri]

    def cursor(self, params: _AtCursor) -> tuple[Version, int]:
        version = self.current(params.text_document)
        return version, version.at.offset(params.position)


_AtCursor = (
    lsp.HoverParams
    | lsp.DefinitionParams
    | lsp.ReferenceParams
    | lsp.PrepareRenameParams
    | lsp.RenameParams
    | lsp.CompletionParams
)


def _refusal(message: str) -> JsonRpcException:
    return JsonRpcException(message, lsp.LSPErrorCodes.RequestFailed)


# pygls gives the server to a handler whose first parameter is called `ls`.


def _changed(ls: Server, params: lsp.DidOpenTextDocumentParams) -> None:
    ls.update(params.text_document.uri)


def _closed(ls: Server, params: lsp.DidCloseTextDocumentParams) -> None:
    ls.forget(params.text_document.uri)
    ls.text_document_publish_diagnostics(lsp.PublishDiagnosticsParams(params.text_document.uri, []))


def _shut_down(ls: Server, params: None) -> None:
    for uri in list(ls.versions):
        ls.forget(uri)


def _hover(ls: Server, params: lsp.HoverParams) -> lsp.Hover | None:
    version, offset = ls.cursor(params)
    if not (found := hovers.hover(version.document, offset, version.facts, version.collectives)):
        return None
    token, text = found
    content = lsp.MarkupContent(lsp.MarkupKind.Markdown, text)
    return lsp.Hover(content, version.at.range(token.start, token.end))


def _inlay_hints(ls: Server, params: lsp.InlayHintParams) -> list[lsp.InlayHint]:
    version = ls.current(params.text_document)
    hints = hovers.inlay_hints(version.document, version.at.span(params.range), version.facts)
    return [
        lsp.InlayHint(version.at.position(offset), label, lsp.InlayHintKind.Type)
        for offset, label in hints
    ]


def _definition(ls: Server, params: lsp.DefinitionParams) -> lsp.Location | None:
    version, offset = ls.cursor(params)
    name = names.name_at(version.document, offset)
    if (not name or name.kind == "alias") and (line := python_line_at(version.document, offset)):
        at = lsp.Position(max(line.line - 1, 0), max(line.column, 0))  # JAX counts columns from 0
        return lsp.Location(Path(line.filename).as_uri(), lsp.Range(at, at))
    return version.location(name.defined.start, name.defined.end) if name else None


def _references(ls: Server, params: lsp.ReferenceParams) -> list[lsp.Location] | None:
    version, offset = ls.cursor(params)
    if not (name := names.name_at(version.document, offset)):
        return None
    return [
        version.location(token.start, token.end)
        for token in names.mentions(version.document, name)
        if params.context.include_declaration or token != name.defined
    ]


def _prepare_rename(ls: Server, params: lsp.PrepareRenameParams) -> lsp.Range | None:
    version, offset = ls.cursor(params)
    name = names.name_at(version.document, offset)
    return name and version.at.range(
        name.here.start + 1, name.here.end - name.here.text.endswith('"')
    )


def _rename(ls: Server, params: lsp.RenameParams) -> lsp.WorkspaceEdit | None:
    version, offset = ls.cursor(params)
    if not (name := names.name_at(version.document, offset)):
        return None
    try:
        return version.edit(names.renamed(version.document, name, params.new_name))
    except Error as error:
        raise _refusal(error.diagnostics[0].message) from None


def _outline(ls: Server, params: lsp.DocumentSymbolParams) -> list[lsp.DocumentSymbol]:
    version = ls.current(params.text_document)
    return list(map(version.symbol, outline(version.document)))


def _complete(ls: Server, params: lsp.CompletionParams) -> lsp.CompletionList:
    version, offset = ls.cursor(params)
    span, choices = completions(version.document, offset)
    items = [
        lsp.CompletionItem(
            text,
            kind=_CHOICE_KINDS[kind],
            detail=detail or None,
            sort_text=f"{index:04}",
            text_edit=version.at.edit(Change(*span, text)),
        )
        for index, (kind, text, detail) in enumerate(choices)
    ]
    # Only so many values are listed, so the editor is to ask again as the name grows.
    return lsp.CompletionList(any(choice.kind == "value" for choice in choices), items)


def _actions(ls: Server, params: lsp.CodeActionParams) -> list[lsp.CodeAction]:
    version, (first, last) = ls.current(params.text_document), _lines(params.range)
    actions = []
    for problem in version.errors + version.findings:
        start, end = _lines(version.at.range(*problem.span))
        for title, changes in problem.fixes if start <= last and first <= end else ():
            shown = [version.diagnostic(problem)]
            actions.append(lsp.CodeAction(title, _QUICK_FIX, shown, edit=version.edit(changes)))
    if any(map(is_short, version.document.parsed.statements.values())):
        title = "Write out the short forms in this file"
        actions.append(lsp.CodeAction(title, _REWRITE, edit=version.written_out))
    wanted = tuple(params.context.only or [""])
    return [action for action in actions if (action.kind or "").startswith(wanted)]


def _lines(range: lsp.Range) -> tuple[int, int]:
    return range.start.line, range.end.line


_HANDLERS: dict[str, tuple[Callable[..., object], object]] = {
    lsp.TEXT_DOCUMENT_DID_OPEN: (_changed, None),
    lsp.TEXT_DOCUMENT_DID_CHANGE: (_changed, None),
    lsp.TEXT_DOCUMENT_DID_CLOSE: (_closed, None),
    lsp.SHUTDOWN: (_shut_down, None),
    lsp.TEXT_DOCUMENT_HOVER: (_hover, None),
    lsp.TEXT_DOCUMENT_INLAY_HINT: (_inlay_hints, None),
    lsp.TEXT_DOCUMENT_DEFINITION: (_definition, None),
    lsp.TEXT_DOCUMENT_REFERENCES: (_references, None),
    lsp.TEXT_DOCUMENT_PREPARE_RENAME: (_prepare_rename, None),
    lsp.TEXT_DOCUMENT_RENAME: (_rename, None),
    lsp.TEXT_DOCUMENT_DOCUMENT_SYMBOL: (_outline, None),
    lsp.TEXT_DOCUMENT_COMPLETION: (_complete, lsp.CompletionOptions(["%", "@", '"', "."])),
    lsp.TEXT_DOCUMENT_CODE_ACTION: (_actions, lsp.CodeActionOptions([_QUICK_FIX, _REWRITE])),
}

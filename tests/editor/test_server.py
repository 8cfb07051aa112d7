"""`meshir lsp` as an editor sees it."""

import asyncio
import json
import shutil
import subprocess
import sys

import pytest
from editing import PROGRAM, offset

from support import command

pytest_lsp = pytest.importorskip("pytest_lsp")
lsp = pytest.importorskip("lsprotocol.types")
SERVER = [sys.executable, "-m", "meshir", "lsp"]
URI = "file:///work.mlir"
FILE = lsp.TextDocumentIdentifier(URI)


@pytest_lsp.fixture(config=pytest_lsp.ClientServerConfig(server_command=SERVER))
async def client(lsp_client: pytest_lsp.LanguageClient):
    yield
    await lsp_client.shutdown_session()


async def opened(client, text, encoding="utf-16"):
    capabilities = lsp.ClientCapabilities(
        general=lsp.GeneralClientCapabilities(position_encodings=[encoding])
    )
    await client.initialize_session(lsp.InitializeParams(capabilities))
    client.text_document_did_open(
        lsp.DidOpenTextDocumentParams(lsp.TextDocumentItem(URI, "mlir", 1, text))
    )
    return await published(client)


async def published(client):
    return await client.wait_for_notification(lsp.TEXT_DOCUMENT_PUBLISH_DIAGNOSTICS)


def change(client, version, text):
    whole = lsp.TextDocumentContentChangeWholeDocument(text)
    file = lsp.VersionedTextDocumentIdentifier(version, URI)
    client.text_document_did_change(lsp.DidChangeTextDocumentParams(file, [whole]))


def at(text, marked):
    *earlier, line = text[: offset(text, marked)].split("\n")
    return lsp.Position(len(earlier), len(line.encode("utf-16-le")) // 2)


def edited(text, edit):
    lines = [line.encode("utf-16-le") for line in text.split("\n")]

    def index(position):
        before = b"\n\0".join(
            [*lines[: position.line], lines[position.line][: 2 * position.character]]
        )
        return len(before.decode("utf-16-le"))

    for found in reversed(edit.changes[URI]):
        text = text[: index(found.range.start)] + found.new_text + text[index(found.range.end) :]
    return text


async def actions(client, range, *only):
    context = lsp.CodeActionContext([], only or None)
    return await client.text_document_code_action_async(lsp.CodeActionParams(FILE, range, context))


@pytest.mark.asyncio
@pytest.mark.parametrize(
    ("encoding", "codec", "unit"),
    [("utf-16", "utf-16-le", 2), ("utf-8", "utf-8", 1), ("utf-32", "utf-32-le", 4)],
)
async def test_positions_after_text_beyond_ascii(client, encoding, codec, unit):
    before = 'func.func @f(%x: tensor<f32> {acme.tag = "é😀\u2028"}) { %y = stablehlo.tanh '
    (error,) = (
        await opened(client, f"// \f\u2028\r\n{before}%xx\r\nreturn }}", encoding)
    ).diagnostics
    column = len(before.encode(codec)) // unit
    assert error.range == lsp.Range(lsp.Position(1, column), lsp.Position(1, column + 3))
    found = await client.text_document_hover_async(
        lsp.HoverParams(FILE, lsp.Position(1, column - 2))
    )
    assert found.range.end.character == column - 1


@pytest.mark.asyncio
async def test_errors_then_findings_and_their_quick_fixes(client):
    valid = PROGRAM.replace(
        'acme.tag = "😀 model"', "sdy.shardng = #sdy.sharding_per_value<[<@mesh, [{}, {}]>]>"
    )
    text = valid.replace("reduce %part", "reduce %prat")
    (error,) = (await opened(client, text)).diagnostics
    assert error.range == lsp.Range(at(text, "|%prat"), at(text, "%prat|"))
    (fix,) = await actions(client, error.range, "quickfix")
    assert edited(text, fix.edit) == valid
    change(client, 2, valid)
    assert list((await published(client)).diagnostics) == []
    (finding,) = (await published(client)).diagnostics
    assert (finding.code, finding.range.start) == ("misspelt-attribute", at(valid, "|sdy.shardng"))
    (fix,) = await actions(client, finding.range, "quickfix")
    assert edited(valid, fix.edit) == valid.replace("shardng", "sharding")


WASTEFUL = """sdy.mesh @m = <["x"=8]>
func.func @main(%a: tensor<8192x8192xf32> {sdy.sharding = #sdy.sharding<@m, [{"x"}, {}]>})
    -> (tensor<8192x8192xf32> {sdy.sharding = #sdy.sharding<@m, [{"x"}, {}]>}) {
  %b = stablehlo.tanh %a
  %c = sdy.sharding_constraint %b <@m, [{}, {}]>  // the mistake
  %d = stablehlo.tanh %c
  return %d
}"""


@pytest.mark.asyncio
async def test_the_fix_of_a_finding_about_cost_is_a_quick_fix(client):
    import meshir

    await opened(client, WASTEFUL)
    assert not (await published(client)).diagnostics  # the quick checks come first
    finding = (await published(client)).diagnostics[0]
    fix, *_ = await actions(client, finding.range, "quickfix")
    mended = edited(WASTEFUL, fix.edit)
    assert "fix: " in finding.message and "// the mistake" in mended
    assert meshir.report(meshir.parse(WASTEFUL)).collectives
    assert not meshir.report(meshir.parse(mended)).collectives


@pytest.mark.asyncio
async def test_nothing_is_published_for_a_text_that_has_changed(client):
    await opened(client, WASTEFUL)
    await asyncio.sleep(0.3)  # its analysis is under way
    for version in range(2, 6):
        change(client, version, PROGRAM)
    seen = []
    while seen.count((5, 0)) < 2:  # its errors, and then its findings
        found = await published(client)
        seen.append((found.version, len(found.diagnostics)))
    assert seen[seen.index((5, 0)) :] == [(5, 0), (5, 0)]


@pytest.mark.asyncio
async def test_a_session(client):
    await opened(client, PROGRAM)
    await published(client)
    cursor = at(PROGRAM, "%y, %|direct")
    while "causes" not in (
        said := (
            await client.text_document_hover_async(lsp.HoverParams(FILE, cursor))
        ).contents.value
    ):
        await asyncio.sleep(0.1)
    assert "each device holds tensor<8x8xf32>" in said

    found = await client.text_document_definition_async(lsp.DefinitionParams(FILE, cursor))
    assert found.range.start == at(PROGRAM, "|%direct =")
    uses = lsp.ReferenceParams(lsp.ReferenceContext(False), FILE, cursor)
    assert [use.range.start.line for use in await client.text_document_references_async(uses)] == [
        15
    ]
    word = await client.text_document_prepare_rename_async(lsp.PrepareRenameParams(FILE, cursor))
    assert word == lsp.Range(cursor, at(PROGRAM, "%y, %direct|"))
    edit = await client.text_document_rename_async(lsp.RenameParams(FILE, cursor, "whole"))
    assert edited(PROGRAM, edit) == PROGRAM.replace("%direct", "%whole")
    with pytest.raises(Exception, match="%y is defined a second time"):
        await client.text_document_rename_async(lsp.RenameParams(FILE, cursor, "y"))

    symbols = await client.text_document_document_symbol_async(lsp.DocumentSymbolParams(FILE))
    assert [symbol.name for symbol in symbols] == ["@mesh", "@other", "@main", "@both", "@apart"]
    choices = await client.text_document_completion_async(lsp.CompletionParams(FILE, cursor))
    assert [item.label for item in choices.items] == ["%direct", "%y", "%w", "%x"]
    line = lsp.Range(lsp.Position(14, 0), lsp.Position(15, 0))
    (hint,) = await client.text_document_inlay_hint_async(lsp.InlayHintParams(FILE, line))
    assert hint.label == ': tensor<16x8xf32> [{"data"}, {}]'
    (action,) = await actions(client, line)
    assert "%z = call @both(%y, %direct) : (tensor<16x8xf32>," in edited(PROGRAM, action.edit)

    client.text_document_did_close(lsp.DidCloseTextDocumentParams(FILE))
    assert list((await published(client)).diagnostics) == []


def test_without_pygls_it_says_what_to_install(monkeypatch):
    monkeypatch.setattr("meshir.cli.lsp.find_spec", lambda name: None)
    status, _, stderr = command("lsp")
    assert status == 1 and "pip install 'meshir[lsp]'" in stderr


NEOVIM = """
local client = vim.lsp.start_client({ cmd = vim.fn.json_decode(os.getenv("SERVER")) })
vim.lsp.buf_attach_client(0, client)
assert(vim.wait(60000, function() return #vim.diagnostic.get(0) > 0 end))
local found = vim.diagnostic.get(0)[1]
vim.api.nvim_win_set_cursor(0, { found.lnum + 1, found.col })
local params = vim.lsp.util.make_range_params(0, "utf-16")
params.context = { diagnostics = {}, only = { "quickfix" } }
local fix = vim.lsp.buf_request_sync(0, "textDocument/codeAction", params, 60000)[client].result[1]
vim.lsp.util.apply_workspace_edit(fix.edit, "utf-16")
assert(vim.wait(60000, function() return #vim.diagnostic.get(0) == 0 end))
vim.cmd("write")
"""


@pytest.mark.skipif(not shutil.which("nvim"), reason="needs Neovim")
def test_neovim_shows_an_error_and_mends_it(tmp_path, monkeypatch):
    text = 'func.func @f(%input: tensor<f32> {acme.tag = "é😀"}) { %y = stablehlo.tanh %input\nreturn }\n'
    (path := tmp_path / "a.mlir").write_text(text.replace("tanh %input", "tanh %inptu"), "utf-8")
    (script := tmp_path / "drive.lua").write_text(NEOVIM)
    monkeypatch.setenv("SERVER", json.dumps(SERVER))
    for folder in ("STATE", "DATA"):
        monkeypatch.setenv(f"XDG_{folder}_HOME", str(tmp_path))
    editor = ["nvim", "--headless", "--clean", "-n", path, "-c", f"luafile {script}", "-c", "qa!"]
    subprocess.run(editor, check=True, stdin=subprocess.DEVNULL, timeout=200)
    assert path.read_text("utf-8") == text

"""Runs the examples of the README and the manual. docs/architecture.md gives the conventions."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import meshir
import meshir.ir
from meshir.ir.dialect import BUNDLED_DIALECTS, find_dialect
from meshir.passes.registry import all_passes
from support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
FILE_NAME = re.compile(r"(?://|#) ([\w./-]+\.(?:mlir|py|toml|txt))\n")
SEPARATOR = "<end of block>"


def run(arguments, folder):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    done = subprocess.run(
        arguments,
        cwd=folder,
        env={**os.environ, "PATH": path, "COLUMNS": "100", "PYTHONUNBUFFERED": "1"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        timeout=300,
    )
    return done.returncode, done.stdout


def assert_shows(output, expected):
    pattern = "".join(
        r"(?:.*\n)*?"
        if line.strip() == "..."
        else re.escape(line.rstrip()).replace(r"\.\.\.", ".*") + "\n"
        for line in expected.strip("\n").splitlines()
    )
    lines = "".join(line.rstrip() + "\n" for line in output.strip("\n").splitlines())
    assert re.fullmatch(pattern, lines), f"expected:\n{expected}\ngot:\n{output}"


def run_console(block, folder):
    for entry in re.split(r"^\$ ", block.replace("\\\n", ""), flags=re.MULTILINE)[1:]:
        line, _, expected = entry.partition("\n")
        status, output = run(["bash", "-o", "pipefail", "-c", line], folder)
        assert bool(status) == ("error:" in expected), f"{line}\n{output}"
        if expected.strip():
            assert_shows(output, expected)


def run_python(examples, folder):
    script = f"\nprint({SEPARATOR!r})\n".join(code for code, _ in examples)
    (folder / "example.py").write_text(script, "utf-8")
    status, output = run([sys.executable, "example.py"], folder)
    assert status == 0, output
    for (_, expected), shown in zip(examples, output.split(SEPARATOR), strict=True):
        if expected is not None:
            assert_shows(shown, expected)


@pytest.mark.parametrize(
    "page", [p for p in PAGES if BLOCK.search(p.read_text("utf-8"))], ids=lambda page: page.name
)
def test_examples_do_what_the_page_says(page, tmp_path):
    (tmp_path / "samples").symlink_to(ROOT / "samples")
    blocks = BLOCK.findall(page.read_text("utf-8"))
    examples = []
    for (language, code), (next_language, following) in zip(blocks, [*blocks[1:], ("", "")]):
        if named := FILE_NAME.match(code):
            (tmp_path / named[1]).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / named[1]).write_text(code, "utf-8")
        elif language == "mlir":
            meshir.parse(code)
        elif language == "console":
            run_console(code, tmp_path)
        elif language == "python":
            examples.append((code, following if next_language == "text" else None))
    if examples:
        run_python(examples, tmp_path)


def prose_of(page):
    return BLOCK.sub("", page.read_text("utf-8"))


def leads_somewhere(link, page):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    if not (target.exists() and anchor):
        return target.exists()
    headings = re.findall(r"^#+ (.+)", prose_of(target), re.MULTILINE)
    return anchor in {re.sub(r"[^\w -]", "", text).replace(" ", "-").lower() for text in headings}


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:)([^)]+)", re.sub(r"`[^`]*`", "", prose_of(page)))
    assert [link for link in links if not leads_somewhere(link, page)] == []


def test_the_generated_pages_are_current(tmp_path):
    assert run([sys.executable, ROOT / "docs/generate.py", "."], tmp_path) == (0, "")
    for name in ("passes.md", "ops.md"):
        written = (tmp_path / name).read_text("utf-8")
        assert written == (ROOT / "docs" / name).read_text("utf-8"), "run `make docs`"


def test_the_api_page_has_every_public_name():
    named = set(re.findall(r"`(\w+)", (ROOT / "docs/api.md").read_text("utf-8")))
    assert set(meshir.__all__) <= named


def summarized(section):
    """The names that head a line of a generated list, and have a summary after them."""
    heads = re.findall(r"^- \**(`.+?`)\**: \S", section, re.MULTILINE)
    return {name for head in heads for name in re.findall(r"`([\w-]+)", head)}


def test_the_reference_summarizes_every_op_and_name_of_the_ir():
    sections = prose_of(ROOT / "docs/ops.md").split("\n## ")
    found = {section.partition("\n")[0]: summarized(section) for section in sections}
    assert found["meshir.ir"] == set(meshir.ir.__all__)
    for dialect in BUNDLED_DIALECTS:
        assert {f"{dialect}.{name}" for name in found[dialect]} == set(find_dialect(dialect).ops)


def test_the_reference_summarizes_every_pass():
    bundled = {cls.name for cls in all_passes() if cls.__module__.startswith("meshir.passes.")}
    assert summarized(prose_of(ROOT / "docs/passes.md")) == bundled

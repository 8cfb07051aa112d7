"""The folders, what they may import, and what is packaged."""

import ast
import functools
import graphlib
import re
import subprocess
import sys
import tomllib

import meshir
from support import ROOT

LAYERS = [
    *("ir", "dialects", "parser", "printer", "runtime", "passes"),
    *(
        f"passes.{name}"
        for name in ["optimize", "derive", "sharding", "planning", "partition", "inspect"]
    ),
    *("frontend", "advice", "editor", "cli", "api"),
]
FOLDERS = [layer for layer in LAYERS if "." not in layer]


def imported_modules(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def sources(folder):
    return sorted((ROOT / folder).rglob("*.py"))


def package_of(module):
    """The innermost folder that a module, or a name in one, lies in."""
    parts = module.split(".")[1:]
    while parts and not ROOT.joinpath(*parts).is_dir():
        parts.pop()
    return ".".join(parts)


def needed_by(path):
    """The modules that a file imports, in any way, and those of the passes that it names."""
    from meshir.passes.registry import all_passes

    text = path.read_text("utf-8")
    yield from (module for module in imported_modules(path) if module.startswith("meshir."))
    yield from re.findall(r'import_module\("(meshir\.[\w.]+)', text)
    homes = {cls.name: cls.__module__ for cls in all_passes()}
    for pipeline in re.findall(r'(?:parse_pipeline|make_pass|run_passes)\([\w., ]*f?"(.*?)"', text):
        yield from (homes[word] for word in re.findall(r"[\w-]+", pipeline) if word in homes)


@functools.cache
def needs():
    """For each pair of folders of which the first needs the second, a file that shows it."""
    found = {
        (".".join(path.parent.relative_to(ROOT).parts), package_of(module)): path.name
        for folder in FOLDERS
        for path in sources(folder)
        for module in needed_by(path)
    }
    return {pair: name for pair, name in found.items() if pair[1]}


def test_a_folder_needs_only_those_before_it():
    def rank(package):
        return max(i for i, layer in enumerate(LAYERS) if f"{package}.".startswith(f"{layer}."))

    assert {pair: name for pair, name in needs().items() if rank(pair[0]) < rank(pair[1])} == {}


def test_folders_side_by_side_form_no_cycle():
    order = graphlib.TopologicalSorter()
    for pair in needs():
        first, second = (package.split(".") for package in pair)
        if depth := next((i + 1 for i, (a, b) in enumerate(zip(first, second)) if a != b), 0):
            order.add(".".join(first[:depth]), ".".join(second[:depth]))
    order.prepare()


def test_only_the_xla_back_end_the_converter_and_from_jax_import_jax():
    importers = {
        str(path.relative_to(ROOT))
        for folder in FOLDERS
        for path in sources(folder)
        if any(module.split(".")[0] in ("jax", "jaxlib") for module in imported_modules(path))
    }
    assert importers <= {
        "runtime/xla.py",
        "parser/converter.py",
        "advice/search/plans/in_jax.py",
        "frontend/from_jax.py",
        "frontend/jax_rules.py",
    }


def test_every_package_is_listed():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    folders = {path.parent.relative_to(ROOT) for folder in FOLDERS for path in sources(folder)}
    found = {".".join(["meshir", *folder.parts]).replace(".api", "") for folder in folders}
    assert sorted(listed) == sorted(found)


def test_every_public_name_resolves():
    assert all(getattr(meshir, name) is not None for name in meshir.__all__)


def heavy_modules_after(code):
    report = "print(*{'numpy', 'lark', 'rich', 'scipy', 'jax'} & sys.modules.keys())"
    return subprocess.check_output(
        [sys.executable, "-c", f"import sys\n{code}\n{report}"], text=True
    ).split()


def test_importing_the_dialects_loads_nothing_heavy():
    assert (
        heavy_modules_after(
            "import meshir.dialects.stablehlo, meshir.dialects.chlo, meshir.dialects.sdy"
        )
        == []
    )


def test_propagation_with_cached_tables_loads_nothing_heavy(tmp_path, monkeypatch):
    monkeypatch.setenv("MESHIR_CACHE_DIR", str(tmp_path))
    code = f"""import meshir
module = meshir.parse(open({str(ROOT / "samples/mlp.mlir")!r}).read())
meshir.run_passes(module, "sdy-propagation-pipeline")
str(module)"""
    assert heavy_modules_after(code) == ["lark"]
    assert heavy_modules_after(code) == []

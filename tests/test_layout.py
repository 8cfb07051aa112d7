"""The folders, what they may import, and what is packaged."""

import ast
import re
import subprocess
import sys
import tomllib

import pytest

import meshir
from support import ROOT

LAYERS = ["ir", "dialects", "parser", "printer", "runtime", "passes", "frontend", "cli", "api"]


def imported_modules(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def sources(layer):
    return sorted((ROOT / layer).rglob("*.py"))


@pytest.mark.parametrize("layer", LAYERS)
def test_a_folder_imports_only_from_those_before_it(layer):
    allowed = {*LAYERS[: LAYERS.index(layer) + 1], "__version__"}
    upward = [
        (path.name, module)
        for path in sources(layer)
        for module in imported_modules(path)
        if module.startswith("meshir.") and module.split(".")[1] not in allowed
    ]
    assert upward == []


def test_only_two_hooks_lead_back_up():
    """Registries, which import by a computed name, do not count."""
    hooks = {
        path.name
        for index, layer in enumerate(LAYERS)
        for path in sources(layer)
        for target in re.findall(r'import_module\("meshir\.(\w+)', path.read_text("utf-8"))
        if target in LAYERS[index + 1 :]
    }
    assert hooks == {"printing.py", "builtin.py"}


def test_only_the_xla_back_end_and_from_jax_import_jax():
    importers = {
        str(path.relative_to(ROOT))
        for layer in LAYERS
        for path in sources(layer)
        if any(module.split(".")[0] in ("jax", "jaxlib") for module in imported_modules(path))
    }
    assert importers <= {"runtime/xla.py", "frontend/from_jax.py"}


def test_every_package_is_listed():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    folders = {path.parent.relative_to(ROOT) for layer in LAYERS for path in sources(layer)}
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

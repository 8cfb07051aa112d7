"""`generate.py FOLDER` writes passes.md and ops.md from the definitions. `make docs` runs it."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from meshir.ir.dialect import BUNDLED_DIALECTS, find_dialect
from meshir.ir.fields import REQUIRED, Field, PositionalField
from meshir.ir.operation import Operation
from meshir.passes.base import Pass
from meshir.passes.registry import all_passes

NOTICE = (
    "<!-- Written by docs/generate.py from the definitions: edit those, and run `make docs`. -->"
)
PASS_GROUPS = {
    "sharding.propagation": "Propagation",
    "sharding.foreign": "Other producers",
    "sharding.importing": "Before propagation",
    "sharding.exporting": "After propagation",
    "optimize": "Optimization",
    "partition": "Partitioning",
    "planning": "Fusion, memory and scheduling",
    "derive": "Derivatives and batching",
}
# What an op can do, by the methods that it has of its own.
ABILITIES = {
    "runs": ("evaluate", "execute"),
    "folds": ("fold",),
    "shards": ("sharding_rule", "data_flow_edges"),
    "differentiates": ("jvp", "vjp", "decompose"),
    "batches": ("batch", "decompose"),
}


def passes_page() -> Iterator[str]:
    yield from ("# Passes", "", NOTICE, "")
    yield "Each is a flag of `meshir-opt` and a name in a pipeline. Options show their defaults."
    for package, title in PASS_GROUPS.items():
        yield from ("", f"## {title}", "", "| Pass | Does | Options |", "|---|---|---|")
        for cls in all_passes():
            if cls.__module__.startswith(f"meshir.passes.{package}"):
                yield _row(f"`{cls.name}`", cls.summary(), _options(cls))


def ops_page() -> Iterator[str]:
    yield from ("# Ops", "", NOTICE, "")
    yield "An op's class is in `meshir.dialects.<dialect>`. Its constructor takes the fields shown:"
    yield "`*` marks a list, and `?` an attribute that has a default. *Shards* means that shardings"
    yield "propagate through the op."
    for name in BUNDLED_DIALECTS:
        dialect = find_dialect(name)
        assert dialect is not None
        yield from (
            "",
            f"## {name}",
            "",
            "| Op | Class | Summary | Abilities |",
            "|---|---|---|---|",
        )
        for op_name, cls in sorted(dialect.ops.items()):
            fields = ", ".join(map(_field, cls.layout.fields.values()))
            summary = " ".join((cls.__doc__ or "").partition("\n\n")[0].split())
            mnemonic = op_name.partition(".")[2]
            yield _row(f"`{mnemonic}`", f"`{cls.__name__}({fields})`", summary, _abilities(cls))


def _options(cls: type[Pass[Any]]) -> str:
    return "<br>".join(f"`{found.usage(key)}`: {found.help}" for key, found in cls.options.items())


def _field(field: Field) -> str:
    is_list = isinstance(field, PositionalField) and field.variadic
    return field.name + ("*" if is_list else "" if field.default is REQUIRED else "?")


def _abilities(cls: type[Operation]) -> str:
    return ", ".join(
        ability
        for ability, methods in ABILITIES.items()
        if any(getattr(cls, method) is not getattr(Operation, method) for method in methods)
    )


def _row(*cells: str) -> str:
    return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"


if __name__ == "__main__":
    for page, lines in (("passes.md", passes_page()), ("ops.md", ops_page())):
        Path(sys.argv[1], page).write_text("\n".join(lines) + "\n", encoding="utf-8")

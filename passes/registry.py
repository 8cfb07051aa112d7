"""Finding a pass by name, importing no more than it needs."""

from __future__ import annotations

from importlib import import_module
from typing import Any

from meshir.ir.dialect import all_dialects
from meshir.passes.base import PASS_CLASSES, Pass

# Each of these packages has a table `PASSES`, from a pass's name to its module there.
_PACKAGES = (
    "meshir.passes.sharding.propagation",
    "meshir.passes.sharding.importing",
    "meshir.passes.sharding.exporting",
    "meshir.passes.sharding.foreign",
    "meshir.passes.optimize",
    "meshir.passes.partition",
    "meshir.passes.planning",
    "meshir.passes.derive",
)


def _modules() -> dict[str, str]:
    return {
        name: f"{package}.{module}"
        for package in _PACKAGES
        for name, module in import_module(package).PASSES.items()
    }


def kernel_maker() -> str:
    """The pass that a package offers as its `KERNEL_MAKER`, to those that open kernels."""
    packages = map(import_module, _PACKAGES)
    return next(
        str(package.KERNEL_MAKER) for package in packages if "KERNEL_MAKER" in vars(package)
    )


def find_pass(name: str) -> type[Pass[Any]] | None:
    if name not in PASS_CLASSES:
        if module := _modules().get(name):
            import_module(module)
        else:
            all_dialects()  # another package's passes come with its dialect
    return PASS_CLASSES.get(name)


def pass_names() -> list[str]:
    all_dialects()
    return sorted({*_modules(), *PASS_CLASSES})


def all_passes() -> list[type[Pass[Any]]]:
    return [cls for name in pass_names() if (cls := find_pass(name))]

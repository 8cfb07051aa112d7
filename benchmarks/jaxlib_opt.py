"""`jaxlib_opt.py FILE [PASS]`: the C++ tools inside jaxlib, loaded without the rest of JAX."""

import sys

from jaxlib.mlir import ir, passmanager
from jaxlib.mlir._mlir_libs import _jax_mlir_ext
from jaxlib.mlir.dialects import chlo, sdy, stablehlo


def main(path: str, passes: str = "") -> None:
    core = ir.DialectRegistry()
    _jax_mlir_ext.register_dialects(core)
    with ir.Context() as context, open(path) as file:
        context.enable_multithreading(False)
        context.append_dialect_registry(core)
        context.load_all_available_dialects()
        for dialect in (stablehlo, chlo, sdy):
            dialect.register_dialect(context)
        module = ir.Module.parse(file.read())
        if passes:
            passmanager.PassManager.parse(f"builtin.module({passes})").run(module.operation)
        print(module)


if __name__ == "__main__":
    main(*sys.argv[1:])

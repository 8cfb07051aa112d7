"""A script that has jaxlib turn bytecode or HLO on standard input into MLIR text.

Damaged input can abort jaxlib, so this runs in a process of its own, and imports nothing of ours.
"""

import sys
from contextlib import suppress

MISSING_PACKAGE = 3  # an exit status


def convert(form: str, data: bytes) -> str:
    from jaxlib.mlir import ir
    from jaxlib.mlir._mlir_libs import _jax_mlir_ext
    from jaxlib.mlir.dialects import chlo, mhlo, sdy, stablehlo

    if form == "export":
        # `jax.export.deserialize` would also want the user's pytree classes.
        from jax._src.export.serialization_generated import Exported

        data = Exported.GetRootAs(data).MlirModuleSerializedAsNumpy().tobytes()
    elif form == "hlo":
        from jaxlib import _hlo, _jax

        proto = _hlo.hlo_module_from_text(data.decode()).as_serialized_hlo_module_proto()
        data = _jax.mlir.hlo_to_stablehlo(proto)
    registry, context = ir.DialectRegistry(), ir.Context()
    _jax_mlir_ext.register_dialects(registry)
    context.append_dialect_registry(registry)
    context.load_all_available_dialects()
    context.allow_unregistered_dialects = True
    mhlo.register_mhlo_dialect(context)
    for dialect in (sdy, stablehlo, chlo):
        dialect.register_dialect(context)
    if data[5:].startswith(b"StableHLO_v"):  # the producer, after the magic and a version
        module = stablehlo.deserialize_portable_artifact(context, data)
    else:
        module = ir.Module.parse(data, context)
    return str(module.operation.get_asm(enable_debug_info=True))


def _limit_resources(size: int) -> None:
    """A damaged length must not take all memory, nor an abort leave a core file."""
    with suppress(ImportError, ValueError, OSError):
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_DATA, ((4 << 30) + 100 * size,) * 2)


if __name__ == "__main__":
    given = sys.stdin.buffer.read()
    _limit_resources(len(given))
    try:
        sys.stdout.buffer.write(convert(sys.argv[1], given).encode())
    except ModuleNotFoundError as missing:
        print(missing.name, end="")
        sys.exit(MISSING_PACKAGE)
    except Exception as fault:
        sys.exit(str(fault))
